"""The ports that a machine keeps from outgoing connections, so that none holds one when its server starts."""

from __future__ import annotations

import re

from trustygen.compiler.layout import API_PORT
from trustygen.compiler.plan.model import Daemon
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster

_MASTER_PORTS = ("2379-2382", str(API_PORT))  # etcd and the agent beside it; the API
_COMPONENT_PORTS = "10248-10259"  # kubelet, kube-proxy, the controller manager and the scheduler
_NODE_PORTS = "30000-32767"
_OUTGOING_PORTS = "32768 60999"  # the kernel's default


def reserved_ports(cluster: Cluster, group: Group, kubelet: Daemon) -> str:
    """A value for net.ipv4.ip_local_reserved_ports."""
    moved = kubelet.setting("port", ("port",), "")
    ports = [*(_MASTER_PORTS if group.is_master else ()), _COMPONENT_PORTS, *([moved] if _span(moved) else ())]
    given = cluster.components["kube-apiserver"].flags.get("service-node-port-range") or (_NODE_PORTS,)
    node_ports = _span(given[-1])
    sysctls = {name.replace("/", "."): value for name, value in cluster.host.sysctls.items()}
    outgoing = _span(sysctls.get("net.ipv4.ip_local_port_range", _OUTGOING_PORTS))
    # A range such as 80-65535 would leave the machine no port to connect from.
    if node_ports and 2 * sum(port in outgoing for port in node_ports) <= len(outgoing):
        ports.append(f"{node_ports[0]}-{node_ports[-1]}")
    return ",".join(ports)


def _span(text: str) -> range:
    """The ports that `A`, `A-B`, `A B` or `A+COUNT` stands for. Empty for anything else."""
    if not (match := re.fullmatch(r"([0-9]{1,5})(?:([-+ ])([0-9]{1,5}))?", text.strip())):
        return range(0)
    first = int(match[1])
    last = first + int(match[3]) if match[2] == "+" else int(match[3] or first)
    return range(max(first, 1), last + 1) if last <= 65535 else range(0)
