"""The built-in pod network: its CNI configuration, its plugins, and where the runtime looks for both."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from trustygen.compiler.plan.daemons import CRI_PLUGIN
from trustygen.compiler.plan.model import Daemon
from trustygen.compiler.spec.model import Cluster

# Only the machine knows these. It replaces them in the configuration.
MTU = "@MTU@"
POD_CIDR = "@POD_CIDR@"

_PLUGINS = ("bridge", "host-local", "loopback", "portmap", "ptp")  # bridge is for kubenet


def cni_config(cluster: Cluster) -> dict[str, Any] | None:
    if cluster.network.mode == "routes" or cluster.network.cni == "none":
        return None
    # ptp gives each pod a routed link of its own, which needs neither a bridge nor hairpin mode.
    # Leases live under /run, so that a power cut leaks none.
    ipam = {"type": "host-local", "dataDir": "/run/cni-leases", "subnet": POD_CIDR, "routes": [{"dst": "0.0.0.0/0"}]}
    ptp = {"type": "ptp", "mtu": MTU, "ipam": ipam}
    if not cluster.kubernetes.has_cni_plugin_lists:
        return {"cniVersion": "0.1.0", "name": "trustygen", **ptp}
    portmap = {"type": "portmap", "capabilities": {"portMappings": True}}
    return {"cniVersion": "0.3.1", "name": "trustygen", "plugins": [ptp, portmap]}


def cni_settings(cluster: Cluster, daemons: Mapping[str, Daemon]) -> dict[str, str]:
    """The CNI paths and plugins of whichever program calls them: kubelet with Docker, else containerd."""
    configs, programs = "/etc/cni/net.d", "/opt/cni/bin"
    if containerd := daemons.get("containerd"):
        configs = containerd.setting(None, ("plugins", CRI_PLUGIN, "cni", "conf_dir"), configs)
        programs = containerd.setting(None, ("plugins", CRI_PLUGIN, "cni", "bin_dir"), programs)
    else:
        configs = daemons["kubelet"].setting("cni-conf-dir", (), configs)
        programs = daemons["kubelet"].setting("cni-bin-dir", (), programs).split(",")[0]
    suffix = "conflist" if cluster.kubernetes.has_cni_plugin_lists else "conf"
    return {
        "CNI": cluster.network.cni,
        "CNI_CONFIG": f"{configs.rstrip('/')}/10-trustygen.{suffix}",
        "CNI_BIN": programs,
        "CNI_PLUGINS": " ".join(_PLUGINS),
    }
