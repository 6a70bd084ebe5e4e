"""Removes what `up` made."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

from trustygen.cluster.deploy.versions import require_trustygen
from trustygen.cluster.fleet.changes import Change, deletion
from trustygen.cluster.fleet.data_safety import protect_data_disks
from trustygen.cluster.fleet.kinds.disk import DISK
from trustygen.cluster.fleet.kinds.secret import SECRET, is_team_copy
from trustygen.cluster.fleet.lock import Lock
from trustygen.cluster.fleet.model import Kind, Live, Session
from trustygen.cluster.fleet.operation import apply_changes
from trustygen.cluster.fleet.survey import refusal_of, survey, uses_managed_accounts
from trustygen.cluster.fleet.wanted import MISSING_SETTING
from trustygen.cluster.gce.compute import compute_for
from trustygen.cluster.gce.parallel import each
from trustygen.cluster.gce.storage import Storage
from trustygen.compiler.emit.release import read_release
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError
from trustygen.progress import SILENT, Progress

_PRESERVED: dict[Kind, str] = {DISK: "the cluster's data", SECRET: "the team's copy of the secrets"}


@dataclass(frozen=True)
class Removal:
    changes: tuple[Change, ...]
    releases: tuple[str, ...]  # under the bucket's prefix
    kept_releases: tuple[str, ...] = ()  # of this name and no known project, so another cluster may boot from them

    @property
    def is_empty(self) -> bool:
        return not self.releases and all(change.action == "keep" for change in self.changes)


def down(
    cluster: Cluster,
    *,
    delete_disk: bool = False,
    delete_releases: bool = False,
    dry_run: bool = False,
    approve: Callable[[Removal], None] = lambda removal: None,
    progress: Progress = SILENT,
) -> Removal:
    """Delete the cluster's resources. `approve` sees the list before anything is deleted, and raises to refuse it."""
    require_trustygen(cluster)
    compute = compute_for(cluster)
    if not cluster.gce.bucket:
        raise InputError(MISSING_SETTING.error("down needs gce.bucket, which holds the lock", cluster.origin("gce")))
    storage = Storage(cluster.gce.bucket)
    has_bucket = storage.has_bucket()  # without it there is no lock, and no `up` is under way

    def propose() -> tuple[Removal, Live]:
        with progress.task("looking for what `up` made"):
            live = survey(compute, cluster, needs_access=False)
            if live.hidden and uses_managed_accounts(cluster, live):
                raise refusal_of(live.hidden, cluster)
            for kind, finding in live.hidden.items():
                progress.note(f"any {kind.title} that `up` made stays, though no machine uses it: {finding.message}")
            releases = _releases_of(storage, cluster) if delete_releases and has_bucket else ((), ())
        changes = [
            Change("keep", resource, (f"it holds {_PRESERVED[resource.kind]}; --delete-disk deletes it",))
            if (resource.kind == DISK or is_team_copy(resource, cluster)) and not delete_disk
            else deletion(resource, live)
            for resource in live.ours.values()
        ]
        removal = Removal(tuple(sorted(changes, key=lambda change: (change.action, change.order()))), *releases)
        approve(removal)
        return removal, live

    if dry_run:
        return propose()[0]
    with Lock(storage, cluster.name, "down", compute.project).held() if has_bucket else nullcontext() as lock:
        removal, live = propose()
        protect_data_disks(compute, live)
        deletions = [change for change in removal.changes if change.action == "delete"]
        apply_changes(Session(compute, cluster), deletions, lock, progress)
        each(storage.delete, removal.releases)
    return removal


def _releases_of(storage: Storage, cluster: Cluster) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The cluster's staged releases, and those of its name that name no project. Clusters may share a bucket."""

    def owner(name: str) -> tuple[str, str | None] | None:
        stored = storage.read(name)
        try:
            bundle = read_release(stored[0], None) if stored else None
        except InputError:
            return None
        return (bundle.cluster, bundle.project) if bundle else None

    names = [name for name in storage.names("releases/") if re.fullmatch(r"releases/[0-9a-f]{64}\.tar\.gz", name)]
    owners = dict(zip(names, each(owner, names), strict=True))
    ours, unknown = (
        tuple(name for name in names if owners[name] == (cluster.name, project))
        for project in (cluster.gce.project, None)
    )
    return ours, unknown
