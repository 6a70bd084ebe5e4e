"""Applies manifests with kubectl, which has the YAML reader that the standard library lacks."""

import json

from ..base.machine import Machine
from ..base.system import Result, run

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FIELD_MANAGER = "trustygen"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_FIRST_MINOR_WITH_SERVER_SIDE = 16
_FIRST_MINOR_WITH_SOUND_SERVER_SIDE = 20  # before, it refuses a container's port that names no protocol
_FIRST_MINOR_HIDING_MANAGERS = 21
_SECONDS = 600


class Kubectl:
    def __init__(self, machine: Machine) -> None:
        self._minor = machine.minor
        if machine.is_legacy:
            self._command = ["kubectl", "--server", machine["LOCAL_API"]]
        else:
            kubeconfig = machine.path("/etc/kubernetes/admin.kubeconfig")
            self._command = ["kubectl", "--kubeconfig", kubeconfig, "--request-timeout", "30s"]

    def apply(self, manifest: bytes, validate: bool) -> Result:
        """Server-side, so that a large object need not fit into an annotation of its own."""
        options = ["--validate=" + str(validate).lower()] + (["--output=json"] if self._is_modern else [])
        if self._is_modern:
            server_side = ["apply", "--server-side", "--force-conflicts", "--field-manager", FIELD_MANAGER]
            result = self._run(server_side + options, manifest)
            if result.ok or self._minor >= _FIRST_MINOR_WITH_SOUND_SERVER_SIDE:
                return result
        result = self._run(["apply"] + options, manifest)
        if not result.ok and self._minor <= 1:  # its apply does not create
            return self._run(["create", "--validate=false"], manifest)
        return result

    def applied_objects(self, manifest: bytes, result: Result) -> "list[Any]":
        """The live objects that we have applied of this manifest, given how its `apply` ended."""
        if result.ok and self._is_modern:
            return _objects_in(result.output)
        options = ["--ignore-not-found"] if self._is_modern else []
        if self._minor >= _FIRST_MINOR_HIDING_MANAGERS:
            options.append("--show-managed-fields")
        return list(filter(_is_ours, _objects_in(self._run(["get", "--output=json"] + options, manifest).output)))

    @property
    def _is_modern(self) -> bool:
        return self._minor >= _FIRST_MINOR_WITH_SERVER_SIDE

    def _run(self, arguments: "list[str]", manifest: bytes) -> Result:
        return run(self._command + arguments + ["--filename", "-"], _SECONDS, stdin=manifest)


def _objects_in(output: str) -> "list[Any]":
    """kubectl prints one object, a List, or several objects in a row."""
    objects = []  # type: list[Any]
    rest = output.strip()
    while rest.startswith("{"):
        document, end = json.JSONDecoder().raw_decode(rest)
        objects += (document.get("items") or []) if document["kind"] == "List" else [document]
        rest = rest[end:].lstrip()
    return objects


def _is_ours(live: "Any") -> bool:
    metadata = live["metadata"]
    managers = [entry.get("manager") for entry in metadata.get("managedFields") or []]
    return FIELD_MANAGER in managers or _LAST_APPLIED in (metadata.get("annotations") or {})
