"""Gathers what is needed to diagnose machines. A source that fails is noted, and the others still count."""

from __future__ import annotations

import base64
import io
import json
import re
import tarfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trustygen.agent.base.keyring import USER_PREFIX
from trustygen.agent.base.redact import redact
from trustygen.atomic import new_file
from trustygen.cluster.gce.compute import Compute, metadata_of
from trustygen.cluster.kube.client import KubeClient
from trustygen.cluster.secrets.value import parse_value
from trustygen.cluster.status.display import overview, timeline
from trustygen.cluster.status.machine import look_at, wanted_release
from trustygen.cluster.status.target import Target
from trustygen.cluster.status.wait import look_at_all
from trustygen.compiler.layout import KUBE_ENV_KEY, SECRETS_KEY
from trustygen.errors import TrustygenError
from trustygen.findings import Code, Finding
from trustygen.progress import Progress
from trustygen.redaction import MASK, find_credentials
from trustygen.version import __version__

EVIDENCE_MISSING = Code(
    "evidence-missing",
    cause="One source of `trustygen logs` could not be read. The archive holds the others.",
    cure="On the machine itself, /opt/trustygen/collect.sh gathers its logs without the API server.",
)

ARCHIVE_FORMAT = 1
_LARGEST_FILE, _MOST_FILES = 1 << 20, 1000
_LOG_LINES = 2000
_MOST_MACHINES = 10
_LISTED_LOG = re.compile(r'href="([\w.-]+)\.log"')
_OUR_JOB = re.compile(r"kube[\w-]*|docker|containerd|cloud-init[\w-]*")
# Masking shorter text would garble a log, and so give the text away.
_SHORTEST_WHOLE, _SHORTEST_PART = 4, 8
# The value in `name=value`, `name: value` or `"name": "value"`.
_VALUE = re.compile(r"""[=:][ \t]*(?:"((?:[^"\\\n]|\\.)+)"|'([^'\n]+)'|([^\s"'{\[,]+))""")


class SecretMask:
    """Masks a secret whole, by line and by value, also in base64 or as JSON text. Other encodings escape it."""

    def __init__(self, secrets: Iterable[bytes] = ()) -> None:
        parts = {part for secret in secrets for part in _parts(secret)}
        # A report has been through `redact` already.
        forms = {form for part in parts for form in (part, json.dumps(part)[1:-1], redact(part))}
        self._forms = sorted((form for form in forms if form.strip("?")), key=len, reverse=True)

    def apply(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, MASK)
        return text


def _parts(secret: bytes) -> Iterator[str]:
    text = secret.decode("utf-8-sig", errors="replace").strip()
    if len(text) >= _SHORTEST_WHOLE:
        yield from (text, *(base64.b64encode(form).decode() for form in (secret, secret.strip())))
    credentials = (text[found.start : found.end] for found in find_credentials(text))
    yield from (credential for credential in credentials if len(credential) >= _SHORTEST_WHOLE)
    values = (match[match.lastindex or 0] for match in _VALUE.finditer(text))
    lines = (line.strip() for line in (*text.splitlines(), *base64.encodebytes(secret).decode().split()))
    # A PEM's first and last lines are no secret, and `redact` finds other keys by them.
    yield from (part for part in (*lines, *values) if len(part) >= _SHORTEST_PART and not part.startswith("-----"))


@dataclass
class Evidence:
    mask: SecretMask = field(default_factory=SecretMask)
    files: dict[str, str] = field(default_factory=dict)
    warnings: list[Finding] = field(default_factory=list)

    def add(self, name: str, text: str) -> None:
        parts = (re.sub(r"[^\w.-]", "_", part) for part in name.split("/") if part.strip("."))
        self.files["/".join(parts)] = self._redact(text[-2 * _LARGEST_FILE :])[-_LARGEST_FILE:]

    def add_json(self, name: str, value: Any) -> None:
        self.files[name] = json.dumps(_redacted(value, self._redact), indent=2) + "\n"

    @contextmanager
    def source(self, what: str) -> Iterator[None]:
        try:
            yield
        except (TrustygenError, tarfile.TarError, EOFError) as error:
            self.warnings.append(EVIDENCE_MISSING.warning(self._redact(f"{what} is left out: {error}")))

    def _redact(self, text: str) -> str:
        return redact(self.mask.apply(text))

    def write(self, path: Path) -> None:
        index = {"format": ARCHIVE_FORMAT, "trustygen": __version__, "missing": [w.message for w in self.warnings]}
        files = {"index.json": json.dumps(index, indent=2) + "\n", **self.files}
        with new_file(path, 0o600) as stream, tarfile.open(fileobj=stream, mode="w:gz") as archive:
            for name, text in files.items():
                content = text.encode()
                member = tarfile.TarInfo(f"trustygen-logs/{name}")
                member.size, member.mtime = len(content), int(time.time())
                archive.addfile(member, io.BytesIO(content))


def choose_machines(target: Target, named: tuple[str, ...], progress: Progress) -> list[str]:
    """The named machines; or else the master and as many others as fit, the least ready first."""
    names = target.machines(named).names
    if named or len(names) <= _MOST_MACHINES:
        return names
    progress.note(f"taking {_MOST_MACHINES} of {len(names)} machines; name others with --instance")
    master, *others = names
    statuses = look_at_all(target.compute, others, {})
    others.sort(key=lambda name: ("failed", "pending", "ready").index(statuses[name].outcome))
    return [master, *others][:_MOST_MACHINES]


