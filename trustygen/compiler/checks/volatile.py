"""Finds files and state under folders that a reboot clears."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator

from trustygen.compiler.nested import value_at
from trustygen.compiler.plan.model import Plan
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding, Origin

VOLATILE_STATE = Code(
    "volatile-state",
    cause="A file, or a folder of state such as certificates or data, is under /run, /var/run, /tmp or /dev/shm. "
    "Every reboot clears those.",
    cure="Put it under /var/lib or /etc.",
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


def check_volatile_state(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    for file in cluster.files:
        yield from _check("the file", file.path, file.origin)
    for name, component in cluster.components.items():
        # The plan has our defaults too; the flags of pods are known only from the spec.
        settings = plan.daemons.get(name, component)
        for flag, values in settings.flags.items():
            if values and (flag in _STATE_FLAGS.get(name, ()) or flag.endswith(_CREDENTIAL_FLAG_ENDS)):
                yield from _check(f"{name}'s --{flag}", values[-1], cluster.origin("components", name, "flags", flag))
        for keys in _STATE_SETTINGS.get(name, ()):
            if isinstance(value := value_at(settings.config, *keys), str):
                origin = cluster.origin("components", name, "config", *keys)
                yield from _check(f"{name}'s {'.'.join(keys)}", value, origin)


def _check(subject: str, path: str, origin: Origin | None) -> Iterator[Finding]:
    clean = posixpath.normpath(path).replace("//", "/") + "/"
    for folder in _VOLATILE:
        if clean.startswith(folder):
            message = f"{subject} {path} is under {folder.rstrip('/')}, which every reboot clears"
            yield VOLATILE_STATE.warning(message, origin, "put it under /var/lib or /etc")
