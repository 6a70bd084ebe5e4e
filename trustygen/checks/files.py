"""Checks what a machine writes: files that collide, keys in the open, and state that a reboot would lose."""

from __future__ import annotations

import base64
import posixpath
import re
from collections.abc import Iterator
from functools import lru_cache

from trustygen.checks.volatile import check_volatile_state
from trustygen.findings import Code, Finding, Origin
from trustygen.layout import MANIFESTS, MASTER_DISK_MOUNT, PKI, SCRIPTS
from trustygen.plan.model import File, Plan
from trustygen.spec.model import Cluster, UserFile

FILE_COLLISION = Code(
    "file-collision",
    cause="Two files have the same path, one's path is a folder of the other, or a file lies in a folder that "
    "trustygen manages.",
    cure="Choose another path. To change one of our files, use the spec's key for it, such as a component's config.",
)
PRIVATE_KEY = Code(
    "private-key",
    cause="A file holds a private key. It would be in dist/, in the bucket, and in metadata that anyone who may "
    "view the instance can read.",
    cure="Deliver it another way, such as a Kubernetes Secret or Secret Manager.",
)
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
_SYSTEM_FOLDERS = {
    *("/bin", "/boot", "/dev", "/home", "/lib", "/proc", "/root", "/sbin", "/srv", "/sys", "/tmp", "/usr"),
    *("/etc/cron.d", "/etc/default", "/etc/profile.d", "/etc/ssh", "/etc/ssl", "/etc/ssl/certs", "/etc/sysctl.d"),
    *("/usr/bin", "/usr/local", "/usr/local/bin", "/usr/local/sbin", "/usr/sbin", "/var/log", "/var/run"),
    *("/var/lib/kubelet", "/var/lib/docker", "/var/lib/containerd", "/opt/cni/bin"),
}

# The marker alone is not a key: a script may search for it. In a key, a line break or base64 follows it.
_PEM_KEY = re.compile(
    rb"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----[ \t]{0,80}(?:[\r\n]|\\{1,2}[nr]|[A-Za-z0-9+/]{16}|\Z)"
    rb"|PuTTY-User-Key-File-\d: "
)
_BASE64_PEM = re.compile(rb"LS0tLS1CRUdJTi[A-Za-z0-9+/]{62,114}")


def check_plan(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    collisions = list(_collisions(plan.files))
    yield from collisions
    in_plan = {file.origin for file in plan.files} - {finding.origin for finding in collisions}
    for file in cluster.files:
        if file.origin in in_plan:
            yield from _taken_on_the_machine(file)
    yield from _private_keys(cluster, plan)
    yield from check_volatile_state(cluster, plan)


@lru_cache(maxsize=256)  # pools share most of their files
def holds_private_key(content: bytes) -> bool:
    """PEM, OpenSSH, PGP or PuTTY; also inside JSON, or in base64 as in a kubeconfig or a Secret."""
    starts = (match[0][: len(match[0]) // 4 * 4] for match in _BASE64_PEM.finditer(content))
    return bool(_PEM_KEY.search(content)) or any(b"PRIVATE KEY" in base64.b64decode(start) for start in starts)


def _parents(path: str) -> Iterator[str]:
    while (path := path.rpartition("/")[0]) != "":
        yield path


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
        for parent in filter(None, map(by_path.get, _parents(file.path))):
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


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _taken_on_the_machine(file: UserFile) -> Iterator[Finding]:
    """Places that are in no plan's list of files, because the machine itself fills them."""
    if folder := next((folder for folder in _OUR_FOLDERS if _is_within(file.path, folder)), None):
        message = f"{file.path} is in {folder}, which trustygen manages: it holds {_OUR_FOLDERS[folder]}"
        yield FILE_COLLISION.error(message, file.origin, "choose a path outside it")
    elif made := next((path for path in _MADE_AT_BOOT if _is_within(file.path, path)), None):
        yield FILE_COLLISION.error(f"each machine writes {made} itself, at boot", file.origin, "choose another path")
    elif any(_is_within(path, file.path) for path in (*_OUR_FOLDERS, *_SYSTEM_FOLDERS, *_MADE_AT_BOOT)):
        message = f"{file.path} cannot be a file: it is a folder on the machine"
        yield FILE_COLLISION.error(message, file.origin, "add the file's own name to the path")
    elif posixpath.dirname(file.path) == MANIFESTS and not posixpath.basename(file.path).startswith("."):
        message = f"kubelet runs {file.path} as a static pod, which trustygen neither checks nor watches"
        yield UNCHECKED_POD.warning(message, file.origin, "list it under `pods` instead")


def _private_keys(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    for file in plan.files:
        if holds_private_key(file.content):
            message = f"{file.path} holds a private key, which would be readable in dist/, the bucket and metadata"
            hint = "deliver it another way, such as a Kubernetes Secret made with kubectl"
            origin = file.origin or _setting_with_key(cluster)
            yield PRIVATE_KEY.error(message, origin and Origin(origin.file, origin.line, origin.column), hint)


def _setting_with_key(cluster: Cluster) -> Origin | None:
    """Where a key that is in one of our own files came from."""
    sections = {("pillar",): cluster.pillar, ("grains",): cluster.grains}
    places: dict[tuple[str, ...], object] = {
        (*at, k): v for at, section in sections.items() for k, v in section.items()
    }
    for name, component in cluster.components.items():
        places |= {("components", name, "flags", key): value for key, value in component.flags.items()}
        places |= {("components", name, "config", key): value for key, value in component.config.items()}
    return next((cluster.origin(*at) for at, value in places.items() if holds_private_key(repr(value).encode())), None)
