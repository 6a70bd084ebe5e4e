"""Changes three masters one at a time."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from trustygen.cluster.fleet.changes import Change
from trustygen.cluster.fleet.kinds.forwarding_rule import FORWARDING_RULE
from trustygen.cluster.fleet.kinds.instance import INSTANCE
from trustygen.cluster.fleet.operation import Operation
from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.status.machine import MachineStatus, look_at, wanted_release
from trustygen.compiler.spec.groups import Group
from trustygen.errors import DeadlineError, MachineError
from trustygen.findings import Code

MASTERS_UNHEALTHY = Code(
    "masters-unhealthy",
    cause="A master would go out of service while another is not healthy, which would cost etcd its quorum.",
    cure="Mend the other one first: see `trustygen status`. `up` makes a lost master again.",
)


def roll_masters(run: Operation, changes: Sequence[Change], settle: Callable[[Group], None]) -> None:
    """Apply changes of any kind, so that at most one master that serves is out of service at a time.

    `settle` waits until a master has passed its gate on its wanted release, or raises.
    """
    run.apply(change for change in changes if change.resource.kind.rank < INSTANCE.rank)
    names = [master.resource_name for master in run.cluster.masters]
    statuses = {name: look_at(run.compute, name).at_gate for name in names}
    of_masters = [change for change in changes if change.resource.kind == INSTANCE]
    # Those that are down come back first. Without a cluster of several members there is no quorum to keep.
    is_shared = any(map(_serves, statuses.values())) or not any(map(_is_out_of_etcd, statuses.values()))
    in_turn = [c for c in of_masters if is_shared and not _is_out_of_etcd(statuses[c.resource.name])]
    at_once = [change for change in of_masters if change not in in_turn]
    # A master that serves alone is touched only once those that are to join it have got as far as they can.
    alone = [change for change in at_once if statuses[change.resource.name].outcome == "ready"]
    run.apply(change for change in at_once if change not in alone)
    if alone:
        joining = (name for name, status in statuses.items() if status.outcome != "ready")
        run.waiter.until_installed({name: wanted_release(run.compute, name) for name in joining})
    run.apply(alone)
    # The public address may still be the first master's.
    public = [change for change in changes if is_public_rule(change)]
    run.apply(c for c in changes if c.resource.kind.rank > INSTANCE.rank and c not in public)
    in_turn.sort(key=lambda change: (_is_ready(run.compute, change.resource.name), change.resource.name))
    while in_turn:
        change = in_turn[0]
        require_others_healthy(run, change.resource.name, [c.resource.name for c in in_turn])
        run.apply([in_turn.pop(0)])
        settle(change.resource.group)
    run.apply(public)


def require_others_healthy(run: Operation, name: str, outdated: Collection[str] = ()) -> None:
    """Wait until the cluster can spare this master. All but the `outdated` must have taken their last update."""
    compute, waiter, own = run.compute, run.waiter, look_at(run.compute, name)
    if _is_out_of_etcd(own.at_gate):
        return
    others = [master.resource_name for master in run.cluster.masters if master.resource_name != name]
    releases = {other: None if other in outdated else wanted_release(compute, other) for other in others}
    for waited in compute.report_polls(waiter.timeout):
        own = look_at(compute, name) if waited else own
        statuses = [look_at(compute, other, releases[other]) for other in others]
        # If all have the same fault beside etcd, the change may be what mends it.
        unhealthy = [s for s in statuses if s.outcome != "ready" and not (_serves(s) and _shares_fault(own, s))]
        if not unhealthy:
            return
        if failed := [status for status in unhealthy if status.state == "absent" or waiter.is_final(status, waited)]:
            break
    blamed = (failed or unhealthy)[0]
    message = f"{name} is left as it is, because {blamed.name} is not healthy ({blamed.doing})"
    refusal = MASTERS_UNHEALTHY.error(message, hint=MASTERS_UNHEALTHY.cure)
    raise (MachineError if failed else DeadlineError)(refusal, *blamed.findings())


def _is_ready(compute: Compute, name: str) -> bool:
    return look_at(compute, name, wanted_release(compute, name)).outcome == "ready"


def _shares_fault(own: MachineStatus, other: MachineStatus) -> bool:
    """Whether both masters have the same fault. One that has passed its gate shares only the very same wait."""
    return own.outcome != "ready" and (own.step == other.step or not own.awaits_cluster)


def is_public_rule(change: Change) -> bool:
    return change.resource.kind == FORWARDING_RULE and "subnetwork" not in change.resource.body


def _serves(status: MachineStatus) -> bool:
    return bool(status.report and status.report.etcd and status.state != "silent")


def _is_out_of_etcd(status: MachineStatus) -> bool:
    """Whether it is known to be no working member of several. A master that is silent or in flux may be one."""
    return status.state in ("absent", "stopped") or (status.state in ("ready", "failed") and not _serves(status))
