"""Lists the backups in the bucket, and tells which of them `latest` may mean."""

from __future__ import annotations

from trustygen.agent.backup.history import Entry, entries_of, folder_of, regular
from trustygen.cluster.gce.storage import Storage


def list_entries(storage: Storage, cluster_name: str) -> list[Entry]:
    """List the cluster's backups and restores in all projects, oldest first."""
    folder = folder_of(cluster_name)
    return entries_of((name.removeprefix(folder), size, created) for name, size, created in storage.listing(folder))


def of_project(entries: list[Entry], project: str | None) -> list[Entry]:
    """The project's entries, and those of trustygen 0.2, which recorded no project. All if no project is named."""
    return [entry for entry in entries if entry.project in ("", project) or not project]


def latest_candidates(entries: list[Entry]) -> list[Entry]:
    """The newest backup of each cluster that the user may mean, oldest first.

    Only the user knows whether a cluster that was founded anew is wanted, or its predecessor. A restore settles that.
    """
    backups = regular(entries)
    for restore in [entry for entry in entries if entry.is_restore][-1:]:
        if any(backup.id.lineage == restore.id.lineage for backup in backups):
            backups = [b for b in backups if b.id.lineage == restore.id.lineage or b.time > restore.time]
    newest = {(backup.id.lineage, backup.project): backup for backup in backups}
    # A project's folder carries on from 0.2's. But what arrives in 0.2's later may be from a copy in another project.
    carried_on = {b.id.lineage: b.time for b in newest.values() if b.project}
    return [b for b in backups if b in newest.values() and (b.project or b.time > carried_on.get(b.id.lineage, 0))]
