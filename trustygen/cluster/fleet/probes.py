"""Whether Google's health probes reach the nodes. A group recreates those that they do not, however well they work."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from trustygen.cluster.fleet.kinds.firewall import HEALTH_CHECKERS
from trustygen.cluster.fleet.kinds.health_check import kubelet_port
from trustygen.cluster.fleet.kinds.managed_group import MANAGED_GROUP
from trustygen.cluster.fleet.kinds.network import is_shared_vpc, network_path
from trustygen.cluster.gce.compute import Compute, last_part
from trustygen.cluster.gce.managed_groups import Member, members_of
from trustygen.cluster.status.machine import MachineStatus
from trustygen.cluster.status.wait import look_at_each
from trustygen.compiler.layout import network_tag
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.spec.shards import Shard, shards_of
from trustygen.errors import DeadlineError, MachineError
from trustygen.findings import Code, Finding
from trustygen.progress import Progress
from trustygen.wording import abridged

PROBES_BLOCKED = Code(
    "probes-blocked",
    cause="Nodes are ready, and Google's health probes do not reach their kubelet. Their group will recreate them "
    "without a drain, an hour after they started, and again every hour.",
    cure="Let the probes through the network's firewall, and through any firewall policy of the organisation.",
)
PROBES_UNKNOWN = Code(
    "probes-unknown",
    cause="Google had not yet said whether its health probes reach a group's nodes when time ran out.",
    cure="Run `trustygen status --wait`.",
)

# A machine is probed once a minute, so its health may still be that of its boot for a while after it is ready.
GRACE_SECONDS = 180.0


class Probes(NamedTuple):
    blocked: list[Finding]
    undecided: list[str]  # the managed groups of which it is too early to say


def check_probes(compute: Compute, cluster: Cluster, groups: Iterable[Group], without: Collection[str] = ()) -> Probes:
    """What the groups say now, apart from those in the zones of `without`."""
    probes = Probes([], [])
    for group in groups:
        blocked: list[Member] = []
        for shard in (shard for shard in shards_of(cluster, group) if shard.zone not in without):
            machines = [machine for machine in members_of(compute, shard.name, shard.zone) if machine.is_settled]
            failing = {m.name: m for m in machines if m.health in ("TIMEOUT", "UNHEALTHY")}
            # One that is not ready fails its probes rightly, and says itself what is wrong.
            ready = [status for status in look_at_each(compute, failing).values() if status.outcome == "ready"]
            blocked += (failing[status.name] for status in ready if _ready_for(status) >= GRACE_SECONDS)
            if ready or _awaits_first_probe(compute, shard, machines):
                probes.undecided.append(shard.name)
        if blocked:
            probes.blocked.append(_blocked(cluster, group, blocked))
    return probes


def await_probes(
    compute: Compute, cluster: Cluster, groups: Collection[Group], timeout: float, progress: Progress
) -> None:
    """Wait until the probes are known to reach these groups' ready machines. Raises MachineError if they do not."""
    with progress.task("waiting for Google's health probes to reach the nodes"):
        for _ in compute.report_polls(timeout):
            blocked, undecided = check_probes(compute, cluster, groups)
            if blocked:
                raise MachineError(*blocked)
            if not undecided:
                return
    message = f"after {timeout:g} s, no health probe is known to reach {abridged(undecided, 5)}"
    raise DeadlineError(PROBES_UNKNOWN.error(message, hint=PROBES_UNKNOWN.cure))


def _awaits_first_probe(compute: Compute, shard: Shard, machines: list[Member]) -> bool:
    """Whether no probe has reached the group yet. Its machines are alike, so one healthy one speaks for all."""
    states = {machine.health for machine in machines}
    if states == {None}:  # a group that somebody else made may have no health check
        path = compute.path("zone", MANAGED_GROUP.collection, shard.name, zone=shard.zone)
        return bool(compute.get(path, fields="autoHealingPolicies").get("autoHealingPolicies"))
    return "UNKNOWN" in states and "HEALTHY" not in states


def _ready_for(status: MachineStatus) -> float:
    """The seconds since the machine's last step ended."""
    assert status.report
    last_step = max((step.ended or 0 for step in status.report.steps), default=0)
    return status.report.uptime + (status.age or 0) - last_step


def _blocked(cluster: Cluster, group: Group, machines: list[Member]) -> Finding:
    port, tag, network = kubelet_port(cluster, group), network_tag(cluster.name, "node"), network_path(cluster)
    names = abridged(sorted(machine.name for machine in machines), 3)
    message = (
        f"Google's health probes do not reach port {port} of {names} ({machines[0].health}), though kubelet is "
        f"ready: a firewall blocks them, and the pool {group.pool} will have its machines recreated every hour"
    )
    rule = f"tcp:{port} from {' and '.join(HEALTH_CHECKERS)} to the tag {tag}"
    if is_shared_vpc(cluster):
        hint = f"have the owners of {network} allow {rule}"
    else:
        hint = (
            f"the rule {cluster.name}-health, which `up` keeps, allows {rule}: look for a rule of the network "
            f"{last_part(network)} or a firewall policy that denies it first"
        )
    return PROBES_BLOCKED.error(message, hint=hint)
