"""What a proposal destroys of the cluster's data, or of its protection."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from trustygen.cluster.deploy.losses import DATA_LOSS, PROTECTION_LOSS, backup_losses, backups_kept_by
from trustygen.cluster.deploy.master import LiveMachine
from trustygen.cluster.fleet.changes import Change
from trustygen.cluster.fleet.kinds.disk import DISK
from trustygen.cluster.fleet.kinds.instance import INSTANCE
from trustygen.cluster.fleet.kinds.secret import TEAM_SECRET
from trustygen.cluster.fleet.model import Live
from trustygen.cluster.fleet.release_records import recorded_backups
from trustygen.cluster.fleet.releases import ReleaseChange
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Finding


def deletion_losses(cluster: Cluster, changes: Sequence[Change]) -> Iterator[Finding]:
    deleted = [change.resource for change in changes if change.action == "delete"]
    masters, disks, copies = (
        " and ".join(item.name for item in deleted if item.kind == kind) for kind in (INSTANCE, DISK, TEAM_SECRET)
    )
    origin = cluster.origin("master", "count")
    if masters:
        yield PROTECTION_LOSS.warning(f"this deletes {masters}, and leaves one master", origin)
    if disks:
        yield DATA_LOSS.warning(f"this deletes {disks}, with their copies of the data", origin)
    if copies:
        message = f"this deletes {copies}, the team's copy of the secrets folder"
        yield DATA_LOSS.warning(message, cluster.origin("gce", "secrets"))


def lost_backups(cluster: Cluster, live: Live, masters: Mapping[str, LiveMachine]) -> Iterator[Finding]:
    kept = map(backups_kept_by, masters.values()) if masters else map(recorded_backups, live.of_kind(DISK))
    return backup_losses(cluster, max(kept, default=0))


def blind_pruning(cluster: Cluster, releases: Iterable[ReleaseChange]) -> Iterator[Finding]:
    if names := ", ".join(dict.fromkeys(name for release in releases for name in release.pruning.unknown)):
        message = f"pruning may delete objects that this plan cannot name, as it cannot read the add-on {names}"
        yield DATA_LOSS.warning(message, cluster.origin("prune_addons"))
