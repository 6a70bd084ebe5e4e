"""Moves pods off nodes, within their disruption budgets."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from trustygen.agent.addons.objects import FIELD_MANAGER
from trustygen.agent.nodes.node import NODES, RETIRING
from trustygen.cluster.kube.client import Json, KubeClient, KubeError
from trustygen.cluster.verify.inventory import is_ready
from trustygen.cluster.verify.workload import RUN_LABEL
from trustygen.compiler.layout import POOL_LABEL
from trustygen.compiler.targets import Version
from trustygen.errors import DeadlineError
from trustygen.findings import Code, Finding
from trustygen.progress import Progress
from trustygen.waiting import polls
from trustygen.wording import abridged

BUDGET_BLOCKS_DRAIN = Code(
    "budget-blocks-drain",
    cause="A pod cannot be evicted even while all its replicas are healthy: its disruption budget allows none to "
    "go, or it is under two budgets. Every drain of its node waits until it times out, and `up` with it.",
    cure="Run more replicas than the budget's minAvailable, or set maxUnavailable: 1. Keep one budget for a pod.",
)
BARE_POD = Code(
    "bare-pod",
    cause="The plan drains a node with a pod that has no controller, so nothing brings the pod back.",
    cure="Put it in a Deployment, or delete it. If it may end, pass --allow-loss, or waive the finding.",
)
DRAIN_TIMEOUT = Code(
    "drain-timeout",
    cause="A node's pods did not leave in time, usually because a disruption budget allows no eviction.",
    cure="Add replicas or nodes, or relax the budget, and run up again. The node was put back in service.",
)

_CORDONED = "trustygen.io/cordoned"  # an annotation: the cordon is ours

InstanceId = Callable[[str], str | None]  # of the instance that has this name now


@dataclass(frozen=True)
class Drainer:
    kube: KubeClient
    version: Version
    timeout: float
    progress: Progress

    def ready_nodes(self, pool: str) -> set[str]:
        nodes = self.kube.items(NODES, labelSelector=f"{POOL_LABEL}={pool}")
        return {node["metadata"]["name"] for node in nodes if is_ready(node)}

    def bare_pods(self, nodes: Iterable[str]) -> list[str]:
        """The pods that a drain of these Nodes would end for good, as no controller brings them back."""
        return sorted(name_of(pod) for node in nodes for pod in self._pods_to_move(node) if is_bare(pod))

    @contextlib.contextmanager
    def cordoned(self, instances: Mapping[str, str]) -> Iterator[dict[str, Json]]:
        """Cordon the Nodes of these instances (ids by name), and mark them as retiring. A failure undoes that."""
        nodes = {name: node for name in instances if (node := self.kube.find(f"{NODES}/{name}"))}
        try:
            for name, node in nodes.items():
                was_in_service = not node.get("spec", {}).get("unschedulable")
                marks = {
                    "labels": {RETIRING: instances[name]},
                    "annotations": {_CORDONED: "true"} if was_in_service else {},
                }
                self.kube.patch(f"{NODES}/{name}", {"metadata": marks, "spec": {"unschedulable": True}})
            yield nodes
        except BaseException:
            for name in nodes:
                with contextlib.suppress(KubeError):
                    self._uncordon(self.kube.get(f"{NODES}/{name}"))
            raise

    def drain(self, instances: Mapping[str, str]) -> None:
        """Cordon and empty their Nodes."""
        with self.cordoned(instances) as nodes, self.progress.task(f"draining {', '.join(instances)}"):
            self._empty(nodes)

    def delete_retired_nodes(self, instance_id: InstanceId, among: Collection[str] | None = None) -> None:
        """Delete the retiring Nodes whose instances are gone, so that a new machine of that name starts afresh."""
        for node in self._retiring():
            name = node["metadata"]["name"]
            if (among is None or name in among) and instance_id(name) != node["metadata"]["labels"][RETIRING]:
                self.kube.delete(f"{NODES}/{name}")

    def finish(self, instance_id: InstanceId) -> None:
        """End all retirements, an interrupted run's too: Nodes whose instances remain go back in service."""
        self.delete_retired_nodes(instance_id)
        for node in self._retiring():
            self.reinstate(node["metadata"]["name"])

    def reinstate(self, name: str) -> None:
        """Put a retiring Node back in service."""
        if node := self.kube.find(f"{NODES}/{name}"):
            self._uncordon(node)
            self.kube.patch(f"{NODES}/{name}", {"metadata": {"labels": {RETIRING: None}}})

    def delete_orphaned_nodes(self, is_gone: Callable[[str], bool]) -> None:
        """Delete the objects of the pools' nodes whose machines are gone."""
        names = [node["metadata"]["name"] for node in self.kube.items(NODES, labelSelector=POOL_LABEL)]
        self.delete_nodes(filter(is_gone, names))

    def delete_nodes(self, names: Iterable[str]) -> None:
        """Delete Nodes whose machines are gone, with their pods. Kubernetes would replace those a minute later."""
        for name in names:
            self.kube.delete(f"{NODES}/{name}")
            for pod in list(self._pods_on(name)):
                self.kube.delete(_path_of(pod), gracePeriodSeconds=0)

    def _retiring(self) -> list[Json]:
        return list(self.kube.items(NODES, labelSelector=RETIRING))

    def _uncordon(self, node: Json) -> None:
        """Uncordon the Node, unless the user cordoned it."""
        if _CORDONED in node["metadata"].get("annotations", {}):
            patch = {"metadata": {"annotations": {_CORDONED: None}}, "spec": {"unschedulable": None}}
            self.kube.patch(f"{NODES}/{node['metadata']['name']}", patch)

    def _pods_on(self, node: str) -> Iterator[Json]:
        return self.kube.items("/api/v1/pods", fieldSelector=f"spec.nodeName={node}")

    def _pods_to_move(self, node: str) -> Iterator[Json]:
        return filter(must_move, self._pods_on(node))

    def _empty(self, nodes: Mapping[str, Json]) -> None:
        for _ in polls(self.timeout, 2):
            staying = []
            for name, node in nodes.items():
                for pod in self._pods_to_move(name):
                    reason = None if pod["metadata"].get("deletionTimestamp") else self._evict(pod)
                    # Without a kubelet, nothing will ever confirm that a pod has ended.
                    if reason or is_ready(node):
                        staying.append(f"{name_of(pod)} on {name}: {reason or 'it has not ended yet'}")
            if not staying:
                return
        message = f"draining did not finish in {self.timeout:g} s: {'; '.join(staying[:5])}"
        raise DeadlineError(DRAIN_TIMEOUT.error(message, hint=DRAIN_TIMEOUT.cure))

    def _evict(self, pod: Json) -> str | None:
        """Request the pod's eviction. Returns the API's reason if it refuses for now."""
        identity = {key: pod["metadata"][key] for key in ("namespace", "name")}
        policy = "policy/v1" if self.version.has_policy_v1 else "policy/v1beta1"
        path = f"{_path_of(pod)}/eviction"
        try:
            self.kube.post(path, {"apiVersion": policy, "kind": "Eviction", "metadata": identity})
        except KubeError as error:
            if error.status == 404:
                return None
            # Before 1.27 our budget cannot say that an unready pod may always go.
            if error.status == 429 and _is_dns(pod) and (not is_ready(pod) or self._dns_has_nowhere_to_go()):
                self.kube.delete(_path_of(pod))
                return None
            # 429: a budget is used up. 403: its namespace is being deleted, and takes the pod along.
            if error.status in (403, 409, 429):
                return error.detail
            raise
        if is_bare(pod):
            self.progress.note(f"evicted {name_of(pod)}, which no controller will bring back")
        return None

    def _dns_has_nowhere_to_go(self) -> bool:
        """Whether our own budget waits for a replica of CoreDNS that no Node can take, as in a cluster of one."""
        policy = "v1" if self.version.has_policy_v1 else "v1beta1"
        if not self.kube.find(f"/apis/policy/{policy}/namespaces/kube-system/poddisruptionbudgets/trustygen-coredns"):
            return False
        pods = self.kube.items("/api/v1/namespaces/kube-system/pods", labelSelector="k8s-app=kube-dns")
        conditions = (condition for pod in pods for condition in pod.get("status", {}).get("conditions", ()))
        return any(condition.get("reason") == "Unschedulable" for condition in conditions)