def collect(
    target: Target, names: list[str], kubeconfig: Path | None, server: str | None, progress: Progress
) -> Evidence:
    jobs = [job.name for job in target.cluster.jobs]
    evidence = Evidence(SecretMask(_known_secrets(target, names)))
    for name in names:
        with progress.task(f"collecting from {name}"):
            _from_compute(evidence, target.compute, name, jobs)
            if collector := target.collector(name):
                _from_machine(evidence, name, collector)
    with evidence.source("what the API server knows"), target.kube(kubeconfig, server) as kube:
        evidence.add_json("api-version.json", kube.get("/version"))
        for name in names:
            with progress.task(f"asking the API about {name}"):
                from_api(evidence, kube, name, jobs)
    return evidence


def _known_secrets(target: Target, names: list[str]) -> set[bytes]:
    """The user's secrets, from the folder and from the machines' metadata, as far as either can be read."""
    found = set()
    # Not through open_secrets: a damaged folder must not stop `logs`, nor leave its secrets unmasked.
    for path in target.secrets_folder.glob(f"{USER_PREFIX}*"):
        with suppress(OSError):
            found.add(path.read_bytes())
    for name in names:
        with suppress(TrustygenError):
            files = parse_value(metadata_of(target.compute.find_instance(name) or {}).get(SECRETS_KEY, "")) or {}
            found |= {content for entry, content in files.items() if entry.startswith(USER_PREFIX)}
    return found


def _from_compute(evidence: Evidence, compute: Compute, name: str, user_jobs: Collection[str] = ()) -> None:
    with evidence.source(f"the report of {name}"):
        status = look_at(compute, name, wanted_release(compute, name))
        evidence.add_json(f"{name}/report.json", status.as_json())
        lines = [*overview([status], user_jobs), status.message, ""]
        lines += timeline(status.report) if status.report else ()
        evidence.add(f"{name}/status.txt", "\n".join(lines) + "\n")
    with evidence.source(f"the serial console of {name}"):
        evidence.add(f"{name}/serial-console.log", compute.serial_port(name)[0])
    with evidence.source(f"the description of {name}"):
        instance = compute.instance(name)
        metadata = metadata_of(instance)
        sizes = {key: f"{len(value)} characters" for key, value in metadata.items()}
        evidence.add_json(f"{name}/instance.json", {**instance, "metadata": sizes})
        # Somebody else's kube-env holds keys, and anything else may.
        if "TRUSTYGEN_FORMAT" in metadata.get(KUBE_ENV_KEY, ""):
            evidence.add(f"{name}/kube-env.yaml", metadata[KUBE_ENV_KEY])


def from_api(evidence: Evidence, kube: KubeClient, name: str, user_jobs: Collection[str] = ()) -> None:
    with evidence.source(f"what the API knows of {name}"):
        evidence.add_json(f"{name}/api/node.json", kube.get(f"/api/v1/nodes/{name}"))
        events = kube.items("/api/v1/events", fieldSelector=f"involvedObject.name={name}")
        evidence.add_json(f"{name}/api/events.json", list(events))
        pods = list(kube.items("/api/v1/pods", fieldSelector=f"spec.nodeName={name}"))
        # Only the states: a pod's spec and annotations may hold its owner's secrets.
        states = {f"{pod['metadata']['namespace']}/{pod['metadata']['name']}": pod.get("status") for pod in pods}
        evidence.add_json(f"{name}/api/pods.json", states)
        # This goes through kubelet. If it fails, so would each pod's log.
        folder = f"/api/v1/nodes/{name}/proxy/logs/"
        for job in _LISTED_LOG.findall(kube.text(folder)):
            if job in user_jobs or _OUR_JOB.fullmatch(job):
                evidence.add(f"{name}/api/var/log/{job}.log", kube.text(f"{folder}{job}.log"))
        for pod in pods:
            if pod["metadata"]["namespace"] == "kube-system":
                _pod_logs(evidence, kube, name, pod)


def _pod_logs(evidence: Evidence, kube: KubeClient, machine: str, pod: dict[str, Any]) -> None:
    name = pod["metadata"]["name"]
    for container in pod.get("status", {}).get("containerStatuses", ()):
        runs = {"": "false"} | ({".previous": "true"} if container.get("lastState") else {})
        for suffix, previous in runs.items():
            with evidence.source(f"a log of {name}"):
                path = f"/api/v1/namespaces/kube-system/pods/{name}/log"
                text = kube.text(path, container=container["name"], tailLines=_LOG_LINES, previous=previous)
                evidence.add(f"{machine}/api/pods/{name}/{container['name']}{suffix}.log", text)


def _from_machine(evidence: Evidence, name: str, collect: Callable[[], bytes]) -> None:
    """Add the machine's own files. `collect` returns the output of collect.sh."""
    with evidence.source(f"the files of {name}"), tarfile.open(fileobj=io.BytesIO(collect())) as archive:
        for member in archive.getmembers()[:_MOST_FILES]:
            if member.isfile() and (stream := archive.extractfile(member)):
                evidence.add(f"{name}/machine/{member.name}", stream.read(_LARGEST_FILE).decode(errors="replace"))


def _redacted(value: Any, clean: Callable[[str], str]) -> Any:
    """Redact each string of a JSON value separately, so that the JSON stays valid."""
    if isinstance(value, dict):
        return {key: _redacted(item, clean) for key, item in value.items() if key != "managedFields"}
    if isinstance(value, (list, tuple)):
        return [_redacted(item, clean) for item in value]
    return clean(value) if isinstance(value, str) else value
