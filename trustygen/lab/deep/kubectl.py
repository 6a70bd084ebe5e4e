"""Applies manifests with the kubectl command that a master uses."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import NamedTuple

from trustygen.agent.addons.objects import FIELD_MANAGER
from trustygen.compiler.plan.document import Document
from trustygen.compiler.targets import Version
from trustygen.lab.deep.failure import tidy
from trustygen.lab.deep.machine import Machine
from trustygen.lab.deep.web import Client, Reply

_MANIFEST = "/tmp/add-on"
_COMMAND = ("--kubeconfig", "/etc/kubernetes/admin.kubeconfig", "--request-timeout", "120s", "apply", "--output=name")
_SERVER_SIDE = ("--server-side", "--force-conflicts", "--field-manager", FIELD_MANAGER)
_APPLIED = re.compile(r"([a-z0-9]+)[a-z0-9.-]*/(\S+)")
_NOISE = re.compile(r"Warning:|[IWE]\d{4} ")
_FILE_NAME = re.compile(
    rf'Error from server: |error (when \w+|validating) "{_MANIFEST}": |"{_MANIFEST}":? |; if you choose to ignore.*'
)
_TIMED_OUT = re.compile(
    r"(?i)\(Timeout\)|timed out|timeout exceeded|shake timeout|deadline exceeded|connection .*refused|Unable to conn"
)


class Outcome(NamedTuple):
    ok: bool
    applied: list[tuple[str, str]]  # each object's kind in lower case, and its name
    errors: str

    @property
    def timed_out(self) -> bool:
        return is_timeout(self.errors)


def is_timeout(errors: str) -> bool:
    return _TIMED_OUT.search(errors) is not None and "webhook" not in errors


def manifest_of(documents: Iterable[Document]) -> bytes:
    return "".join(f"---\n{json.dumps(each.data, default=str, ensure_ascii=False)}\n" for each in documents).encode()


def apply(master: Machine, manifest: bytes, *, validate: bool) -> Outcome:
    if not manifest:
        return Outcome(True, [], "")
    command = (*_COMMAND, f"--validate={str(validate).lower()}", "--filename", _MANIFEST)
    ok, output = master.run_tool("kubectl", (*command, *_SERVER_SIDE), {_MANIFEST: (manifest, 0o644)})
    if not ok and not master.cluster.kubernetes.has_sound_server_side_apply:
        ok, output = master.run_tool("kubectl", command)
    lines = [line for line in output.splitlines() if not _NOISE.match(line)]
    applied = [(match[1], match[2]) for line in lines if (match := _APPLIED.fullmatch(line))]
    errors = " ".join(line for line in lines if not _APPLIED.fullmatch(line))
    return Outcome(ok, applied, tidy(_FILE_NAME.sub("", errors)))


def apply_built_in(api: Client, document: Document, kubernetes: Version) -> Reply:
    """Apply one of our objects as kubectl would, without the seconds that it spends on OpenAPI."""
    version, kind, metadata = (document.data[key] for key in ("apiVersion", "kind", "metadata"))
    group = f"/apis/{version}" if "/" in version else f"/api/{version}"
    namespace = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
    collection = f"{group}{namespace}/{kind.lower()}s"
    if not kubernetes.has_sound_server_side_apply:
        reply = api.request(collection, "POST", document.data)
    else:
        reply = api.request(
            f"{collection}/{metadata['name']}?fieldManager={FIELD_MANAGER}&force=true", "PATCH", document.data
        )
    return Reply(reply.status, f"the server has no {kind} in {version}") if reply.status == 404 else reply
