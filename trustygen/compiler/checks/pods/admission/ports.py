"""Finds static pods that want the same host port, or one that Kubernetes itself listens on."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.compiler.checks.pods.admission.kubelet import Candidate, reason
from trustygen.compiler.checks.pods.rules import INVALID_POD, each
from trustygen.compiler.targets import Version
from trustygen.findings import Code, Finding, Origin

NODE_PORTS = Code(
    "node-ports",
    cause="Two static pods of a machine want the same host port, so kubelet refuses one with the reason NodePorts.",
    cure="Change one of the ports, or put the pods on different pools.",
)
PORT_IN_USE = Code(
    "port-in-use",
    cause="A static pod wants a host port on which a Kubernetes component listens by default. kubelet admits the pod,"
    " and then one of the two cannot be reached there.",
    cure="Choose another port. Waive the warning if you have moved the component's.",
)

_ANY_ADDRESS = "0.0.0.0"
# No manifest declares these, so kubelet's admission does not know of them.
_LISTENERS = {
    "kubelet": (10248, 10250),
    "kube-proxy": (10249, 10256),
    "etcd": (2379, 2380, 2381),
    "kube-controller-manager": (10257,),
    "kube-scheduler": (10259,),
}


def check_ports(candidates: list[Candidate], kubernetes: Version) -> Iterator[Finding]:
    running = {"kubelet", *(candidate.pod.component for candidate in candidates)}
    listeners = {(port, "TCP"): name for name, ports in _LISTENERS.items() if name in running for port in ports}
    taken: dict[tuple[int, str], list[tuple[str, Candidate]]] = {}
    for candidate in candidates:
        for port, address, origin in _host_ports(candidate):
            wanted = "host port {}/{}".format(*port)
            if candidate.pod.origin and port in listeners:
                yield PORT_IN_USE.warning(f"{candidate.name} wants {wanted}, where {listeners[port]} listens", origin)
            holders = taken.setdefault(port, [])
            for other_address, other in holders:
                if other is candidate and address == other_address:
                    yield INVALID_POD.error(f"{candidate.name} lists {wanted} twice", origin)
                elif other is not candidate and _overlap(address, other_address):
                    message = f"{reason('NodePorts', kubernetes)}: {other.name} and {candidate.name} both want {wanted}"
                    yield NODE_PORTS.error(message, origin, "kubelet would refuse one of them")
            holders.append((address, candidate))


def _host_ports(candidate: Candidate) -> Iterator[tuple[tuple[int, str], str, Origin]]:
    """Each one's number and protocol, its address, and its line."""
    for at, container in each(candidate.spec, ("spec",), "containers"):
        for path, port in each(container, at, "ports"):
            key = "containerPort" if candidate.spec.get("hostNetwork") and not port.get("hostPort") else "hostPort"
            if number := port.get(key):
                origin = candidate.pod.document.origin(*path, key)
                yield (number, port.get("protocol") or "TCP"), port.get("hostIP", ""), origin


def _overlap(first: str, second: str) -> bool:
    return first == second or not {first, second}.isdisjoint(("", _ANY_ADDRESS))
