"""Guards for the masters' data disks."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from trustygen.cluster.fleet.backups import latest_candidates, list_entries, of_project
from trustygen.cluster.fleet.kinds.disk import DISK, data_disk_path, has_passed_gate
from trustygen.cluster.fleet.kinds.instance import INSTANCE, keep_attached_disks
from trustygen.cluster.fleet.model import Live, mark
from trustygen.cluster.gce.compute import Compute, location_of
from trustygen.cluster.gce.compute_rest import last_part, relative
from trustygen.cluster.gce.storage import Storage
from trustygen.compiler.checks.machine_series import data_disk_type
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding

DATA_DISK_MISSING = Code(
    "data-disk-missing",
    cause="The master's disk is gone while the rest of the cluster exists. A blank one would make an empty cluster.",
    cure="Run `trustygen backup restore`, or make the disk from a snapshot. To start anew, run `down`, then `up`.",
)
DATA_DISK_IN_USE = Code(
    "data-disk-in-use",
    cause="The master's disk is attached to another instance, so the master cannot have it.",
    cure="Detach it with `gcloud compute instances detach-disk`.",
)
BACKUPS_UNUSED = Code(
    "backups-unused",
    cause="`up` is about to found an empty cluster, and the bucket holds backups of an earlier one of that name.",
    cure="To have the earlier one back, run `trustygen backup restore` with an id. Its backups are kept either way.",
)


def check_unused_backups(storage: Storage, cluster: Cluster, live: Live) -> Iterator[Finding]:
    has_run = live.of_kind(INSTANCE) or any(map(has_passed_gate, live.of_kind(DISK)))
    if not cluster.backup or has_run or _is_lost(live):
        return
    if found := latest_candidates(of_project(list_entries(storage, cluster.name), cluster.gce.project)):
        message = f"{cluster.name} would start empty, and {cluster.gce.bucket} has backups of an earlier one"
        commands = " or ".join(f"`trustygen backup restore {backup.id.text}`" for backup in found)
        yield BACKUPS_UNUSED.warning(message, hint=f"to have that data back, run {commands}")


def _is_lost(live: Live) -> bool:
    # Disks are made before, and deleted after, everything of a higher rank: no interrupted run looks like this.
    return not live.of_kind(DISK) and any(resource.kind.rank > DISK.rank for resource in live.ours.values())


def check_data_disks(cluster: Cluster, live: Live, *, may_be_lost: bool = False) -> Iterator[Finding]:
    for master in cluster.masters:
        path, (project, zone) = data_disk_path(cluster, master), location_of(cluster, master)
        name, place = last_part(path), f"--project {project} --zone {zone}"
        if _is_lost(live) and not may_be_lost and master == cluster.masters[0]:
            restore = (
                f"gcloud compute disks create {name} {place} --type {data_disk_type(master.hardware.machine_type)} "
                f"--source-snapshot SNAPSHOT --description {shlex.quote(mark(cluster))}"
            )
            backup = "`trustygen backup restore latest`, or for a snapshot of the disk " if cluster.backup else ""
            anew = "to start an empty cluster on purpose, run `trustygen down` first"
            hint = f"to restore it, run {backup}`{restore}`; {anew}"
            yield DATA_DISK_MISSING.error(f"the disk {name}, which held the data of {cluster.name}, is gone", hint=hint)
        for user in map(last_part, live.ours[path].body.get("users", ()) if path in live.ours else ()):
            if user != master.resource_name:
                hint = f"run `gcloud compute instances detach-disk {user} --disk {name} {place}`"
                yield DATA_DISK_IN_USE.error(f"the disk {name} is attached to {user}", hint=hint)


def protect_data_disks(compute: Compute, live: Live) -> None:
    """Turn off auto-deletion wherever one of the cluster's machines, even a node, has a data disk attached."""
    ours = {instance.path for instance in live.of_kind(INSTANCE)}
    ours |= {relative(machine.get("instance", "")) for machines in live.machines.values() for machine in machines}
    for disk in live.of_kind(DISK):
        for user in ours.intersection(map(relative, compute.get(disk.path, fields="users").get("users", ()))):
            keep_attached_disks(compute, user)
