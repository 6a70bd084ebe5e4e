"""Finds state that would be lost: under a folder that a reboot clears, or an audit log that the host does not keep."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from typing import Any

from trustygen.compiler.layout import is_within
from trustygen.compiler.nested import value_at
from trustygen.compiler.plan.audit import AUDIT_LIMITS, MOUNTED_LOGS, audit_log, audit_rotation
from trustygen.compiler.plan.defaults import with_user_flags
from trustygen.compiler.plan.model import Plan
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding, Origin

VOLATILE_STATE = Code(
    "volatile-state",
    cause="A file, or a folder of state such as certificates or data, is under /run, /var/run, /tmp or /dev/shm. "
    "Every reboot clears those.",
    cure="Put it under /var/lib or /etc.",
)
AUDIT_LOG_NOT_KEPT = Code(
    "audit-log-not-kept",
    cause="--audit-log-path is in no writable folder of the host. In the container it is lost at every restart, and "
    "in a read-only folder the API server cannot write it.",
    cure=f"Put it in a folder of its own, such as {MOUNTED_LOGS}.",
)
UNBOUNDED_AUDIT_LOG = Code(
    "unbounded-audit-log",
    cause="Neither audit-log-maxbackup nor audit-log-maxage is above 0, so the API server keeps every old audit log "
    "until the disk is full.",
    cure="Set one of them, or leave both out to keep 10 old files of 100 MB. Waive the finding if a job removes them.",
)

_VOLATILE = ("/run/", "/var/run/", "/var/lock/", "/tmp/", "/dev/shm/")

# Only what must outlast a reboot. Sockets, locks, PID files, resolv.conf and runtime state belong under /run.
_STATE_FLAGS = {
    "kubelet": ("cert-dir", "root-dir", "kubeconfig", "dynamic-config-dir", "pod-manifest-path"),
    "docker": ("data-root", "graph"),
    "containerd": ("root",),
    "etcd": ("data-dir", "wal-dir"),
}
_CREDENTIAL_FLAG_ENDS = ("cert-dir", "cert-file", "key-file", "ca-file", "certfile", "keyfile", "cafile", "auth-file")
_STATE_SETTINGS = {
    "kubelet": (
        ("staticPodPath",),
        ("tlsCertFile",),
        ("tlsPrivateKeyFile",),
        ("authentication", "x509", "clientCAFile"),
    ),
    "docker": (("data-root",), ("graph",)),
}


def check_plan(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    yield from _check_audit_log(cluster, plan)
    for file in cluster.files:
        yield from _check_volatile("the file", file.path, file.origin)
    for name, component in cluster.components.items():
        # The plan has our defaults too; the flags of pods are known only from the spec.
        settings = plan.daemons.get(name, component)
        for flag, values in settings.flags.items():
            if values and (flag in _STATE_FLAGS.get(name, ()) or flag.endswith(_CREDENTIAL_FLAG_ENDS)):
                yield from _check_volatile(
                    f"{name}'s --{flag}", values[-1], cluster.origin("components", name, "flags", flag)
                )
        for keys in _STATE_SETTINGS.get(name, ()):
            if isinstance(value := value_at(settings.config, *keys), str):
                origin = cluster.origin("components", name, "config", *keys)
                yield from _check_volatile(f"{name}'s {'.'.join(keys)}", value, origin)


def _check_volatile(subject: str, path: str, origin: Origin | None) -> Iterator[Finding]:
    clean = posixpath.normpath(path).replace("//", "/") + "/"
    for folder in _VOLATILE:
        if clean.startswith(folder):
            message = f"{subject} {path} is under {folder.rstrip('/')}, which every reboot clears"
            yield VOLATILE_STATE.warning(message, origin, "put it under /var/lib or /etc")


def _check_audit_log(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    path = audit_log(cluster)
    pod = next((pod for pod in plan.pods if pod.component == "kube-apiserver"), None)
    if path is None or pod is None:
        return
    flags = with_user_flags(audit_rotation(cluster), cluster.components["kube-apiserver"].flags)
    origin = cluster.origin("components", "kube-apiserver", "flags", "audit-log-path")
    hint = f"use {MOUNTED_LOGS}/audit.log"
    mounts = _host_mounts(pod.document.data)
    holder = max((m for m in mounts if is_within(posixpath.normpath(path), m)), key=len, default=None)
    if holder is None:
        message = f"{path} is inside kube-apiserver's container, so every restart loses it"
        yield AUDIT_LOG_NOT_KEPT.warning(message, origin, hint)
    elif not mounts[holder]:
        message = f"kube-apiserver cannot write {path}: it mounts {holder} read-only"
        yield AUDIT_LOG_NOT_KEPT.error(message, origin, hint)
    if not any((flags.get(flag) or ("0",))[-1].strip("0") for flag in AUDIT_LIMITS):
        message = "without audit-log-maxbackup or audit-log-maxage, old audit logs are kept until the disk is full"
        yield UNBOUNDED_AUDIT_LOG.warning(message, origin, "set audit-log-maxbackup: 10")


def _host_mounts(pod: Any) -> dict[str, bool]:
    """Where the container has a path of the host, and whether it may write there."""
    try:
        of_host = {volume["name"] for volume in pod["spec"]["volumes"] if "hostPath" in volume}
        mounts = [mount for mount in pod["spec"]["containers"][0]["volumeMounts"] if mount["name"] in of_host]
        return {str(mount["mountPath"]).rstrip("/"): not mount.get("readOnly") for mount in mounts}
    except (TypeError, LookupError):
        return {}
