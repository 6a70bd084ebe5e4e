"""What a proposal destroys of the cluster's data, of its protection, or of its nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from trustygen.cluster.deploy.losses import DATA_LOSS, PROTECTION_LOSS, backup_losses, backups_kept_by
from trustygen.cluster.deploy.master import LiveMachine
from trustygen.cluster.fleet.changes import Change
from trustygen.cluster.fleet.deployed import recorded_backups
from trustygen.cluster.fleet.drain import bare_pod_losses
from trustygen.cluster.fleet.kinds.disk import DISK
from trustygen.cluster.fleet.kinds.instance import INSTANCE
from trustygen.cluster.fleet.kinds.managed_group import MANAGED_GROUP, pool_of, size_after
from trustygen.cluster.fleet.kinds.secret import is_team_copy
from trustygen.cluster.fleet.model import Live, Resource
from trustygen.cluster.fleet.releases import ReleaseChange
from trustygen.cluster.fleet.selection import Selection
from trustygen.cluster.gce.machine_metadata import api_server_flags
from trustygen.compiler.checks.waivers import is_waived
from trustygen.compiler.layout import MASTER_DISK_MOUNT, USER_DATA_KEY, is_within
from trustygen.compiler.machine_types import machine_size
from trustygen.compiler.plan import audit
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding
from trustygen.wording import counted

CAPACITY_LOSS = Code(
    "capacity-loss",
    cause="The plan leaves the nodes less than half of their CPUs or memory, so evicted pods may find no room.",
    cure="Add the new machines first: a pool with `size: auto` starts with one. If it is meant, pass --allow-loss.",
)


def deletion_losses(cluster: Cluster, changes: Sequence[Change]) -> Iterator[Finding]:
    deleted = [change.resource for change in changes if change.action == "delete"]
    masters, disks = (" and ".join(item.name for item in deleted if item.kind == kind) for kind in (INSTANCE, DISK))
    origin = cluster.origin("master", "count")
    if masters:
        yield PROTECTION_LOSS.warning(f"this deletes {masters}, and leaves one master", origin)
    if disks:
        yield DATA_LOSS.warning(f"this deletes {disks}, with their copies of the data", origin)
    for copy in (item for item in deleted if is_team_copy(item, cluster)):
        message = f"this deletes {copy.name}, the team's copy of the secrets folder"
        yield DATA_LOSS.warning(message, cluster.origin("gce", "secrets"))


def lost_backups(cluster: Cluster, live: Live, masters: Mapping[str, LiveMachine]) -> Iterator[Finding]:
    kept = map(backups_kept_by, masters.values()) if masters else map(recorded_backups, live.of_kind(DISK))
    return backup_losses(cluster, max(kept, default=0))


def lost_audit_logs(replaced: Iterable[Resource]) -> Iterator[Finding]:
    """A master that is replaced keeps only its data disk."""
    for master in replaced:
        path = api_server_flags(master.metadata.get(USER_DATA_KEY, "")).get("audit-log-path", "")
        if audit.is_file(path) and not is_within(path, MASTER_DISK_MOUNT):
            message = f"this deletes the audit log {path} with the boot disk of {master.name}"
            hint = f"copy it, and pass --allow-loss; one under {MASTER_DISK_MOUNT}/audit outlasts its master"
            yield DATA_LOSS.warning(message, hint=hint)


def lost_pods(cluster: Cluster, bare_pods: Sequence[str] | None) -> list[Finding]:
    return [loss for loss in bare_pod_losses(bare_pods or ()) if not is_waived(cluster, loss)]


def blind_pruning(cluster: Cluster, releases: Iterable[ReleaseChange]) -> Iterator[Finding]:
    if names := ", ".join(dict.fromkeys(name for release in releases for name in release.pruning.unknown)):
        message = f"pruning may delete objects that this plan cannot name, as it cannot read the add-on {names}"
        yield DATA_LOSS.warning(message, cluster.origin("prune_addons"))


def check_capacity(cluster: Cluster, wanted: Sequence[Resource], live: Live, selection: Selection) -> Iterator[Finding]:
    before: Counter[str] = Counter()
    after: Counter[str] = Counter()
    for group in live.of_kind(MANAGED_GROUP):
        templates = (live.ours.get(machine.template) for machine in live.machines[group.path] if machine.id)
        types = [template.body["properties"]["machineType"] for template in templates if template]
        before.update(types)
        after.update(() if selection.takes(pool_of(cluster, live, group)) else types)
    for group in (item for item in wanted if item.kind == MANAGED_GROUP and selection.takes(item.group.pool)):
        after[group.group.hardware.machine_type] += size_after(cluster, live, group)
    for measure, (old, new) in _totals(before, after).items():
        if 2 * new < old:
            machines = f"{counted(before.total(), 'node')} to {after.total()}"
            message = f"this takes the cluster from {machines}, with {new / old:.0%} of their {measure}"
            yield CAPACITY_LOSS.warning(message, cluster.origin("pools"), CAPACITY_LOSS.cure)
            return


def _totals(before: Counter[str], after: Counter[str]) -> dict[str, list[int]]:
    """The CPUs and memory before and after, or the number of machines if a type's size is not known."""
    sizes = {name: size for name in (*before, *after) if (size := machine_size(name)) and size.memory}
    if sizes.keys() != {*before, *after}:
        return {"number": [before.total(), after.total()]}
    return {
        "CPUs": [sum(sizes[name].cpus * count for name, count in side.items()) for side in (before, after)],
        "memory": [sum((sizes[name].memory or 0) * count for name, count in side.items()) for side in (before, after)],
    }
