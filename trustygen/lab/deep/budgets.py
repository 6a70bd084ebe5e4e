"""Asks the real API server to evict a pod under each disruption budget, while all its pods are healthy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from urllib.parse import quote

from trustygen.cluster.fleet.drain import BUDGET_BLOCKS_DRAIN
from trustygen.cluster.kube.selectors import selector_query
from trustygen.compiler.nested import list_at, value_at
from trustygen.compiler.plan.addon_objects import AddonObject
from trustygen.lab.deep.failure import tidy
from trustygen.lab.deep.live import Json, LiveCluster, pod_path
from trustygen.lab.deep.workloads import Workload, key_of


def judge_budgets(live: LiveCluster, running: Sequence[Workload]) -> None:
    # A drain leaves a DaemonSet's pods alone, and a Job's end by themselves.
    drained = {workload.key: workload for workload in running if workload.kind not in ("DaemonSet", "Job")}
    reported: set[Workload] = set()
    budgets = sorted(live.declared("policy", "PodDisruptionBudget"), key=live.is_ours)
    selections = [_selected(live, declared) for declared in budgets]
    budget_counts = Counter(pod_path(pod) for pods in selections for pod in pods)
    for declared, pods in zip(budgets, selections, strict=True):
        pod = next((pod for pod in pods if key_of(pod) in drained), None)
        if pod is None or (workload := drained[key_of(pod)]) in reported:
            continue
        # The controller tells only one of a pod's budgets of its changes, and the eviction fails whatever they count.
        is_doubled = budget_counts[pod_path(pod)] > 1
        if not is_doubled and not _has_counted(live, declared, sum(p["status"]["phase"] == "Running" for p in pods)):
            live.notes.skip(str(declared), "its controller did not count its pods in time")
        elif words := _why_not_evicted(live, pod):
            reported.add(workload)
            message = f"under {declared}, no pod of {workload} can be evicted, so a drain of its node hangs: {words}"
            limits = [key for key in ("minAvailable", "maxUnavailable") if key in value_at(declared.data, "spec")]
            origin = declared.origin("spec", *(["selector"] if is_doubled else limits[:1]))
            hint = "keep one budget for these pods" if is_doubled else "run more replicas, or set maxUnavailable: 1"
            live.notes.add(BUDGET_BLOCKS_DRAIN.warning(message, None if live.is_ours(declared) else origin, hint))


def _selected(live: LiveCluster, declared: AddonObject) -> list[Json]:
    selector = value_at(live.read(declared), "spec", "selector")
    if selector is None or not (selector or declared.api_version == "policy/v1"):  # {} once meant no pod
        return []
    return live.items(f"/api/v1/namespaces/{declared.namespace}/pods?labelSelector={quote(selector_query(selector))}")


def _has_counted(live: LiveCluster, declared: AddonObject, healthy: int) -> bool:
    for _ in live.polls():
        status = live.read(declared).get("status", {})
        has_failed = any(each.get("reason") == "SyncFailed" for each in list_at(status, "conditions"))
        if has_failed or status.get("currentHealthy") == healthy:
            return True
    return False


def _why_not_evicted(live: LiveCluster, pod: Json) -> str:
    version = "policy/v1" if live.cluster.kubernetes.has_policy_v1 else "policy/v1beta1"
    eviction = {"apiVersion": version, "kind": "Eviction", "metadata": {"name": pod["metadata"]["name"]}}
    words = ""
    for _ in live.polls(1):  # the count may still be that of pods which have just been replaced
        reply = live.api.request(f"{pod_path(pod)}/eviction?dryRun=All", "POST", eviction)
        if "disruptionbudget" not in reply.text.lower().replace(" ", ""):
            return ""
        causes = [cause.get("message", "") for cause in list_at(reply.data, "details", "causes")]
        words = tidy(" ".join(causes) or reply.message)
    return words
