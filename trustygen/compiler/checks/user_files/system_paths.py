"""Finds paths that cannot be written on a stock system, or that a machine needs unchanged to boot and report."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from trustygen.compiler.paths import is_within, parents
from trustygen.compiler.plan.model import File
from trustygen.data_folders import schema_table
from trustygen.findings import Code, Finding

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


def check_system_path(file: File) -> Iterator[Finding]:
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
