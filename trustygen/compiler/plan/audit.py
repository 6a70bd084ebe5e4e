"""Keeps the API server's audit log on the host, and within bounds."""

from __future__ import annotations

import posixpath

from trustygen.compiler import layout
from trustygen.compiler.layout import is_within
from trustygen.compiler.spec.model import Cluster

MOUNTED_LOGS = "/var/log/kubernetes"  # the built-in manifest always mounts it
AUDIT_LIMITS = ("audit-log-maxbackup", "audit-log-maxage")

# The host's folder in the place of one of these would hide the image's own files, or clash with another mount.
_NEVER_MOUNTED = ("/", "/etc", "/etc/kubernetes", "/etc/ssl", "/etc/ssl/certs", "/run", "/var", "/var/run")
_NEVER_MOUNTED_UNDER = (
    "/bin",
    "/dev",
    "/lib",
    "/lib64",
    "/proc",
    "/sbin",
    "/sys",
    "/usr",
    layout.PKI,
    layout.MANIFESTS,
)


def audit_log(cluster: Cluster) -> str | None:
    """The log's file; None if there is no log, or it goes to the container's output."""
    paths = cluster.components["kube-apiserver"].flags.get("audit-log-path", ())
    return paths[-1] if paths and is_file(paths[-1]) else None


def is_file(audit_log_path: str) -> bool:
    return audit_log_path not in ("", "-", "/dev/stdout", "/dev/stderr", "/dev/null")


def audit_rotation(cluster: Cluster) -> dict[str, str]:
    """Default flags for a log in a file. A limit of the user's stands alone: ours could delete what it keeps."""
    if audit_log(cluster) is None or cluster.kubernetes.has_saltbase:
        return {}
    has_own_limit = not cluster.components["kube-apiserver"].flags.keys().isdisjoint(AUDIT_LIMITS)
    return {"audit-log-maxsize": "100"} | ({} if has_own_limit else {"audit-log-maxbackup": "10"})


def audit_folder(cluster: Cluster) -> str | None:
    """The host's folder to mount for the log, unless it is mounted anyway or cannot be."""
    path = audit_log(cluster)
    if path is None or not path.startswith("/"):
        return None
    folder = posixpath.dirname(posixpath.normpath("/" + path.lstrip("/")))
    return None if is_within(folder, *_NEVER_MOUNTED_UNDER, MOUNTED_LOGS) or folder in _NEVER_MOUNTED else folder
