"""What an instance must have before metadata can make it a master or a node."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from trustygen.cluster.gce.compute import address_of, first_interface
from trustygen.compiler.layout import MASTER_DISK_DEVICE_NAME
from trustygen.compiler.spec.convert import SCOPE_PREFIX
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding

NO_ALIAS_RANGE = Code(
    "instance-lacks-alias-range",
    cause="A machine takes its pods' addresses from an alias range, and the instance has none.",
    cure="Give its first interface a range from the subnet's secondary range for pods.",
)
NO_IP_FORWARDING = Code(
    "instance-lacks-forwarding",
    cause="With network.mode: routes a machine sends packets from its pods' addresses, which needs IP forwarding.",
    cure="Create the instance with --can-ip-forward.",
)
NO_MASTER_DISK = Code(
    "instance-lacks-disk",
    cause="The master keeps etcd and its secrets on a disk of its own, and the instance has none.",
    cure=f"Attach a disk with the device name {MASTER_DISK_DEVICE_NAME}.",
)
NO_SCOPE = Code(
    "instance-lacks-scope",
    cause="The instance has no account with the scope for the bucket or, with routes, Compute Engine.",
    cure="Stop it, and give it a service account with the scopes that the hint names.",
)
WRONG_MASTER_ADDRESS = Code(
    "wrong-master-address",
    cause="Nodes and certificates name the master by master.address, and the instance has another address.",
    cure="Set master.address to the instance's internal address, or create the instance with that address.",
)

_STORAGE_SCOPES = ("devstorage.read_only", "devstorage.read_write", "devstorage.full_control", "cloud-platform")
_COMPUTE_SCOPES = ("compute.readonly", "compute", "cloud-platform")


@dataclass(frozen=True)
class Need:
    code: Code
    what: str
    create_flag: str  # of `gcloud compute instances create`
    repair: str  # for an instance that exists; {name} is its name
    is_met: Callable[[Mapping[str, Any]], bool]


def needs_of(cluster: Cluster, group: Group) -> list[Need]:
    storage = "storage-rw" if group.is_master and cluster.backup else "storage-ro"
    # Reading is enough to boot. A master that cannot write its backups says so in its report.
    what = "a service account with a storage scope, to read the bucket"
    needs = [_pod_network(cluster), _scope(what, f"--scopes {storage}", _STORAGE_SCOPES)]
    needs += _master_needs(group) if group.is_master else ()
    if cluster.network.mode == "routes":
        what = "a service account with a compute scope, for kubelet's cloud provider"
        needs.append(_scope(what, f"--scopes compute-ro,{storage}", _COMPUTE_SCOPES))
    return needs


def unmet_needs(cluster: Cluster, group: Group, instance: Mapping[str, Any]) -> Iterator[Finding]:
    name = instance["name"]
    for need in needs_of(cluster, group):
        if not need.is_met(instance):
            hint = need.repair.format(name=name, zone=group.zone, address=address_of(instance))
            yield need.code.error(f"{name} lacks {need.what}", hint=hint)


def _pod_network(cluster: Cluster) -> Need:
    if cluster.network.mode == "routes":
        return Need(
            NO_IP_FORWARDING,
            "IP forwarding, for its pods' traffic",
            "--can-ip-forward",
            "create it again with --can-ip-forward",
            lambda instance: bool(instance.get("canIpForward")),
        )
    alias = f"{cluster.gce.pod_range_name}:/{cluster.network.pod_prefix}"
    return Need(
        NO_ALIAS_RANGE,
        f"an alias range for its pods, out of {cluster.network.pods}",
        f"--network-interface aliases={alias}",
        f"run `gcloud compute instances network-interfaces update {{name}} --zone {{zone}} --aliases {alias}`",
        lambda instance: bool(first_interface(instance).get("aliasIpRanges")),
    )


def _scope(what: str, flags: str, any_of: tuple[str, ...]) -> Need:
    """The need for an account with one of these scopes."""

    def is_met(instance: Mapping[str, Any]) -> bool:
        accounts = instance.get("serviceAccounts", ())
        return any(SCOPE_PREFIX + scope in account.get("scopes", ()) for account in accounts for scope in any_of)

    repair = f"stop it, then run `gcloud compute instances set-service-account {{name}} --zone {{zone}} {flags}`"
    return Need(NO_SCOPE, what, flags, repair, is_met)


def _master_needs(master: Group) -> tuple[Need, Need]:
    device = MASTER_DISK_DEVICE_NAME
    key = "master." + {"2": "second_", "3": "third_"}.get(master.name[-1], "") + "address"
    disk = Need(
        NO_MASTER_DISK,
        f"a disk with the device name {device}, for etcd",
        f"--disk name=DISK,device-name={device}",
        f"run `gcloud compute instances attach-disk {{name}} --zone {{zone}} --disk DISK --device-name {device}`",
        lambda instance: any(d.get("deviceName") == device and not d.get("boot") for d in instance.get("disks", ())),
    )
    address = Need(
        WRONG_MASTER_ADDRESS,
        f"the internal address {master.address}, which is {key}",
        f"--network-interface private-network-ip={master.address}",
        f"its address is {{address}}: set {key} to that, then run `trustygen stage`",
        lambda instance: address_of(instance) == str(master.address),
    )
    return disk, address
