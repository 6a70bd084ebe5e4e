"""A cluster's nodes, and each controller's pods by state."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.agent.base.redact import redact
from trustygen.cluster.kube.client import Json, KubeClient
from trustygen.cluster.verify.verification import ControllerSummary, NodeSummary

_CONTROLLERS = (
    ("Deployment", "/apis/apps/v1", "deployments"),
    ("DaemonSet", "/apis/apps/v1", "daemonsets"),
    ("StatefulSet", "/apis/apps/v1", "statefulsets"),
    ("ReplicaSet", "/apis/apps/v1", "replicasets"),
    ("ReplicationController", "/api/v1", "replicationcontrollers"),
)
_BAD_WHEN_TRUE = ("MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable")


def list_nodes(kube: KubeClient) -> list[NodeSummary]:
    return [summarize_node(node) for node in kube.items("/api/v1/nodes")]


def summarize_node(node: Json) -> NodeSummary:
    status = node.get("status", {})
    info = {key: redact(str(value)) for key, value in status.get("nodeInfo", {}).items()}
    conditions = {condition["type"]: condition for condition in status.get("conditions") or []}
    ready = conditions.get("Ready", {})
    problems = [name for name in _BAD_WHEN_TRUE if conditions.get(name, {}).get("status") == "True"]
    if ready.get("status") != "True":
        problems.insert(0, f"not Ready ({redact(ready.get('message', 'kubelet has reported nothing'))})")
    return NodeSummary(
        name=node["metadata"]["name"],
        ready=ready.get("status") == "True",
        schedulable=not node.get("spec", {}).get("unschedulable"),
        version=info.get("kubeletVersion", ""),
        runtime=info.get("containerRuntimeVersion", ""),
        kernel=info.get("kernelVersion", ""),
        capacity={key: status.get("capacity", {}).get(key, "") for key in ("cpu", "memory", "pods")},
        conditions={redact(name): redact(condition["status"]) for name, condition in conditions.items()},
        problems=problems,
    )


def is_ready(pod_or_node: Json) -> bool:
    conditions = pod_or_node.get("status", {}).get("conditions") or []
    return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)


def unready_reason(pod: Json) -> tuple[str, str]:
    """Why a pod is not running and ready: a reason, and a message."""
    status = pod.get("status", {})
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        state = container.get("state", {})
        if stop := state.get("waiting") or (state.get("terminated", {}).get("exitCode") and state["terminated"]):
            return stop.get("reason", "Waiting"), stop.get("message", "")
    for condition in status.get("conditions") or []:
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return condition.get("reason", "Unschedulable"), condition.get("message", "")
    fallback = "NotReady" if status.get("phase") == "Running" else status.get("phase", "Pending")
    return status.get("reason", fallback), status.get("message", "")


class ControllerCounter:
    """Counts controllers' pods. It remembers them from one count to the next, to notice those that vanish."""

    def __init__(self, kube: KubeClient) -> None:
        self._kube = kube
        self._seen: dict[str, set[str]] = {}

    def count(self, namespace: str | None = None) -> list[ControllerSummary]:
        place = f"/namespaces/{namespace}" if namespace else ""
        summaries: dict[str, ControllerSummary] = {}
        parents: dict[str, str] = {}
        for kind, item in self._controllers(place):
            meta = item["metadata"]
            if kind == "ReplicaSet" and (parent := _owner(item)) in summaries:
                parents[meta["uid"]] = parent
                continue
            desired = item["status"]["desiredNumberScheduled"] if kind == "DaemonSet" else item["spec"]["replicas"]
            summaries[meta["uid"]] = ControllerSummary(kind, meta["namespace"], meta["name"], desired)

        present: set[str] = set()
        for pod in self._kube.items(f"/api/v1{place}/pods"):
            owner = parents.get(_owner(pod), _owner(pod))
            if owner in summaries:
                _count_pod(summaries[owner], pod)
                present.add(pod["metadata"]["uid"])
                self._seen.setdefault(owner, set()).add(pod["metadata"]["uid"])
        for uid, summary in summaries.items():
            summary.gone += len(self._seen.get(uid, set()) - present)
        return sorted(summaries.values(), key=lambda summary: (summary.namespace, summary.name))

    def _controllers(self, place: str) -> Iterator[tuple[str, Json]]:
        for kind, group, plural in _CONTROLLERS:
            for item in self._kube.items(f"{group}{place}/{plural}"):
                yield kind, item


def _owner(item: Json) -> str:
    owners = item["metadata"].get("ownerReferences", ())
    return next((owner["uid"] for owner in owners if owner.get("controller")), "")


def _count_pod(summary: ControllerSummary, pod: Json) -> None:
    if pod["metadata"].get("deletionTimestamp"):
        summary.terminating += 1
    elif pod.get("status", {}).get("phase") in ("Failed", "Succeeded"):
        summary.gone += 1
    elif not pod["spec"].get("nodeName"):
        summary.pending += 1
    elif is_ready(pod):
        summary.running += 1
    else:
        reason = redact(unready_reason(pod)[0])
        summary.waiting[reason] = summary.waiting.get(reason, 0) + 1
