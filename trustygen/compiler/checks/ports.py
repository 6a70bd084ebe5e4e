"""The ports on which a machine's own programs listen, and the node ports and host ports that must leave them alone."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from trustygen.compiler import layout
from trustygen.compiler.checks.flags.programs import config_origin, flag_origin
from trustygen.compiler.nested import list_at, value_at
from trustygen.compiler.plan.addon_objects import AddonObject, addon_objects, containers_at, tolerates
from trustygen.compiler.plan.metrics import METRICS_PORTS
from trustygen.compiler.plan.model import Daemon, Plan
from trustygen.compiler.plan.network import node_port_range
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding, Origin

PORT_IN_USE = Code(
    "port-in-use",
    cause="A pod, a Service or a setting wants a port of the machine on which one of the cluster's own programs "
    "listens. One of the two then cannot be reached there.",
    cure="Choose another port, or a range of node ports that leaves those out.",
)

_AGENT = "trustygen's agent"
# component, flag, key of its configuration file, and the default port
_MOVABLE = (
    ("kubelet", "port", "port", "10250"),
    ("kubelet", "healthz-port", "healthzPort", "10248"),
    ("kubelet", "read-only-port", "readOnlyPort", "0"),
    ("kube-proxy", "metrics-bind-address", "metricsBindAddress", "10249"),
    ("kube-proxy", "healthz-bind-address", "healthzBindAddress", "10256"),
)
_CONTROL_PLANE = {"etcd": (2379, 2380, 2381), "kube-controller-manager": (10257,), "kube-scheduler": (10259,)}
_PEER_PORT = 2382  # as in agent/datastore/peers.py


class Listener(NamedTuple):
    port: int  # TCP
    program: str
    is_on_nodes: bool  # and not on masters alone
    origin: Origin | None = None  # the setting that moved it

    def __str__(self) -> str:
        return f"where {self.program} listens"


def listeners(cluster: Cluster, plan: Plan) -> list[Listener]:
    """What listens on the group's machines. No manifest declares these ports, so Kubernetes does not know of them."""
    running = {"kubelet", *(pod.component for pod in plan.pods)}
    fixed = [(port, name) for name, ports in _CONTROL_PLANE.items() if name in running for port in ports]
    if "kube-apiserver" in running and cluster.kubernetes.is_modern:
        fixed += [(layout.API_PORT, "kube-apiserver"), (layout.ADMISSION_PORT, _AGENT)]
        fixed += [(_PEER_PORT, _AGENT)] if cluster.has_balancer else []
    found = [Listener(port, name, is_on_nodes=False) for port, name in fixed]
    found += [Listener(METRICS_PORTS["agent"], _AGENT, is_on_nodes=True)] if cluster.monitor.metrics else []
    for name, flag, key, default in (row for row in _MOVABLE if row[0] in running):
        user = cluster.components[name]
        given = Daemon(name, user.flags, user.config).setting(flag, (key,), default).rpartition(":")[2]
        port = int(given if given.isascii() and given.isdecimal() and len(given) < 6 else default)
        origin = flag_origin(cluster, name, flag) or config_origin(cluster, name, key)
        found += [Listener(port, name, True, origin if port != int(default) else None)] if port else []
    return found


def check_plan(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    taken: dict[int, Listener] = {}
    for listener in sorted(listeners(cluster, plan), key=lambda each: each.origin is not None):
        if (first := taken.setdefault(listener.port, listener)) is not listener:
            yield PORT_IN_USE.error(f"{listener.program} cannot have port {listener.port}, {first}", listener.origin)
    if not plan.group.is_master:
        return
    if covered := sorted(port for port in taken if port in node_port_range(cluster)):
        origin = flag_origin(cluster, "kube-apiserver", "service-node-port-range") or taken[covered[0]].origin
        ports = ", ".join(f"{port} ({taken[port].program})" for port in covered)
        message = f"a Service may be given a node port that is in use, and cut that program off: {ports}"
        yield PORT_IN_USE.warning(message, origin, "keep the range of node ports clear of them")
    for each in addon_objects(plan):
        if (each.group, each.kind) == ("", "Service"):
            yield from _node_ports(each, taken)
        elif each.pod_template is not None:
            yield from _host_ports(each, (*each.pod_template, "spec"), taken)


def _listener_on(taken: dict[int, Listener], entry: object, key: str) -> Listener | None:
    port = value_at(entry, key)
    return taken.get(port) if isinstance(port, int) and value_at(entry, "protocol") in (None, "", "TCP") else None


def _node_ports(service: AddonObject, taken: dict[int, Listener]) -> Iterator[Finding]:
    spec = value_at(service.data, "spec")
    entries = [(("ports", index), entry, "nodePort") for index, entry in enumerate(list_at(spec, "ports"))]
    for path, entry, key in (*entries, ((), spec, "healthCheckNodePort")):
        if listener := _listener_on(taken, entry, key):
            message = f"{service} takes port {listener.port} of every machine, {listener}: kube-proxy would cut it off"
            yield PORT_IN_USE.error(message, service.origin("spec", *path, key), "choose another node port")


def _host_ports(workload: AddonObject, at: tuple[str, ...], taken: dict[int, Listener]) -> Iterator[Finding]:
    spec = value_at(workload.data, *at)
    shares_network = value_at(spec, "hostNetwork") is True
    key = "containerPort" if shares_network else "hostPort"
    for path, container in containers_at(spec):
        for index, entry in enumerate(list_at(container, "ports")):
            listener = _listener_on(taken, entry, key)
            if not listener or not (listener.is_on_nodes or tolerates(spec, layout.MASTER_LABEL)):
                continue
            origin = workload.origin(*at, *path, "ports", index, key)
            message = f"{workload} wants host port {listener.port}, {listener}"
            if shares_network or value_at(entry, "hostIP") not in (None, "", "0.0.0.0"):
                yield PORT_IN_USE.warning(f"{message}, so one of the two fails", origin, "choose another port")
            else:
                yield PORT_IN_USE.error(f"{message}, and would get its connections", origin, "choose another port")
