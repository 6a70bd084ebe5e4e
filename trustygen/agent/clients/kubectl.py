"""kubectl, which has the YAML reader that the standard library lacks, and applies where the server cannot."""

import json

from ..base.machine import Machine
from ..base.system import Result, run

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_SECONDS = 600


class Kubectl:
    def __init__(self, machine: Machine, namespace: str = "") -> None:
        self._minor, self._command = machine.minor, ["kubectl"] + (["--namespace", namespace] if namespace else [])
        if machine.is_legacy:
            self._command += ["--server", machine["LOCAL_API"]]
        else:
            kubeconfig = machine.path("/etc/kubernetes/admin.kubeconfig")
            self._command += ["--kubeconfig", kubeconfig, "--request-timeout", "30s"]

    def to_json(self, manifest: bytes) -> Result:
        """An empty patch, which needs no server and no definitions."""
        return self._run(["patch", "--local", "--type=merge", "--patch={}", "--output=json"], manifest)

    def apply(self, manifest: bytes, validate: bool) -> Result:
        result = self._run(["apply", "--validate=" + str(validate).lower()], manifest)
        if not result.ok and self._minor <= 1:  # its apply does not create
            return self._run(["create", "--validate=false"], manifest)
        return result

    def applied_objects(self, manifest: bytes) -> "list[Any]":
        """The live objects of this manifest that `apply` has written."""
        found = objects_in(self._run(["get", "--output=json"], manifest).output)
        return [live for live in found if _LAST_APPLIED in (live["metadata"].get("annotations") or {})]

    def _run(self, arguments: "list[str]", manifest: bytes) -> Result:
        return run(self._command + arguments + ["--filename", "-"], _SECONDS, stdin=manifest)


def objects_in(output: str) -> "list[Any]":
    """kubectl prints one object, a List, or several objects in a row."""
    objects = []  # type: list[Any]
    start = output.find("{")
    while start >= 0:
        document, end = json.JSONDecoder().raw_decode(output, start)
        objects += (document.get("items") or []) if document["kind"] == "List" else [document]
        start = output.find("{", end)
    return objects