def must_move(pod: Json) -> bool:
    metadata = pod["metadata"]
    is_static = "kubernetes.io/config.mirror" in metadata.get("annotations", {})
    is_daemon = any(owner["kind"] == "DaemonSet" for owner in metadata.get("ownerReferences", ()))
    has_ended = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
    # An evicted pod ends before its volumes are unmounted. kubelet takes its grace period away when they are.
    is_torn_down = has_ended and not metadata.get("deletionGracePeriodSeconds")
    return not (is_static or is_daemon or is_torn_down)


def is_bare(pod: Json) -> bool:
    """Whether a drain would end for good a pod that somebody wants. The master puts an add-on's pod back."""
    metadata = pod["metadata"]
    has_controller = any(owner.get("controller") for owner in metadata.get("ownerReferences", ()))
    writers = ((entry.get("manager"), entry.get("operation")) for entry in metadata.get("managedFields", ()))
    is_leaving = "deletionTimestamp" in metadata or RUN_LABEL in metadata.get("labels", {})
    return not (has_controller or (FIELD_MANAGER, "Apply") in writers or is_leaving)


def bare_pod_losses(names: Sequence[str]) -> list[Finding]:
    message = f"a drain ends these pods for good: {abridged(names, 5)}"
    return [BARE_POD.warning(message, hint=BARE_POD.cure)] if names else []


def _path_of(pod: Json) -> str:
    return "/api/v1/namespaces/{namespace}/pods/{name}".format_map(pod["metadata"])


def _is_dns(pod: Json) -> bool:
    metadata = pod["metadata"]
    return (metadata["namespace"], metadata.get("labels", {}).get("k8s-app")) == ("kube-system", "kube-dns")


def name_of(item: Json) -> str:
    return f"{item['metadata']['namespace']}/{item['metadata']['name']}"
