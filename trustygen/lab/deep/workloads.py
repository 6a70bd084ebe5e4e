"""The add-ons' objects that make pods, as the API server has them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from trustygen.compiler.nested import list_at, value_at
from trustygen.compiler.plan.addon_objects import AddonObject
from trustygen.findings import Origin
from trustygen.lab.deep.failure import tidy
from trustygen.lab.deep.live import Json, LiveCluster, path_of
from trustygen.lab.deep.web import Reply

Key = tuple[str, str, str]  # a namespace, a kind and a name

_CONTROLLERS = {
    "DaemonSet": "daemon-set-controller",
    "Deployment": "replicaset-controller",
    "ReplicaSet": "replicaset-controller",
    "ReplicationController": "replication-controller",
    "StatefulSet": "statefulset-controller",
    "Job": "job-controller",
    "CronJob": "job-controller",
}


@dataclass(eq=False)
class Workload:
    declared: AddonObject
    live: Json

    def __str__(self) -> str:
        return str(self.declared)

    @property
    def kind(self) -> str:
        return self.declared.kind

    @property
    def namespace(self) -> str:
        return self.declared.namespace

    @property
    def key(self) -> Key:
        """What `key_of` gives for its pods. A CronJob's one pod is made by the check itself."""
        if self.kind == "CronJob":
            return self.namespace, "Pod", f"{self.declared.name}-trial"
        return self.namespace, self.kind, self.declared.name

    @property
    def template(self) -> Json:
        return dict(value_at(self.live, *self.declared.pod_template or ()))

    @property
    def spec(self) -> Json:
        """That of its pods."""
        return dict(self.template["spec"])

    @property
    def wanted(self) -> int | None:
        """How many pods it should have now. None until a DaemonSet's controller has said."""
        spec, status = self.live["spec"], self.live.get("status") or {}
        if self.kind == "DaemonSet":
            return int(status["desiredNumberScheduled"]) if status.get("observedGeneration") else None
        if spec.get("suspend") or spec.get("paused"):
            return 0
        at_once = int(spec.get("replicas", spec.get("parallelism", 1)))
        return min(at_once, int(spec.get("completions", at_once)))

    def origin(self, *path: str | int) -> Origin:
        """The line of a field of its pods' spec, or with no path that of its kind."""
        return self.declared.origin(*((*(self.declared.pod_template or ()), "spec", *path) if path else ()))

    def is_selected(self, namespace: str, selector: Mapping[str, str]) -> bool:
        labels = value_at(self.template, "metadata", "labels") or {}
        return namespace == self.namespace and selector.items() <= labels.items()

    def make_pod(self, live: LiveCluster, suffix: str = "trial", *, dry_run: bool) -> Reply:
        """Submit a pod as its controller would, and under that controller's name."""
        metadata = {key: value_at(self.template, "metadata", key) for key in ("labels", "annotations")}
        claims = [claim["metadata"]["name"] for claim in list_at(self.live, "spec", "volumeClaimTemplates")]
        volumes = [volume for volume in list_at(self.spec, "volumes") if volume["name"] not in claims]
        volumes += ({"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims)
        name = f"{self.declared.name}-{suffix}"
        pod = {"metadata": {**metadata, "name": name}, "spec": {**self.spec, "volumes": volumes}}
        client = live.as_controller(_CONTROLLERS[self.kind]) if self.kind in _CONTROLLERS else live.api
        return client.request(f"/api/v1/namespaces/{self.namespace}/pods{'?dryRun=All' * dry_run}", "POST", pod)


def read_workloads(live: LiveCluster) -> list[Workload]:
    """Those that the server took, each with at least the size that its autoscaler would soon give it."""
    least: dict[Key, int] = {}
    for autoscaler in filter(None, map(live.read, live.declared("autoscaling", "HorizontalPodAutoscaler"))):
        target = autoscaler["spec"]["scaleTargetRef"]
        least[autoscaler["metadata"]["namespace"], target["kind"], target["name"]] = autoscaler["spec"]["minReplicas"]
    found = [Workload(each, live.read(each)) for each in live.objects if each.pod_template is not None]
    for workload in found:
        if 0 < (value_at(workload.live, "spec", "replicas") or 0) < (replicas := least.get(workload.key, 0)):
            metadata = {"name": workload.declared.name, "namespace": workload.namespace}
            scale = {"metadata": metadata, "spec": {"replicas": replicas}}
            live.api.request(f"{path_of(workload.declared)}/scale", "PUT", scale)
            workload.live = live.read(workload.declared)
    return [workload for workload in found if workload.live]


def key_of(pod: Json) -> Key:
    """The workload that a pod belongs to."""
    metadata = pod["metadata"]
    owner = next((each for each in metadata.get("ownerReferences", ()) if each.get("controller")), None)
    if owner is None:
        return metadata["namespace"], "Pod", metadata["name"]
    if owner["kind"] == "ReplicaSet" and "pod-template-hash" in metadata.get("labels", {}):
        return metadata["namespace"], "Deployment", owner["name"].rpartition("-")[0]
    return metadata["namespace"], owner["kind"], owner["name"]


def refusal_in(reply: Reply) -> str:
    """The server's reason for refusing a pod, without the pod's made-up name. Empty if it did not refuse."""
    if reply.status not in (400, 403, 422):
        return ""
    return tidy(re.sub(r'^(pods|Pod) "[^"]*" is (forbidden|invalid): ', "", reply.message))
