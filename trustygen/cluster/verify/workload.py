"""The pods and Services that `verify` makes: their creation, their timing and their removal."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone

from trustygen.cluster.kube.client import Json, KubeClient, KubeError
from trustygen.cluster.verify.inventory import unready_reason
from trustygen.cluster.verify.verification import Startup
from trustygen.waiting import polls, retry

RUN_LABEL, NAME_LABEL = "trustygen.io/verify", "trustygen.io/verify-name"
PORT = 8080
_POLL_SECONDS = 0.15
# Pods end by themselves after this long, and a later run removes what a killed one left.
_LIFETIME = timedelta(hours=1)
_FATAL_REASONS = {"ErrImageNeverPull", "ImagePullBackOff", "InvalidImageName", "RunContainerError"}


@dataclass
class TrackedPod:
    name: str
    node: str
    created: float
    latest: Json
    reached: dict[str, float] = field(default_factory=dict)
    vanished: bool = False

    @property
    def phase(self) -> str:
        return str(self.latest.get("status", {}).get("phase", "Pending"))

    @property
    def address(self) -> str | None:
        return self.latest.get("status", {}).get("podIP") or None

    @property
    def is_serving(self) -> bool:
        return self.phase == "Running" and self.address is not None and not self.vanished

    @property
    def is_over(self) -> bool:
        return (
            self.vanished or self.phase in ("Failed", "Succeeded") or unready_reason(self.latest)[0] in _FATAL_REASONS
        )

    def observe(self, pod: Json) -> None:
        """Time the pod by this computer's clock: the API's timestamps are whole seconds from several clocks."""
        self.latest = pod
        marks = {
            "scheduled": pod["spec"].get("nodeName"),
            "accepted": pod.get("status", {}).get("startTime"),
            "running": self.phase in ("Running", "Succeeded"),
        }
        now = time.monotonic()
        self.reached = {mark: now for mark, is_reached in marks.items() if is_reached} | self.reached

    def startup(self) -> Startup | None:
        if len(self.reached) < 3:
            return None
        scheduled, accepted, running = (self.reached[mark] for mark in ("scheduled", "accepted", "running"))
        spans = (scheduled - self.created, accepted - scheduled, running - accepted, running - self.created)
        return Startup(self.name, self.node, *(round(span, 2) for span in spans))


class Workload:
    def __init__(self, kube: KubeClient, namespace: str, image: str, deadline: float) -> None:
        self.namespace = namespace
        self.pods: dict[str, TrackedPod] = {}
        self._kube, self._image, self._deadline = kube, image, deadline
        self._base = f"/api/v1/namespaces/{namespace}"
        self._run = secrets.token_hex(3)
        self._polled = 0.0

    def start_pod(self, role: str, node: str, script: str, environment: Mapping[str, str]) -> TrackedPod:
        metadata = self._metadata(role)
        on_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        container = {
            "name": "test",
            "image": self._image,
            "imagePullPolicy": "IfNotPresent",
            # Kubernetes expands $(NAME) and $$ in a command.
            "command": ["sh", "-c", script.replace("$", "$$")],
            "env": [{"name": name, "value": value} for name, value in environment.items()],
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
        spec = {
            # Not nodeName: the scheduler is under test too.
            "affinity": {
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_node]}}
            },
            "tolerations": [{"operator": "Exists"}],
            "restartPolicy": "Never",
            "activeDeadlineSeconds": int(_LIFETIME.total_seconds()),
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {"runAsUser": 65534, "runAsNonRoot": True},
            "containers": [container],
        }
        created, pod = self._post_pod({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        tracked = self.pods[metadata["name"]] = TrackedPod(metadata["name"], node, created, pod)
        if time.monotonic() - self._polled > _POLL_SECONDS:
            self._poll()
        return tracked

    def expose(self, pod: TrackedPod) -> str:
        """A Service of the pod's name, for it alone. Returns its address."""
        spec = {"selector": {NAME_LABEL: pod.name}, "ports": [{"port": 80, "targetPort": PORT}]}
        metadata = {"name": pod.name, "labels": {RUN_LABEL: self._run}}
        body = {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}
        return str(self._kube.post(f"{self._base}/services", body)["spec"]["clusterIP"])

    def wait(
        self, pods: Sequence[TrackedPod], is_done: Callable[[TrackedPod], bool], then: Callable[[TrackedPod], None]
    ) -> None:
        """Call `then` for each pod as soon as it is done, or when time is up."""
        waiting = list(pods)
        for _ in polls(self._deadline - time.monotonic(), _POLL_SECONDS):
            self._poll()
            for pod in list(filter(is_done, waiting)):
                waiting.remove(pod)
                then(pod)
            if not waiting:
                return
        for pod in waiting:
            then(pod)

    def log(self, pod: TrackedPod) -> str:
        return self._kube.text(f"{self._base}/pods/{pod.name}/log")

    def why_not_running(self, pod: TrackedPod) -> str:
        if pod.vanished:
            return "something deleted it"
        reason, message = unready_reason(pod.latest)
        if not message:
            selector = f"involvedObject.name={pod.name},type=Warning"
            message = next(
                (e.get("message", "") for e in self._kube.items(f"{self._base}/events", fieldSelector=selector)), ""
            )
        if not message and pod.phase == "Failed":
            message = self.log(pod)[-300:]
        if not message and not pod.reached:
            message = "the scheduler has not looked at it"
        return f"{reason}: {message}" if message else reason

    def remove(self) -> None:
        """Delete the test's objects by label, which also finds one whose creation got no answer."""
        long_ago = (datetime.now(timezone.utc) - 2 * _LIFETIME).strftime("%Y-%m-%dT%H:%M:%SZ")
        for kind in ("services", "pods"):
            for item in list(self._kube.items(f"{self._base}/{kind}", labelSelector=RUN_LABEL)):
                meta = item["metadata"]
                if meta["labels"][RUN_LABEL] == self._run or meta["creationTimestamp"] < long_ago:
                    self._kube.delete(f"{self._base}/{kind}/{meta['name']}", gracePeriodSeconds=0)

    @property
    def selector(self) -> str:
        return f"{RUN_LABEL}={self._run}"

    def _metadata(self, role: str) -> Json:
        name = f"verify-{self._run}-{role}"
        return {"name": name, "labels": {RUN_LABEL: self._run, NAME_LABEL: name}}

    def _post_pod(self, body: Json) -> tuple[float, Json]:
        """Create the pod, and return it with the time of the request. A new cluster gets its service accounts late."""
        return retry(
            lambda: (time.monotonic(), self._kube.post(f"{self._base}/pods", body)),
            KubeError,
            lambda error: "service account" in error.detail,
            timeout=self._deadline - time.monotonic(),
            longest_pause=0.5,
        )

    def _poll(self) -> None:
        found = {
            pod["metadata"]["name"]: pod for pod in self._kube.items(f"{self._base}/pods", labelSelector=self.selector)
        }
        for name, tracked in self.pods.items():
            tracked.vanished = name not in found
            tracked.observe(found.get(name, tracked.latest))
        self._polled = time.monotonic()
