"""A machine's network settings: the built-in pod network, the HTTP proxy, and the reserved ports."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from trustygen.compiler.layout import ADMISSION_PORT, API_PORT
from trustygen.compiler.plan.daemons import CRI_PLUGIN
from trustygen.compiler.plan.metrics import METRICS_PORTS
from trustygen.compiler.plan.model import Daemon
from trustygen.compiler.quoting import container_argument
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster

# Only the machine knows these. It replaces them in the configuration.
MTU = "@MTU@"
POD_CIDR = "@POD_CIDR@"

_PLUGINS = ("bridge", "host-local", "loopback", "portmap", "ptp")  # bridge is for kubenet

PROXIED_PODS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")  # the others never call out

_LOOPBACK = ("localhost", "127.0.0.1", "127.0.0.0/8", "::1")
_METADATA = ("169.254.169.254", "metadata", "metadata.google.internal")

_MASTER_PORTS = ("2379-2382", f"{API_PORT}-{ADMISSION_PORT}")  # etcd and the API, each with the agent beside it
_COMPONENT_PORTS = "10248-10259"  # kubelet, kube-proxy, the controller manager and the scheduler
_NODE_PORTS = "30000-32767"
_OUTGOING_PORTS = "32768 60999"  # the kernel's default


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


def proxy_exceptions(cluster: Cluster) -> str:
    """The value of NO_PROXY; empty without a proxy. Single addresses stand beside ranges, which old curl ignores."""
    if cluster.host.proxy is None:
        return ""
    network = cluster.network
    addresses = (network.nodes, network.pods, network.services, network.api_service)
    masters = (name for master in cluster.masters for name in (master.address, master.resource_name))
    api_names = (urlsplit(cluster.endpoint.url).hostname, *(name.removeprefix("*") for name in cluster.master.names))
    services = ("kubernetes", "kubernetes.default", ".svc", f".{network.domain}")
    names = (*cluster.host.proxy.exceptions, *_LOOPBACK, *_METADATA, *addresses, *masters, *api_names, *services)
    return ",".join(dict.fromkeys(map(str, names)))


def proxy_environment(cluster: Cluster) -> dict[str, str]:
    """The proxy variables, in lower case for curl and in upper case for the programs that read only those."""
    if cluster.host.proxy is None:
        return {}
    url = cluster.host.proxy.url
    upper = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": proxy_exceptions(cluster)}
    return upper | {name.lower(): value for name, value in upper.items()}


def proxy_variables(cluster: Cluster, component: str) -> list[dict[str, str]]:
    """The proxy's entries for the `env` of a component's container."""
    environment = proxy_environment(cluster) if component in PROXIED_PODS else {}
    return [{"name": name, "value": container_argument(value)} for name, value in environment.items()]


def reserved_ports(cluster: Cluster, group: Group, kubelet: Daemon) -> str:
    """A value for net.ipv4.ip_local_reserved_ports, so that no outgoing connection holds a server's port."""
    moved = kubelet.setting("port", ("port",), "")
    ports = [*(_MASTER_PORTS if group.is_master else ()), _COMPONENT_PORTS, *([moved] if _span(moved) else ())]
    ports += [str(METRICS_PORTS["agent"])] if cluster.monitor.metrics else []
    node_ports = node_port_range(cluster)
    sysctls = {name.replace("/", "."): value for name, value in cluster.host.sysctls.items()}
    outgoing = _span(sysctls.get("net.ipv4.ip_local_port_range", _OUTGOING_PORTS))
    # A range such as 80-65535 would leave the machine no port to connect from.
    if node_ports and 2 * sum(port in outgoing for port in node_ports) <= len(outgoing):
        ports.append(f"{node_ports[0]}-{node_ports[-1]}")
    return ",".join(ports)


def node_port_range(cluster: Cluster) -> range:
    given = cluster.components["kube-apiserver"].flags.get("service-node-port-range") or (_NODE_PORTS,)
    return _span(given[-1])


def _span(text: str) -> range:
    """The ports that `A`, `A-B`, `A B` or `A+COUNT` stands for. Empty for anything else."""
    if not (match := re.fullmatch(r"([0-9]{1,5})(?:([-+ ])([0-9]{1,5}))?", text.strip())):
        return range(0)
    first = int(match[1])
    last = first + int(match[3]) if match[2] == "+" else int(match[3] or first)
    return range(max(first, 1), last + 1) if last <= 65535 else range(0)
