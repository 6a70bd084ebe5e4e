"""Says whether an add-on's pods run, in the words of the controllers, the scheduler and kubelet."""

from ..clients.kube import Api
from ..clients.web import Unreachable
from .objects import field, label_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

COMPLETE = "complete"


def summary(api: Api, objects: "list[Any]") -> "list[Any]":
    """How many pods of these live objects are ready, how many are wanted, and what holds up the first."""
    counts = [(_counts(live), live) for live in objects]
    short = next((live for (ready, wanted), live in counts if ready < wanted), None)
    reason = "{}: {}".format(label_of(short), why_not_ready(api, short) or "not ready") if short else ""
    return [sum(min(pair) for pair, _ in counts), sum(pair[1] for pair, _ in counts), reason[:400]]


def outcome_of(live: "Any") -> str:
    """How a Job or a pod has ended: COMPLETE, the reason for its failure, or nothing yet."""
    phase, failed = field(live, "status", "phase"), _condition(live, "Failed", "True")
    if phase == "Succeeded" or _condition(live, "Complete", "True"):
        return COMPLETE
    return "it has failed ({})".format(failed or "see its log") if failed or phase == "Failed" else ""


def why_not_ready(api: Api, live: "Any") -> str:
    labels = field(live, "spec", "selector", "matchLabels")
    reason = outcome_of(live) or _condition(live, "ReplicaFailure", "True")
    if reason or not labels:
        return reason or _pods_reason(live)
    selector = ",".join(key + "=" + value for key, value in sorted(labels.items()))
    try:
        path = "/api/v1/namespaces/{}/pods".format(live["metadata"]["namespace"])
        pods = api.page(path, {"labelSelector": selector, "limit": "50"})[0]
    except Unreachable:
        return ""
    return next(filter(None, map(_pods_reason, pods)), "") if pods else "it has no pod"


def _counts(live: "Any") -> "tuple[int, int]":
    kind, status = live["kind"], live.get("status")
    if live["apiVersion"] not in ("v1", "apps/v1", "batch/v1"):
        return 0, 0
    if kind == "DaemonSet":
        return field(status, "numberReady") or 0, field(status, "desiredNumberScheduled") or 0
    if kind in ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet"):
        ready = field(status, "readyReplicas") or 0
        if kind == "Deployment":  # old pods must not hide new ones that do not start
            ready = min(ready, field(status, "updatedReplicas") or 0)
        return ready, field(live, "spec", "replicas") or 0
    if kind in ("Job", "Pod") and outcome_of(live) != COMPLETE:
        return int(bool(field(status, "ready") or _condition(live, "Ready", "True"))), 1
    return 0, 0


def _pods_reason(pod: "Any") -> str:
    for key in ("initContainerStatuses", "containerStatuses"):
        for waiting in filter(None, (field(each, "state", "waiting") for each in field(pod, "status", key) or [])):
            return _words(waiting)
    return _condition(pod, "PodScheduled", "False") or _condition(pod, "Ready", "False")


def _condition(live: "Any", kind: str, status: str) -> str:
    """Empty unless the object has that condition."""
    conditions = field(live, "status", "conditions") or []
    return next((_words(each) or kind for each in conditions if (each["type"], each["status"]) == (kind, status)), "")


def _words(state: "Any") -> str:
    return ": ".join(filter(None, (state.get("reason"), state.get("message"))))
