"""Which machines a cluster has, and which of those that its spec wants are missing."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from trustygen.cluster.gce import managed_groups
from trustygen.cluster.gce.compute import Compute, address_of, metadata_of
from trustygen.cluster.gce.machine_metadata import CLUSTER_LABEL, ROLE_LABEL, has_role
from trustygen.cluster.gce.managed_groups import Member, creation_errors, members_of
from trustygen.cluster.gce.transport import Json
from trustygen.cluster.status.machine import MachineStatus
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.spec.shards import Shard, shards_of
from trustygen.errors import InputError, OperationError
from trustygen.findings import Code, Finding
from trustygen.waiting import polls

NO_MACHINES = Code(
    "no-machines",
    cause="The zone has no machine of this cluster.",
    cure="Run `trustygen up`, or name a machine that you made yourself with --instance.",
)


@dataclass(frozen=True)
class Inventory:
    names: list[str]  # masters first; also machines that a group has yet to create
    missing: list[MachineStatus]  # one for each machine that the spec wants and nothing is creating
    unknown: list[MachineStatus] = field(default_factory=list)  # one for each that it wants in a zone of `unreachable`
    unreachable: Mapping[str, OperationError] = field(default_factory=dict)  # by zone


def take_inventory(compute: Compute, cluster: Cluster) -> Inventory:
    """List the cluster's machines, and the missing ones. Raises only if no zone answers."""
    labelled: list[Json] = []
    members: dict[Shard, list[Member]] = {}
    unreachable: dict[str, OperationError] = {}
    for zone in compute.zones:
        try:
            found = compute.instances(f"labels.{CLUSTER_LABEL} = {cluster.name}", "name,labels", zone)
            shards = (s for group in cluster.node_groups.values() for s in shards_of(cluster, group) if s.zone == zone)
            members |= {shard: members_of(compute, shard.name, zone) for shard in shards}
            labelled += found
        except OperationError as error:
            unreachable[zone] = error
            if len(unreachable) == len(compute.zones):
                raise
    names = {instance["name"] for instance in labelled}
    masters, missing, unknown = [], [], []
    for group in cluster.masters:
        if group.zone in unreachable:
            unknown.append(MachineStatus.unknown(group.resource_name, f"{group.zone}: {unreachable[group.zone]}"))
        elif group.resource_name in names:
            masters.append(group.resource_name)
        elif name := find_master_name(compute, cluster, group, without=unreachable):
            masters.append(name)
        else:
            missing.append(MachineStatus.missing(group.resource_name, "the master does not exist"))
    sizes = {}
    for pool, group in cluster.node_groups.items():
        sizes[pool] = 0
        for shard in shards_of(cluster, group):
            if shard in members:
                staying = {machine.name for machine in members[shard] if not machine.is_leaving}
                names = (names - {machine.name for machine in members[shard]}) | staying
                sizes[pool] += len(staying)
            else:
                count = shard.size if cluster.pools[pool].size is not None else max(1, shard.size)
                cause = f"{shard.zone}: {unreachable[shard.zone]}"
                unknown += (MachineStatus.unknown(f"{shard.name}-#{number + 1}", cause) for number in range(count))
                sizes[pool] += shard.size
    # A pool's size binds only machines that `up` or an export made, not those that people make their own way.
    if any(members.values()) or any(ROLE_LABEL in instance["labels"] for instance in labelled):
        for pool, size in sizes.items():
            wanted, base = cluster.pools[pool].size or 0, cluster.node_groups[pool].resource_name
            message = f"the pool {pool} has {size} of its {wanted} machines"
            missing += (MachineStatus.missing(f"{base}-#{number + 1}", message) for number in range(size, wanted))
    return Inventory([*masters, *sorted(names - set(masters))], missing, unknown, unreachable)


def find_master_name(compute: Compute, cluster: Cluster, group: Group, without: Collection[str] = ()) -> str | None:
    """The instance of the master's usual name, or else one that `inject` made the master at its address.

    It is not looked for in the zones of `without`.
    """
    fields = "name,networkInterfaces/networkIP"
    if not without and compute.find_instance(group.resource_name, "name"):
        return group.resource_name
    for summary in (s for zone in compute.zones if zone not in without for s in compute.instances(None, fields, zone)):
        if summary["name"] == group.resource_name:
            return group.resource_name
        if address_of(summary) == str(group.address):
            metadata = metadata_of(compute.find_instance(summary["name"]) or {})
            if has_role(metadata, cluster.name, "master"):
                return str(summary["name"])
    return None


def require_machines(compute: Compute, cluster: Cluster, named: tuple[str, ...]) -> Inventory:
    """The named machines, which must exist; with none named, the cluster's."""
    for name in named:
        compute.instance(name)
    inventory = Inventory(list(dict.fromkeys(named)), []) if named else take_inventory(compute, cluster)
    if inventory.names:
        return inventory
    if inventory.unreachable:
        raise next(iter(inventory.unreachable.values()))
    message = f"cluster {cluster.name} has no machines in {compute.project}, {', '.join(compute.zones)}"
    raise InputError(NO_MACHINES.error(message, hint=NO_MACHINES.cure))


def creation_failures(compute: Compute, cluster: Cluster, timeout: float, without: Collection[str]) -> list[Finding]:
    """Why pools cannot create their machines. Errors that may pass get up to `timeout` seconds to do so."""
    for _ in polls(min(timeout, managed_groups.RETRY_SECONDS), 5):
        errors = [
            error
            for pool, group in cluster.node_groups.items()
            for shard in shards_of(cluster, group)
            if shard.zone not in without
            for error in creation_errors(f"the pool {pool}", members_of(compute, shard.name, shard.zone))
        ]
        if not (errors and all(map(managed_groups.may_succeed_later, errors))):
            break
    findings = {error.findings[0].code: error.findings[0] for error in errors}
    return [replace(found, hint=found.hint or "the group keeps trying") for found in findings.values()]
