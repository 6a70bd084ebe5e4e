"""What `up` refuses to do to a cluster that has, or has had, three masters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from trustygen.cluster.deploy import versions
from trustygen.cluster.deploy.fixed_settings import CANNOT_CHANGE
from trustygen.cluster.deploy.master import LiveMachine
from trustygen.cluster.fleet.changes import Change
from trustygen.cluster.fleet.data_safety import DATA_DISK_MISSING
from trustygen.cluster.fleet.kinds.address import balancer_address_path
from trustygen.cluster.fleet.kinds.disk import DISK, data_disk_path, has_passed_gate
from trustygen.cluster.fleet.kinds.instance import INSTANCE
from trustygen.cluster.fleet.model import Live, Resource
from trustygen.cluster.gce.compute import zone_in
from trustygen.cluster.gce.compute_rest import last_part
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.secrets.status import certificates_of
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding

CANNOT_RESIZE = Code(
    "cannot-resize",
    cause="Masters come and go only at the running version, and the first must be running for the others to leave.",
    cure="Run `trustygen up` with master.count or the version as it was, and then make one change at a time.",
)


def leaving_masters(changes: Sequence[Change]) -> list[Resource]:
    """The masters' instances and disks that the spec no longer has."""
    return [c.resource for c in changes if c.action == "delete" and c.resource.kind in (INSTANCE, DISK)]


def check_master_changes(
    cluster: Cluster, live: Live, masters: Mapping[str, LiveMachine], changes: Sequence[Change], secrets: Secrets | None
) -> Iterator[Finding]:
    leaving, origin = leaving_masters(changes), cluster.origin("master", "count")
    running = sorted({m.version for m in masters.values() if m.report and m.version})
    if cluster.has_balancer and leaving:
        message = f"the {leaving[0]} is in {zone_in(leaving[0].path)}, and gce.zones would move it"
        hint = "set gce.zones back; or delete that master and its disk, one master at a time, and run `trustygen up`"
        yield CANNOT_CHANGE.error(message, cluster.origin("gce", "zones"), hint)
    elif leaving:
        yield from _check_shrinking(cluster, live, masters, changes, secrets)
    comes_or_goes = leaving or any(c.action == "create" and c.resource.kind == INSTANCE for c in changes)
    if running and comes_or_goes and cluster.kubernetes > running[-1]:
        message = f"masters would come or go while the cluster leaves {running[-1]}"
        yield CANNOT_RESIZE.error(message, origin, f'first apply it with kubernetes: "{running[-1].number}"')
    if len(running) > 1:  # an upgrade has stopped half way
        yield from versions.check_master_change(cluster, running[0])


def _check_shrinking(
    cluster: Cluster, live: Live, masters: Mapping[str, LiveMachine], changes: Sequence[Change], secrets: Secrets | None
) -> Iterator[Finding]:
    group, origin = cluster.masters[0], cluster.origin("master", "count")
    first = masters.get(group.name)
    is_remade = any(change.action in ("create", "replace") and change.resource.kind == INSTANCE for change in changes)
    if not (first and first.report) or is_remade:
        message = f"{group.resource_name} must be running, and stay so, while it takes over from the other masters"
        yield CANNOT_RESIZE.error(message, origin, "run `trustygen up` with master.count: 3 first")
    balancer = live.ours.get(balancer_address_path(cluster))
    names = {name for item in certificates_of(secrets) for name in item.names} if secrets else None
    if balancer and names and first and first.report and first.report.etcd and balancer.body["address"] not in names:
        message = f"the API's certificate no longer covers {balancer.body['address']}, which the nodes still call"
        hint = "run `trustygen secrets init` with the spec of three masters, and then change only master.count"
        yield CANNOT_RESIZE.error(message, origin, hint)


def check_quorum_of_disks(cluster: Cluster, live: Live, masters: Mapping[str, LiveMachine]) -> Iterator[Finding]:
    """Refuse if more than one of three disks is lost, which takes a restore.

    One is made again blank, and catches up.
    """
    paths = {data_disk_path(cluster, master): master for master in cluster.masters}
    kept = {disk.name for disk in live.of_kind(DISK)}  # one in another zone is refused as a move
    lost = [path for path in paths if last_part(path) not in kept]
    if not lost or len(lost) == len(paths) or not any(item.kind.rank > DISK.rank for item in live.ours.values()):
        return  # check_data_disks names the loss of all; and a first `up` makes the disks before anything else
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
