"""Guards for the masters' data: their disks, their backups, and changes in their number."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence

from trustygen.cluster.deploy import versions
from trustygen.cluster.deploy.backup_request import RESTORE_UNFINISHED
from trustygen.cluster.deploy.guards import CANNOT_CHANGE
from trustygen.cluster.deploy.master import LiveMachine
from trustygen.cluster.fleet.backups import latest_candidates, list_entries, of_project
from trustygen.cluster.fleet.changes import Change
from trustygen.cluster.fleet.kinds.address import balancer_address_path
from trustygen.cluster.fleet.kinds.disk import DISK, RESTORE_LABEL, data_disk_path, has_passed_gate
from trustygen.cluster.fleet.kinds.instance import INSTANCE, keep_attached_disks
from trustygen.cluster.fleet.model import Live, Resource, mark
from trustygen.cluster.gce.compute import Compute, last_part, location_of, relative, zone_in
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
CANNOT_RESIZE = Code(
    "cannot-resize",
    cause="Masters come and go only at the running version, and the first must be running for the others to leave.",
    cure="Run `trustygen up` with master.count or the version as it was, and then make one change at a time.",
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
    return not live.of_kind(DISK) and _has_had_disks(live)


def _has_had_disks(live: Live) -> bool:
    """Disks are made before, and deleted after, everything of a higher rank, also in an interrupted run."""
    return any(resource.kind.rank > DISK.rank for resource in live.ours.values())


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


def check_awaited_restore(live: Live, masters: Iterable[LiveMachine], changes: Iterable[Change]) -> Iterator[Finding]:
    """Refuse a new master on the blank disk of a restore. It would not know of that, and found an empty cluster."""
    disks = live.of_kind(DISK)
    blank = [disk for disk in disks if RESTORE_LABEL in disk.labels]
    has_data = any(map(has_passed_gate, disks)) or any(master.is_ready for master in masters)
    if blank and not has_data and any(change.makes_master for change in changes):
        message = f"the {blank[0]} was made for a restore that has not finished, so the cluster would start empty"
        hint = "run `trustygen backup restore` again; to start empty on purpose, `trustygen down --delete-disk` first"
        yield RESTORE_UNFINISHED.error(message, hint=hint)


def protect_data_disks(compute: Compute, live: Live) -> None:
    """Turn off auto-deletion wherever one of the cluster's machines, even a node, has a data disk attached."""
    ours = {instance.path for instance in live.of_kind(INSTANCE)}
    ours |= {relative(machine.link) for machines in live.machines.values() for machine in machines}
    for disk in live.of_kind(DISK):
        for user in ours.intersection(map(relative, compute.get(disk.path, fields="users").get("users", ()))):
            keep_attached_disks(compute, user)


def leaving_masters(changes: Sequence[Change]) -> list[Resource]:
    """The masters' instances and disks that the spec no longer has."""
    return [c.resource for c in changes if c.action == "delete" and c.resource.kind in (INSTANCE, DISK)]


def check_master_changes(
    cluster: Cluster, live: Live, masters: Mapping[str, LiveMachine], changes: Sequence[Change]
) -> Iterator[Finding]:
    leaving, origin = leaving_masters(changes), cluster.origin("master", "count")
    running = sorted({m.version for m in masters.values() if m.report and m.version})
    if cluster.has_balancer and leaving:
        message = f"the {leaving[0]} is in {zone_in(leaving[0].path)}, and gce.zones would move it"
        hint = "set gce.zones back; or delete that master and its disk, one master at a time, and run `trustygen up`"
        yield CANNOT_CHANGE.error(message, cluster.origin("gce", "zones"), hint)
    elif leaving:
        yield from _check_shrinking(cluster, live, masters, changes)
    comes_or_goes = leaving or any(c.action == "create" and c.resource.kind == INSTANCE for c in changes)
    if running and comes_or_goes and cluster.kubernetes > running[-1]:
        message = f"masters would come or go while the cluster leaves {running[-1]}"
        yield CANNOT_RESIZE.error(message, origin, f'first apply it with kubernetes: "{running[-1].number}"')
    if len(running) > 1:  # an upgrade has stopped half way
        yield from versions.check_master_change(cluster, running[0])


def _check_shrinking(
    cluster: Cluster, live: Live, masters: Mapping[str, LiveMachine], changes: Sequence[Change]
) -> Iterator[Finding]:
    group, origin = cluster.masters[0], cluster.origin("master", "count")
    first = masters.get(group.name)
    if not (first and first.report) or any(change.makes_master for change in changes):
        message = f"{group.resource_name} must be running, and stay so, while it takes over from the other masters"
        yield CANNOT_RESIZE.error(message, origin, "run `trustygen up` with master.count: 3 first")
    balancer = live.ours.get(balancer_address_path(cluster))
    if balancer and balancer.body["address"] != str(cluster.master.balancer_address):
        message = f"the API's certificate would no longer cover {balancer.body['address']}, which the nodes still call"
        yield CANNOT_RESIZE.error(message, origin, "change only master.count, and master.balancer_address later")


def check_quorum_of_disks(cluster: Cluster, live: Live, masters: Mapping[str, LiveMachine]) -> Iterator[Finding]:
    """Refuse if more than one of three disks is lost, which takes a restore.

    One is made again blank, and catches up.
    """
    paths = {data_disk_path(cluster, master): master for master in cluster.masters}
    kept = {disk.name for disk in live.of_kind(DISK)}  # one in another zone is refused as a move
    lost = [path for path in paths if last_part(path) not in kept]
    if not lost or len(lost) == len(paths) or not _has_had_disks(live):
        return  # check_data_disks names the loss of all
    has_data = any(
        has_passed_gate(live.ours[path]) or (master.name in masters and masters[master.name].is_ready)
        for path, master in paths.items()
        if path in live.ours
    )
    members = [master.report.etcd for master in masters.values() if master.report and master.report.etcd]
    is_alone = balancer_address_path(cluster) not in live.ours or any(len(member.voters) == 1 for member in members)
    if not has_data or (len(lost) > 1 and not is_alone):
        names = " and ".join(map(last_part, lost))
        message = f"{cluster.name} has lost {names}, and what is left cannot give etcd a quorum"
        hint = "run `trustygen backup now` to save what the last master holds, and `trustygen backup restore latest`"
        yield DATA_DISK_MISSING.error(message, hint=hint)
