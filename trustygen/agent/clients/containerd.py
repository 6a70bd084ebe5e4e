"""containerd, through the Container Runtime Interface. The field numbers are those of CRI's api.proto."""

import json
import re

from ..base.system import read_text
from . import grpc
from .protobuf import Message, field, map_field
from .runtime import POD_NAME, POD_NAMESPACE, POD_UID, Container, Runtime, RuntimeBroken

_API_VERSIONS = ("runtime.v1", "runtime.v1alpha2")  # containerd 1.5 has only the second, and 2.0 only the first
_STATES = {1: "running", 2: "exited"}
_LOG_PREFIX = re.compile(r"(?m)^\S+ std(?:out|err) [FP] ")
_REMOVAL_SECONDS = 120


class Containerd(Runtime):
    def check(self, timeout: float) -> None:
        try:
            self._list({POD_NAME: "-"}, timeout)
        except grpc.Refused:
            self._check_plugins(timeout)
            raise

    def containers(self, namespace: str, pod: str) -> "list[Container]":
        return [self._container(row) for row in self._list({POD_NAME: pod, POD_NAMESPACE: namespace}, self.timeout)]

    def log(self, container: Container) -> str:
        return _LOG_PREFIX.sub("", read_text(container.log_path or self._status(container.id).text(15), 200000))

    def pid(self, container_id: str) -> int:
        reply = self._call("RuntimeService/ContainerStatus", field(1, container_id) + field(2, True), self.timeout)
        return int(json.loads(reply.map(2).get("info", "{}")).get("pid", 0))

    def stop(self, container_id: str, grace_seconds: int) -> None:
        self._call("RuntimeService/StopContainer", field(1, container_id) + field(2, grace_seconds), grace_seconds + 20)

    def remove_image(self, image: str) -> None:
        request = field(1, field(1, image))
        found = self._call("ImageService/ImageStatus", request, _REMOVAL_SECONDS).message(1)
        names = {image, found.text(1)} - {""}
        for row in self._list({}, _REMOVAL_SECONDS):
            if names & {row.message(4).text(1), row.text(5), row.text(10)}:
                self._call("RuntimeService/RemoveContainer", field(1, row.text(1)), _REMOVAL_SECONDS)
        self._call("ImageService/RemoveImage", request, _REMOVAL_SECONDS)

    def remove_dead_sandboxes(self) -> None:
        for row in self._call("RuntimeService/ListPodSandbox", b"", _REMOVAL_SECONDS).messages(1):
            if row.integer(3):  # 0 is SANDBOX_READY
                self._call("RuntimeService/RemovePodSandbox", field(1, row.text(1)), _REMOVAL_SECONDS)

    def _list(self, labels: "dict[str, str]", timeout: float) -> "list[Message]":
        return self._call("RuntimeService/ListContainers", field(1, map_field(4, labels)), timeout).messages(1)

    def _container(self, row: Message) -> Container:
        metadata, state = row.message(3), _STATES.get(row.integer(6), "unknown")
        uid = row.map(8).get(POD_UID, "")
        container = Container(row.text(1), uid, metadata.text(1), metadata.integer(2), state, row.integer(7) / 1e9)
        container.image = row.text(5)
        if state == "exited":
            status = self._status(container.id)
            container.exit_code, container.error = status.integer(7), status.text(11)
            container.log_path = status.text(15)
        return container

    def _status(self, container_id: str) -> Message:
        try:
            return self._call("RuntimeService/ContainerStatus", field(1, container_id), self.timeout).message(1)
        except grpc.Refused:
            return Message(b"")  # kubelet has just removed it

    def _call(self, method: str, request: bytes, timeout: float) -> Message:
        try:
            return grpc.call(self.socket_path, _API_VERSIONS[0] + "." + method, request, timeout)
        except grpc.Refused:
            return grpc.call(self.socket_path, _API_VERSIONS[1] + "." + method, request, timeout)

    def _check_plugins(self, timeout: float) -> None:
        """containerd keeps running when its CRI plugin fails to load, and kubelet then fails with no useful word."""
        reply = grpc.call(self.socket_path, "containerd.services.introspection.v1.Introspection/Plugins", b"", timeout)
        # From containerd 2 on, the work is split among several plugins.
        plugins = [row for row in reply.messages(1) if row.text(2) == "cri" or ".cri." in row.text(1)]
        if not plugins:
            raise RuntimeBroken("its CRI plugin is disabled")
        for plugin in plugins:
            reason = plugin.message(7).text(2)
            if reason:
                raise RuntimeBroken("its CRI plugin failed to load: " + reason)
