"""The rehearsal's network: a router with no uplink, and a point-to-point link to each machine."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from ipaddress import IPv4Network
from itertools import permutations, product

from trustygen.errors import InputError
from trustygen.findings import Code
from trustygen.lab import linux
from trustygen.lab.localcloud.machines import Machine
from trustygen.lab.rehearse.settings import Settings
from trustygen.lab.rehearse.tools import run_tool

NO_ROOM = Code(
    "rehearsal-network-full",
    cause="The spec's ranges leave no address or pod range for a machine or server of the rehearsal.",
    cure="Widen network.nodes or network.pods.",
)
# Set aside for documentation (RFC 5737), so they stand for no real host. The link-local address is never used.
_SERVER_RANGES = ("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24")
_PARTITION_PRIORITY = 100


def server_addresses(cluster_ranges: Collection[IPv4Network]) -> tuple[str, str]:
    """The metadata server's and the bucket's addresses, outside the cluster's ranges as Google's are."""
    for candidate in map(IPv4Network, _SERVER_RANGES):
        if not any(candidate.overlaps(used) for used in cluster_ranges):
            return str(candidate[254]), str(candidate[80])
    raise InputError(NO_ROOM.error(f"the rehearsal's servers need one of {', '.join(_SERVER_RANGES)} to be unused"))


def free_address(settings: Settings, taken: Collection[str]) -> str:
    reserved = {settings.gateway, settings.master_address}
    return _first_free(IPv4Network(settings.nodes).hosts(), {*taken, *reserved}, f"address in {settings.nodes}")


def free_pod_range(settings: Settings, taken: Collection[str | None]) -> str:
    ranges = IPv4Network(settings.pods).subnets(new_prefix=settings.pod_prefix)
    return _first_free(ranges, taken, f"pod range in {settings.pods}")


def _first_free(candidates: Iterable[object], taken: Collection[str | None], what: str) -> str:
    for candidate in map(str, candidates):
        if candidate not in taken:
            return candidate
    raise InputError(NO_ROOM.error(f"there is no {what} left for another machine"))


def create(settings: Settings) -> None:
    """Leave the host's network for a new, empty one. Call it before any thread is started."""
    linux.unshare(linux.NEW_NET)
    addresses = (settings.gateway, settings.metadata_address, settings.storage_address)
    ip("link set lo up", *(f"address add {address}/32 dev lo" for address in addresses))
    # Like Compute Engine, drop packets from anything but a machine's own address and pod range.
    linux.set_ipv4({"ip_forward": 1, "conf/all/rp_filter": 1, "conf/default/rp_filter": 1})


def add_port(link: str, machine: Machine) -> None:
    """Route a machine's address and pod range over the router's end of its link."""
    gateway, address = machine.gateway, machine.address
    ip(
        f"address add {gateway}/32 dev {link}",
        f"link set {link} up",
        # The link of the last boot lingers until the kernel has freed its namespace.
        f"route replace {address}/32 dev {link} src {gateway}",
        f"route replace {machine.alias_range} via {address} dev {link} onlink src {gateway}",
    )


def drop_between(pairs: Iterable[tuple[Machine, Machine]]) -> None:
    """Silently drop all packets between each pair of machines, their pods' too, in place of any earlier pairs."""
    rules = (
        f"rule add from {source} to {destination} blackhole priority {_PARTITION_PRIORITY} protocol static"
        for pair in pairs
        for sender, receiver in permutations(pair)
        for source, destination in product(_addresses_of(sender), _addresses_of(receiver))
    )
    ip("rule flush protocol static", *rules)


def _addresses_of(machine: Machine) -> list[str]:
    return [machine.address, *filter(None, [machine.alias_range])]


def ip(*commands: str) -> None:
    """Run commands of ip(8) in the calling thread's network namespace."""
    run_tool("ip", "-batch", "-", stdin="\n".join(commands) + "\n")
