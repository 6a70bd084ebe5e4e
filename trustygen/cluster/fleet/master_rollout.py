"""Changes three masters one at a time, and takes a cluster from one master to three and back."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from trustygen.cluster.fleet.apply import Applier
from trustygen.cluster.fleet.changes import Change
from trustygen.cluster.fleet.kinds.forwarding_rule import FORWARDING_RULE
from trustygen.cluster.fleet.kinds.instance import INSTANCE
from trustygen.cluster.fleet.waiting import Waiter
from trustygen.cluster.status.machine import MachineStatus, look_at, wanted_release
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import DeadlineError, MachineError
from trustygen.findings import Code

MASTERS_UNHEALTHY = Code(
    "masters-unhealthy",
    cause="A master would go out of service while another is not healthy, which would cost etcd its quorum.",
    cure="Mend the other one first: see `trustygen status`. `up` makes a lost master again.",
)


@dataclass(frozen=True)
class MasterRoller:
    """Changes masters in turn. `settle` waits until one has passed its gate on its wanted release, or raises."""

    cluster: Cluster
    applier: Applier
    waiter: Waiter
    settle: Callable[[Group], None]

    def roll(self, changes: Sequence[Change]) -> None:
        """Apply changes of any kind, so that at most one master that serves is out of service at a time."""
        self.applier.apply(change for change in changes if change.resource.kind.rank < INSTANCE.rank)
        names = [master.resource_name for master in self.cluster.masters]
        statuses = {name: look_at(self.waiter.compute, name).at_gate for name in names}
        of_masters = [change for change in changes if change.resource.kind == INSTANCE]
        # Those that are down come back first. Without a cluster of several members there is no quorum to keep.
        is_shared = any(map(_serves, statuses.values())) or not any(map(_is_out_of_etcd, statuses.values()))
        in_turn = [c for c in of_masters if is_shared and not _is_out_of_etcd(statuses[c.resource.name])]
        at_once = [change for change in of_masters if change not in in_turn]
        # A master that serves alone is touched only once those that are to join it have got as far as they can.
        alone = [change for change in at_once if statuses[change.resource.name].outcome == "ready"]
        self.applier.apply(change for change in at_once if change not in alone)
        if alone:
            joining = (name for name, status in statuses.items() if status.outcome != "ready")
            self.waiter.installed({name: wanted_release(self.waiter.compute, name) for name in joining})
        self.applier.apply(alone)
        # The public address may still be the first master's.
        public = [change for change in changes if _is_public_rule(change)]
        self.applier.apply(c for c in changes if c.resource.kind.rank > INSTANCE.rank and c not in public)
        in_turn.sort(key=lambda change: (self._is_ready(change.resource.name), change.resource.name))
        while in_turn:
            change = in_turn[0]
            require_others_healthy(self.cluster, self.waiter, change.resource.name, [c.resource.name for c in in_turn])
            self.applier.apply([in_turn.pop(0)])
            self.settle(change.resource.group)
        self.applier.apply(public)

    def shrink(self, changes: Sequence[Change], deletions: Sequence[Change]) -> list[Change]:
        """Go back to one master, which removes the other members as it updates. Returns the deletions that are left."""
        # The external address goes back to the master. Nodes use the internal balancer until they are replaced.
        early = [change for change in deletions if _is_public_rule(change)]
        self.applier.apply(early)
        self.applier.apply(changes)
        self.settle(self.cluster.masters[0])
        return [change for change in deletions if change not in early]

    def _is_ready(self, name: str) -> bool:
        return look_at(self.waiter.compute, name, wanted_release(self.waiter.compute, name)).outcome == "ready"


def require_others_healthy(cluster: Cluster, waiter: Waiter, name: str, outdated: Collection[str] = ()) -> None:
    """Wait until the cluster can spare this master. All but the `outdated` must have taken their last update."""
    compute, own = waiter.compute, look_at(waiter.compute, name)
    if _is_out_of_etcd(own.at_gate):
        return
    others = [master.resource_name for master in cluster.masters if master.resource_name != name]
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


def _shares_fault(own: MachineStatus, other: MachineStatus) -> bool:
    """Whether both masters have the same fault. One that has passed its gate shares only the very same wait."""
    return own.outcome != "ready" and (own.step == other.step or not own.awaits_cluster)


def _is_public_rule(change: Change) -> bool:
    return change.resource.kind == FORWARDING_RULE and "subnetwork" not in change.resource.body


def _serves(status: MachineStatus) -> bool:
    return bool(status.report and status.report.etcd and status.state != "silent")


def _is_out_of_etcd(status: MachineStatus) -> bool:
    """Whether it is known to be no working member of several. A master that is silent or in flux may be one."""
    return status.state in ("absent", "stopped") or (status.state in ("ready", "failed") and not _serves(status))
