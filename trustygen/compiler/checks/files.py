"""Checks a machine's files for colliding paths, credentials, and state that a reboot would lose."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator

from trustygen.compiler.checks.credentials import check_credentials
from trustygen.compiler.checks.user_files.check import check_user_files
from trustygen.compiler.checks.user_files.system_paths import FILE_COLLISION
from trustygen.compiler.checks.volatile import check_volatile_state
from trustygen.compiler.layout import MANIFESTS, MASTER_DISK_MOUNT, PKI, SCRIPTS
from trustygen.compiler.paths import is_within, parents
from trustygen.compiler.plan.model import File, Plan
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding, has_errors

UNCHECKED_POD = Code(
    "unchecked-pod",
    cause="An entry of `files` is in kubelet's folder of static pods. It runs, but no check or health gate covers it.",
    cure="List it under `pods`.",
)

_OUR_FOLDERS = {
    PKI: "the cluster's secrets",
    SCRIPTS: "our scripts",
    MASTER_DISK_MOUNT: "the master's disk",
    "/opt/kubernetes": "the Kubernetes binaries",
    "/var/lib/trustygen": "the releases",
    "/var/lib/kubelet/pki": "kubelet's certificates",
    "/run/trustygen": "the boot's records",
}
_MADE_AT_BOOT = (
    f"{MANIFESTS}/kube-proxy.manifest",
    "/etc/cni/net.d/10-trustygen.conflist",
    "/var/lib/kubelet/kubeconfig",
    "/var/lib/kubelet/static-kubeconfig",
    "/var/lib/kube-proxy/kubeconfig",
    *(f"/srv/kubernetes/{name}" for name in ("ca.crt", "server.cert", "server.key", "known_tokens.csv")),
)


def check_plan(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    collisions = list(_collisions(plan.files))
    yield from collisions
    unchecked = {entry.origin for entry in cluster.files} - {finding.origin for finding in collisions}
    free = []
    for file in plan.files:
        if file.origin and file.origin in unchecked:
            taken = list(_check_reserved_paths(file))
            yield from taken
            free += [] if has_errors(taken) else [file]
    yield from check_user_files(cluster, plan, free)
    yield from check_credentials(cluster, plan)
    yield from check_volatile_state(cluster, plan)


def _collisions(files: tuple[File, ...]) -> Iterator[Finding]:
    by_path: dict[str, File] = {}
    for file in files:
        first = by_path.setdefault(file.path, file)
        if first is not file:
            blamed, other = (file, first) if file.origin else (first, file)
            message = f"{file.path} is also written by {_writer(other)}"
            yield FILE_COLLISION.error(message, blamed.origin, _hint(file.path, other))
    reported = set()
    for file in by_path.values():
        for parent in filter(None, map(by_path.get, parents(file.path))):
            if parent.origin and parent.path not in reported:
                reported.add(parent.path)
                inside = file.path if file.origin else "trustygen's own files"
                message = f"{parent.path} cannot be a file: it is a folder of {inside}"
                yield FILE_COLLISION.error(message, parent.origin, "add the file's own name to the path")
            elif not parent.origin:
                message = f"{file.path} cannot be written: {parent.path} is one of trustygen's own files"
                yield FILE_COLLISION.error(message, file.origin, "choose another path")


def _writer(file: File) -> str:
    return f"the entry at {file.origin}" if file.origin else "trustygen itself"


def _hint(path: str, other: File) -> str:
    if not other.origin and posixpath.basename(path) == "daemon.json":
        return "put these settings under components.docker.config"
    return "choose another path" + (", or give the two different roles or pools" if other.origin else "")


def _check_reserved_paths(file: File) -> Iterator[Finding]:
    """Check a user's file against the paths that the machine itself writes at boot."""
    if folder := next((folder for folder in _OUR_FOLDERS if is_within(file.path, folder)), None):
        message = f"{file.path} is in {folder}, which trustygen manages: it holds {_OUR_FOLDERS[folder]}"
        yield FILE_COLLISION.error(message, file.origin, "choose a path outside it")
    elif made := next((path for path in _MADE_AT_BOOT if is_within(file.path, path)), None):
        yield FILE_COLLISION.error(f"each machine writes {made} itself, at boot", file.origin, "choose another path")
    elif any(is_within(path, file.path) for path in (*_OUR_FOLDERS, *_MADE_AT_BOOT)):
        message = f"{file.path} cannot be a file: it is a folder on the machine"
        yield FILE_COLLISION.error(message, file.origin, "add the file's own name to the path")
    elif posixpath.dirname(file.path) == MANIFESTS and not posixpath.basename(file.path).startswith("."):
        message = f"kubelet runs {file.path} as a static pod, which trustygen neither checks nor watches"
        yield UNCHECKED_POD.warning(message, file.origin, "list it under `pods` instead")
