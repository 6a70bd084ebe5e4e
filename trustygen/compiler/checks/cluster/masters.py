"""Checks that the rest of the spec suits master.count: 3."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.compiler.plan.defaults import default_flags
from trustygen.compiler.plan.model import Plan
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.targets import OLDEST_MINOR
from trustygen.findings import Code, Finding

MASTERS_UNSUPPORTED = Code(
    "masters-unsupported",
    cause="master.count is 1 or 3. Three need trustygen's own masters, and its own wiring of etcd's members.",
    cure="Remove the setting that the message names, or set master.count to 1.",
)
MASTERS_IN_ONE_ZONE = Code(
    "masters-in-one-zone",
    cause="Two or three of three masters are in one zone, so the loss of that zone stops the cluster.",
    cure="List three zones under gce.zones before the first `up`. Waive the finding if one zone is what you want.",
)

# The agent fills these in for the place that the master has.
_SET_BY_AGENT = ("initial-cluster", "initial-cluster-state", "initial-cluster-token")
_MEMBER_FLAGS = (*_SET_BY_AGENT, "name", "initial-advertise-peer-urls", "listen-peer-urls", "listen-client-urls")
_ELECTED = ("kube-controller-manager", "kube-scheduler")


def check_masters(cluster: Cluster) -> Iterator[Finding]:
    master, origin = cluster.master, cluster.origin("master", "count")
    if master.count == 2:
        message = "two masters would stop when either does, as etcd needs more than half of its members"
        yield MASTERS_UNSUPPORTED.error(message, origin, "set master.count to 1 or 3")
    if master.count != 3:
        return
    if master.external or not cluster.kubernetes.is_modern:
        message = f"three masters need Kubernetes 1.{OLDEST_MINOR} or later, and no master.external"
        yield MASTERS_UNSUPPORTED.error(message, origin, "remove master.count")
        return
    zones = [group.zone for group in cluster.masters]
    if zones[0] and (together := zones.count(zones[0])) > 1:
        message = f"{together} of the 3 masters are in {zones[0]}, so the loss of that zone stops the cluster"
        at = cluster.origin("gce", "zones") or origin
        yield MASTERS_IN_ONE_ZONE.warning(message, at, "list three zones under gce.zones")
    for flag in (flag for flag in (*_MEMBER_FLAGS, "force-new-cluster") if flag in cluster.components["etcd"].flags):
        at = cluster.origin("components", "etcd", "flags", flag) or origin
        yield MASTERS_UNSUPPORTED.error(f"each of three masters has its own --{flag} for etcd", at, "delete the line")
    for name in _ELECTED:
        if cluster.components[name].flags.get("leader-elect", ("",))[-1:] in (("false",), ("0",)):
            at = cluster.origin("components", name, "flags", "leader-elect") or origin
            yield MASTERS_UNSUPPORTED.error(f"without an election, three of {name} would act", at, "delete the line")


def check_members(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    """Check that a user's tree passes etcd the membership flags that the pillar gives it."""
    if not (cluster.has_balancer and cluster.manifests and plan.group == cluster.masters[0]):
        return
    text = next((pod.document.rendered.text for pod in plan.pods if pod.component == "etcd"), "")
    ours = default_flags(cluster, "etcd", group=plan.group)
    if lacking := [flag for flag in _MEMBER_FLAGS if f'"--{flag}={ours[flag]}"' not in text]:
        message = f"with three masters the tree's etcd.manifest needs --{lacking[0]} as the pillar has it, in quotes"
        hint = "write its command as the built-in manifest does, from pillar['trustygen']['components']['etcd']"
        yield MASTERS_UNSUPPORTED.error(message, cluster.origin("manifests"), hint)
