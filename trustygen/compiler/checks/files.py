"""Checks where a machine's files go: paths that collide, that the system needs, or whose reader rejects the file."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from trustygen.compiler.checks.credentials import check_credentials
from trustygen.compiler.checks.services import check_service_file
from trustygen.compiler.layout import MANIFESTS, MASTER_DISK_MOUNT, PKI, RUN, SCRIPTS, STATE, is_within, parents
from trustygen.compiler.plan.model import File, Plan
from trustygen.compiler.spec.model import Cluster
from trustygen.data_folders import schema_table
from trustygen.findings import Code, Finding, has_errors

UNCHECKED_POD = Code(
    "unchecked-pod",
    cause="An entry of `files` is in kubelet's folder of static pods. It runs, but no check or health gate covers it.",
    cure="List it under `pods`.",
)
FILE_COLLISION = Code(
    "file-collision",
    cause="Two files have the same path, a path is a folder or lies below a file, or a file lies in a folder that "
    "trustygen or the kernel manages.",
    cure="Choose another path. To change one of our files, use the spec's key for it, such as a component's config.",
)
SYSTEM_FILE = Code(
    "system-file",
    cause="An entry of `files` replaces or shadows a program, library or setting without which a machine can neither "
    "boot nor report why.",
    cure="Give the file another name, or make the change in your own image.",
)
NOT_IN_FORCE = Code(
    "not-in-force",
    cause="An entry of `files` holds sysctls, kernel modules or a CA certificate. The system reads the first two "
    "before the file is written, and nothing adds the last to its trust store.",
    cure="Use host.sysctls, host.modules or host.ca_certificates, which are in force before the runtime starts.",
)
NOT_JSON = Code(
    "not-json",
    cause="A file starts with `{`, so Kubernetes reads it as JSON and not as YAML, but it is not JSON.",
    cure="Write it in YAML's block style, or put a comment on its first line, or make it strict JSON.",
)

_OUR_FOLDERS = {
    PKI: "the cluster's secrets",
    SCRIPTS: "our scripts",
    MASTER_DISK_MOUNT: "the master's disk",
    "/opt/kubernetes": "the Kubernetes binaries",
    STATE: "the releases",
    "/var/lib/kubelet/pki": "kubelet's certificates",
    RUN: "the boot's records",
}
_MADE_AT_BOOT = (
    f"{MANIFESTS}/kube-proxy.manifest",
    "/etc/cni/net.d/10-trustygen.conflist",
    "/var/lib/kubelet/kubeconfig",
    "/var/lib/kubelet/static-kubeconfig",
    "/var/lib/kube-proxy/kubeconfig",
    *(f"/srv/kubernetes/{name}" for name in ("ca.crt", "server.cert", "server.key", "known_tokens.csv")),
)

_LARGEST_CONFIGURATION = 1 << 18  # a larger file is not searched for the paths of others

_KERNEL_FOLDERS = {
    "/proc/sys": "set it under host.sysctls",
    "/proc": "write it from a task under `jobs`",
    "/sys": "write it from a task under `jobs`",
    "/dev": "choose a path under /etc or /var/lib",
}
# Folders that the surveyed system lacks: Trusty's, those of common packages, and those that the components make.
_OTHER_FOLDERS = (
    *("/etc/init", "/etc/cron.hourly", "/etc/cron.weekly", "/etc/cron.monthly", "/etc/sudoers.d", "/etc/rsyslog.d"),
    *("/etc/netplan", "/etc/apparmor.d", "/etc/ssh/sshd_config.d", "/root/.ssh", "/etc/docker/certs.d"),
    *("/etc/containerd/certs.d", "/var/lib/kubelet", "/var/lib/docker", "/var/lib/containerd", "/opt/cni/bin"),
    *("/var/log/pods", "/var/log/containers", "/run/lock", "/run/systemd/system", "/snap"),
)
_PROGRAM_FOLDERS = ("/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/local/sbin")
_BOOT_PROGRAMS = re.compile(
    r"(ba|da)?sh|env|curl|python[\d.]*|init|initctl|systemctl|systemd-run|cloud-init|[gm]?awk|sed|grep|tar|gzip|bzip2"
    r"|cat|cp|mv|rm|ln|mkdir|chmod|date|sleep|sync|tr|cut|head|tail|sort|wc|find|xargs|stat|flock|timeout|base64"
    r"|sha(256|512)sum|readlink|dirname|basename|mktemp|touch|mount|ip|hostname|logger"
)
_BOOT_FILES = {
    r"/etc/(passwd|group)": "the system's accounts",
    r"/etc/ld\.so\.(preload|cache)": "how every program is loaded",
    r"/usr/lib64/ld-.*|/usr/lib/x86_64-linux-gnu/(ld-.*|lib(c|m|z|curl|ssl|crypto)[.-].*)": "a library of the system",
    r"/usr/lib/python[23]\.\d+/.*": "Python's standard library",
    r"/usr/lib/systemd/systemd": "the init system",
    r"/etc/cloud/cloud\.cfg|/etc/cloud/cloud-init\.disabled": "how cloud-init runs",
    r"/var/lib/cloud/(instances?|data|sem)(/.*)?": "cloud-init's state",
    r"/root/\.curlrc": "every request of curl, reports included",
}

_READ_AT_BOOT = {
    r"/etc/sysctl\.conf|(/etc|/lib|/usr/lib|/usr/local/lib)/sysctl\.d/[^/]+": "host.sysctls",
    r"/etc/modules|(/etc|/lib|/usr/lib|/usr/local/lib)/modules-load\.d/[^/]+": "host.modules",
}
_TRUST_STORE = r"(/usr(/local)?/share/ca-certificates|/etc/ssl/certs|/etc/pki/ca-trust)/.+"

NOT_JSON_HINT = "write it in YAML's block style, or start it with a comment line, or make it strict JSON"

_ONLY_JSON = re.compile(
    r"/etc/cni/net\.d/[^/]+\.(conf|conflist|json)|/var/lib/kubelet/(config|seccomp/.+)\.json|.*/\.docker/config\.json"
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
    yield from _check_user_files(cluster, plan, free)
    yield from check_credentials(cluster, plan)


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


def _check_user_files(cluster: Cluster, plan: Plan, entries: Iterable[File]) -> Iterator[Finding]:
    small = {file.path: file for file in plan.files if len(file.content) <= _LARGEST_CONFIGURATION}
    for file in entries:
        if refusals := list(_check_system_path(file)):
            yield from refusals
            continue
        path = file.path.encode()
        naming = [other for other in small.values() if other is not file and path in other.content]
        yield from _check_json(file, bool(naming))
        readers = [other for other in naming if other.origin or not other.path.startswith(SCRIPTS)]
        yield from _check_host_setting(file, bool(readers))
        yield from check_service_file(file, small, cluster.os.init)


class _System(NamedTuple):
    links: dict[str, str]
    folders: frozenset[str]
    files: frozenset[str]


@cache
def _system() -> _System:
    table = schema_table("system-paths.json")
    folders, files = (
        {posixpath.join(parent, name) for parent, names in table[kind].items() for name in names.split()}
        for kind in ("folders", "files")
    )
    folders.update(folder for path in _OTHER_FOLDERS for folder in (path, *parents(path)))
    return _System(table["links"], frozenset(folders), frozenset(files))


def _check_system_path(file: File) -> Iterator[Finding]:
    system, path = _system(), file.path
    for link, target in system.links.items():
        if is_within(path, link):
            path = target + path.removeprefix(link)
    folder, name = posixpath.split(path)
    if kernel := next((top for top in _KERNEL_FOLDERS if is_within(path, top)), None):
        message = f"{file.path} cannot be delivered: the kernel makes what is in {kernel}, anew at each boot"
        yield FILE_COLLISION.error(message, file.origin, _KERNEL_FOLDERS[kernel])
    elif path in system.folders or re.fullmatch(r"/etc/systemd/system/[^/]+\.(d|wants|requires)", path):
        message = f"{file.path} cannot be a file: it is a folder on the machine"
        yield FILE_COLLISION.error(message, file.origin, "add the file's own name to the path")
    elif parent := next((parent for parent in parents(path) if parent in system.files), None):
        message = f"{file.path} cannot be written: {parent} is a file on the machine"
        yield FILE_COLLISION.error(message, file.origin, "choose another path")
    elif folder in _PROGRAM_FOLDERS and _BOOT_PROGRAMS.fullmatch(name):
        message = f"{file.path} takes the place of the system's {name}, which a machine needs to boot and report"
        yield SYSTEM_FILE.error(message, file.origin, "give it another name, or a folder that is not on PATH")
    elif what := next((what for pattern, what in _BOOT_FILES.items() if re.fullmatch(pattern, path)), None):
        message = f"{file.path} changes {what}, so a machine may neither boot nor report why"
        yield SYSTEM_FILE.error(message, file.origin, "make this change in your own image")
    elif path in ("/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf", "/etc/fstab"):
        yield from _check_replacement(file)


def _check_replacement(file: File) -> Iterator[Finding]:
    """Warn if a replacement for a file such as /etc/hosts lacks an entry that the boot needs."""
    needed, what = {
        "/etc/hosts": (rb"\blocalhost\b", "localhost"),
        "/etc/resolv.conf": (rb"^nameserver\s", "a nameserver"),
        "/etc/nsswitch.conf": (rb"^hosts:.*\b(dns|resolve)\b", "dns for hosts"),
        "/etc/fstab": (rb"\s/\s", "the root file system"),
    }[posixpath.join("/etc", posixpath.basename(file.path))]
    if not re.search(rb"(?m)" + needed, re.sub(rb"#.*", b"", file.content)):
        message = f"{file.path} replaces the system's whole file, and does not name {what}"
        yield SYSTEM_FILE.warning(message, file.origin, "start from the image's own file")


def _check_host_setting(file: File, is_named: bool) -> Iterator[Finding]:
    """Warn of a sysctl, module or CA file that has no effect, unless another file names it (`is_named`)."""
    if is_named or not file.content:
        return
    for pattern, key in _READ_AT_BOOT.items():
        if re.fullmatch(pattern, file.path):
            message = f"{file.path} is written after the system has read it, so it takes effect only after a reboot"
            yield NOT_IN_FORCE.warning(message, file.origin, f"use {key} instead")
    if re.fullmatch(_TRUST_STORE, file.path) and file.path != "/etc/ssl/certs/ca-certificates.crt":
        message = f"nothing adds {file.path} to the certificates that the machine trusts"
        yield NOT_IN_FORCE.warning(message, file.origin, "list it under host.ca_certificates instead")


def json_error(text: str) -> json.JSONDecodeError | None:
    """Why a text that starts with a brace is not JSON."""
    if not re.match(r"\s*\{", text):
        return None
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return error
    except (RecursionError, ValueError):
        pass  # past Python's limits, which are not Go's
    return None


def _check_json(file: File, is_named: bool) -> Iterator[Finding]:
    """Refuse invalid JSON where JSON is expected. `is_named`: a flag, a setting or a file holds its path."""
    if not re.match(rb"\s*\{", file.content) or not (error := json_error(file.content.decode(errors="replace"))):
        return
    problem = f"{file.path}:{error.lineno}:{error.colno} is not JSON ({error.msg.lower()})"
    # A kubeconfig, of kind Config, is always read as YAML.
    is_object = b"apiVersion" in file.content and not re.search(rb"kind\W+Config\b", file.content)
    if _ONLY_JSON.fullmatch(file.path):
        yield NOT_JSON.error(problem, file.origin, "its reader takes only strict JSON")
    elif file.path.startswith(f"{MANIFESTS}/") or (is_named and is_object):
        yield NOT_JSON.error(
            f"{problem}, as Kubernetes expects of a file that starts with {{", file.origin, NOT_JSON_HINT
        )
