"""Checks the address ranges once their defaults are applied."""

from __future__ import annotations

from collections.abc import Iterator
from ipaddress import IPv4Network
from itertools import combinations

from trustygen.compiler.plan.model import Plan
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.targets import DEFAULT_MAX_PODS
from trustygen.findings import Code, Finding, Origin

RANGES_OVERLAP = Code(
    "ranges-overlap",
    cause="Two of the node, pod and service ranges share addresses, or one covers addresses with a fixed meaning.",
    cure="Move one. A range that the spec leaves out still has its default.",
)
RANGE_SIZE = Code(
    "range-size",
    cause="A range is too small for the machines or pods that it must hold, or of a size that Kubernetes refuses.",
    cure="Change the range's prefix length, network.pod_prefix, or the pools' sizes.",
)
UNUSABLE_ADDRESS = Code(
    "unusable-address",
    cause="The DNS Service's or the master's address is outside its range, or is already taken there.",
    cure="Choose another address in the range, or delete the line to get the default.",
)

NO_ROUTE = Code(
    "no-route",
    cause="The spec leaves machines with no route to their downloads, or pods with no route to each other.",
    cure="Change gce.egress or network.mode, or name local artifacts, which stage puts in the bucket.",
)

_SPECIAL_RANGES = {
    IPv4Network("0.0.0.0/8"): "the unspecified addresses",
    IPv4Network("127.0.0.0/8"): "loopback",
    IPv4Network("169.254.0.0/16"): "the link-local range, which holds the metadata server",
    IPv4Network("224.0.0.0/4"): "multicast",
}
_ADDRESS_OWNERS = {
    "address": "master",
    "second_address": "second master",
    "third_address": "third master",
    "balancer_address": "balancer",
}
_RESERVED_IN_SUBNET = 4  # Compute Engine keeps the first two addresses and the last two
_RESERVED_IN_POD_RANGE = 3  # network, bridge, broadcast
_SMALLEST_PREFIX = 29  # of a subnet, and of the service range
_LARGEST_SERVICE_PREFIX = 12


def check_ranges(cluster: Cluster) -> Iterator[Finding]:
    ranges = {"nodes": cluster.network.nodes, "pods": cluster.network.pods, "services": cluster.network.services}
    if cluster.master.external:
        # Its network exists already, so our defaults say nothing about it.
        ranges = {name: network for name, network in ranges.items() if cluster.origin("network", name)}
    yield from _overlaps(cluster, ranges)
    if "nodes" in ranges:
        yield from _nodes(cluster)
    if "pods" in ranges:
        yield from _pods(cluster)
    if "services" in ranges:
        yield from _services(cluster)


def check_routes(cluster: Cluster) -> Iterator[Finding]:
    if cluster.network.mode == "routes" and not (cluster.master.external or cluster.manifests):
        message = "routes are made by a master's cloud provider, and the built-in master has none"
        hint = "delete the line to use alias ranges; routes are for master.external or your own manifests"
        yield NO_ROUTE.error(message, cluster.origin("network", "mode"), hint)
    # A network of the user's own may have a way out that we do not know of.
    if cluster.gce.egress == "none" and not (cluster.gce.network or cluster.artifacts.prepared):
        absent = [
            f"artifacts.{kind}" for kind in ("kubernetes", "cni", "images") if not getattr(cluster.artifacts, kind)
        ]
        if absent:
            message = f"machines cannot reach the internet, and nothing stands in for {', '.join(absent)}"
            hint = "run `trustygen mirror`, or give those a path, so that stage puts them in the bucket"
            yield NO_ROUTE.warning(message, cluster.origin("gce", "egress"), hint)


