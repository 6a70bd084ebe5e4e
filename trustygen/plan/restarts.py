"""What an in-place update restarts when a file changes. Machines read this from the release's file list."""

from __future__ import annotations

import posixpath
from functools import lru_cache

from trustygen import layout

_MONITOR = "kube-health-monitor"
_SERVICES = ("kubelet", "docker", "containerd", _MONITOR)
_BY_PATH = {
    layout.KUBELET_CONFIG: "kubelet",
    "/etc/kubernetes/bootstrap.kubeconfig": "kubelet",
    layout.DOCKER_CONFIG: "docker",
    layout.CONTAINERD_CONFIG: "containerd",
    layout.KUBE_PROXY_CONFIG: "kube-proxy",
    layout.HELD_KUBE_PROXY: "kube-proxy",
    f"{layout.SETTINGS}/release.env": _MONITOR,
    f"{layout.SETTINGS}/pods": _MONITOR,
    **{f"{layout.SETTINGS}/{name}.command": name for name in _SERVICES},
    **{f"/etc/init/{name}.conf": name for name in _SERVICES},
    **{f"/etc/systemd/system/{name}.service": name for name in _SERVICES},
}


@lru_cache(maxsize=256)
def restarted_by(path: str) -> tuple[str, ...]:
    """Services, and static pods by their file's name, which kubelet restarts itself."""
    folder, name = posixpath.split(path)
    if folder == layout.MANIFESTS:
        return ("".join(c if c.isalnum() or c in "._-" else "_" for c in posixpath.splitext(name)[0]),)
    if folder == layout.SCRIPTS:
        return (_MONITOR,)
    return (_BY_PATH[path],) if path in _BY_PATH else ()
