"""Docker, through the Engine API."""

import calendar
import json
import re
import time
from urllib.parse import quote, urlencode

from ..base.system import to_text
from .runtime import Container, Runtime
from .web import Client, Unreachable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Every kubelet names containers so. The labels have changed between versions.
_NAME = re.compile(r"/k8s_([^_.]+)[^_]*_[^_]+_[^_]+_([^_]+)_")
_RESTART_LABELS = ("annotation.io.kubernetes.container.restartCount", "io.kubernetes.container.restartCount")
_SANDBOX = "POD"
_REMOVAL_SECONDS = 120


class Docker(Runtime):
    def check(self, timeout: float) -> None:
        self._request("GET", "/containers/json?limit=1", timeout)

    def containers(self, namespace: str, pod: str) -> "list[Container]":
        found = []
        for row in self._list("name", "_{}_{}_".format(pod, namespace), self.timeout):
            match = _NAME.match((row["Names"] or [""])[0])
            details = self._inspect("containers", row["Id"]) if match and match.group(1) != _SANDBOX else None
            if match and details:
                found.append(_container(details, match.group(2), match.group(1)))
        return found

    def log(self, container: Container) -> str:
        path = "/containers/{}/logs?stdout=1&stderr=1&tail=2000".format(container.id)
        status, data = self._client.request("GET", path, timeout=self.timeout)
        parts, position = [], 0
        # Each piece follows a header: its stream, three zeros, and its length.
        while status == 200 and position < len(data):
            end = position + 8 + int.from_bytes(data[position + 4 : position + 8], "big")
            parts.append(data[position + 8 : end])
            position = end
        return to_text(b"".join(parts))

    def pid(self, container_id: str) -> int:
        details = self._inspect("containers", container_id)
        return int(details["State"]["Pid"]) if details else 0

    def stop(self, container_id: str, grace_seconds: int) -> None:
        self._request("POST", "/containers/{}/stop?t={}".format(container_id, grace_seconds), grace_seconds + 20)

    def remove_image(self, image: str) -> None:
        details = self._inspect("images", image)
        if details:
            for row in self._list("ancestor", details["Id"], _REMOVAL_SECONDS):
                self._request("DELETE", "/containers/{}?force=1".format(row["Id"]), _REMOVAL_SECONDS)
            self._request("DELETE", "/images/{}?force=1".format(details["Id"]), _REMOVAL_SECONDS)

    @property
    def _client(self) -> Client:
        return Client("http://docker", unix_socket=self.socket_path)

    def _list(self, key: str, value: str, timeout: float) -> "Any":
        query = urlencode([("all", "1"), ("filters", json.dumps({key: [value]}))])
        return self._request("GET", "/containers/json?" + query, timeout) or []

    def _inspect(self, kind: str, name: str) -> "Any":
        return self._request("GET", "/{}/{}/json".format(kind, quote(name, "/:@")), self.timeout)

    def _request(self, method: str, path: str, timeout: float) -> "Any":
        """The decoded reply; None for an empty one, or for something that does not exist."""
        status, body = self._client.request(method, path, timeout=timeout)
        if status >= 400 and status != 404:
            raise Unreachable(to_text(body).strip())
        return json.loads(to_text(body)) if status == 200 else None


def _container(details: "Any", pod_uid: str, name: str) -> Container:
    labels, state = details["Config"].get("Labels") or {}, details["State"]
    attempt = next((int(labels[label]) for label in _RESTART_LABELS if label in labels), 0)
    # One that could not be started stays `created`, with the error and an exit code.
    has_ended = state["Status"] == "exited" or state["Error"]
    status = "running" if state["Running"] else "exited" if has_ended else "unknown"
    container = Container(details["Id"], pod_uid, name, attempt, status, _unix_time(details["Created"]))
    container.image, container.exit_code, container.error = details["Image"], state["ExitCode"], state["Error"]
    return container


def _unix_time(stamp: str) -> float:
    return calendar.timegm(time.strptime(stamp[:19], "%Y-%m-%dT%H:%M:%S")) + float("0" + stamp[19:].rstrip("Z"))