def check_max_pods(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    kubelet = plan.daemons["kubelet"]
    limit = str((kubelet.flags.get("max-pods") or [kubelet.config.get("maxPods") or DEFAULT_MAX_PODS])[-1])
    prefix = cluster.network.pod_prefix
    room = 2 ** (32 - prefix) - _RESERVED_IN_POD_RANGE
    if limit.isascii() and limit.isdigit() and len(limit) < 10 and int(limit) > room:
        origin = (
            cluster.origin("components", "kubelet", "flags", "max-pods")
            or cluster.origin("components", "kubelet", "config", "maxPods")
            or cluster.origin("network", "pod_prefix")
        )
        message = f"kubelet admits {limit} pods, but a machine's /{prefix} pod range has addresses for {room}"
        yield RANGE_SIZE.warning(message, origin, "lower kubelet's max-pods, or network.pod_prefix")


def _described(cluster: Cluster, name: str) -> str:
    default = "" if cluster.origin("network", name) else "its default, "
    return f"network.{name} ({default}{getattr(cluster.network, name)})"


def _overlaps(cluster: Cluster, ranges: dict[str, IPv4Network]) -> Iterator[Finding]:
    for first, second in combinations(ranges, 2):
        if ranges[first].overlaps(ranges[second]):
            if not cluster.origin("network", second):
                first, second = second, first
            message = f"{_described(cluster, second)} overlaps {_described(cluster, first)}"
            yield RANGES_OVERLAP.error(message, cluster.origin("network", second), "move or shrink one of them")
    for name, network in ranges.items():
        for special, meaning in _SPECIAL_RANGES.items():
            if network.overlaps(special):
                message = f"{_described(cluster, name)} overlaps {special}, {meaning}"
                yield RANGES_OVERLAP.error(message, cluster.origin("network", name), "use a private range")


def _machines(cluster: Cluster) -> tuple[int, Origin | None]:
    """How many machines there can be, and the line that adds the most."""
    sizes = {name: max(pool.size or 0, pool.max_size or 0) for name, pool in cluster.pools.items()}
    largest = max(sizes, key=sizes.__getitem__, default="")
    origins = (cluster.origin("pools", largest, *key) for key in (("max_size",), ("size",), ()))
    return cluster.master.count + sum(sizes.values()), next(filter(None, origins), None)


def _prefix_for(addresses: int) -> int:
    return max(0, 32 - (addresses - 1).bit_length())


def _nodes(cluster: Cluster) -> Iterator[Finding]:
    nodes, (machines, size_origin) = cluster.network.nodes, _machines(cluster)
    room = max(0, nodes.num_addresses - _RESERVED_IN_SUBNET - cluster.has_balancer)
    if room < machines:
        message = f"{_described(cluster, 'nodes')} is too small: it has room for {room:,} machines, not {machines:,}"
        hint = f"make network.nodes a /{min(_SMALLEST_PREFIX, _prefix_for(machines + _RESERVED_IN_SUBNET))} or larger"
        yield RANGE_SIZE.error(message, cluster.origin("network", "nodes") or size_origin, hint)
    if cluster.master.external or not room:
        return
    owners = dict(list(_ADDRESS_OWNERS.items())[: None if cluster.has_balancer else 1])
    addresses = {key: getattr(cluster.master, key) for key in owners}
    for key, address in addresses.items():
        origin = cluster.origin("master", key) or cluster.origin("network", "nodes")
        subject = f"the {owners[key]}'s address {address}"
        hint = f"set master.{key} to one from {nodes[2]} to {nodes[-3]}"
        if address not in nodes:
            yield UNUSABLE_ADDRESS.error(f"{subject} is outside {_described(cluster, 'nodes')}", origin, hint)
        elif not nodes[2] <= address <= nodes[-3]:
            message = f"{subject} is one of the four that Compute Engine reserves in {nodes}"
            yield UNUSABLE_ADDRESS.error(message, origin, hint)
        elif (first := next(other for other in addresses if addresses[other] == address)) != key:
            origin = cluster.origin("master", key) or cluster.origin("master", first) or origin
            yield UNUSABLE_ADDRESS.error(f"{subject} is the {owners[first]}'s too", origin, hint)


def _pods(cluster: Cluster) -> Iterator[Finding]:
    pods, prefix = cluster.network.pods, cluster.network.pod_prefix
    machines, size_origin = _machines(cluster)
    slice_size = 2 ** (32 - prefix)
    if (room := pods.num_addresses // slice_size) < machines:
        message = (
            f"the pod range is too small: {_described(cluster, 'pods')} has a /{prefix} for {room:,} machines, "
            f"and the master and the pools need {machines:,}"
        )
        origin = cluster.origin("network", "pods") or cluster.origin("network", "pod_prefix") or size_origin
        hint = f"make network.pods a /{_prefix_for(machines * slice_size)} or larger, or raise network.pod_prefix"
        yield RANGE_SIZE.error(message, origin, hint)


def _services(cluster: Cluster) -> Iterator[Finding]:
    services, dns = cluster.network.services, cluster.network.dns
    origin, described = cluster.origin("network", "services"), _described(cluster, "services")
    if services.prefixlen > _SMALLEST_PREFIX:
        yield RANGE_SIZE.error(f"{described} is too small for the API server", origin, "make it a /28 or larger")
        return
    is_limited = not cluster.kubernetes.allows_any_service_range and not cluster.master.external
    if is_limited and services.prefixlen < _LARGEST_SERVICE_PREFIX:
        message = f"{described} is too large for kube-apiserver {cluster.kubernetes.series}"
        yield RANGE_SIZE.error(message, origin, f"make it a /{_LARGEST_SERVICE_PREFIX} or smaller")

    if dns not in services:
        problem = f"is outside {described}"
    elif dns == cluster.network.api_service:
        problem = f"is the first of {services}, which belongs to the API's own Service, kubernetes"
    elif dns in (services[0], services[-1]):
        problem = f"is at the very edge of {services}, which no Service can have"
    else:
        return
    hint = f"set network.dns to an address from {services[2]} to {services[-2]}"
    yield UNUSABLE_ADDRESS.error(f"the DNS address {dns} {problem}", cluster.origin("network", "dns") or origin, hint)
