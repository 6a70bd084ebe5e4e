"""The ports that `monitor.metrics` opens. All but the agent's are kube-prometheus-stack's defaults."""

from __future__ import annotations

from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster

METRICS_PORTS = {
    "etcd": 2381,
    "kube-controller-manager": 10257,
    "kube-scheduler": 10259,
    "kube-proxy": 10249,
    "agent": 10247,
    "coredns": 9153,
}
_ON_EVERY_MACHINE = ("agent", "kube-proxy")
_ON_MASTERS = ("etcd", "kube-controller-manager", "kube-scheduler")


def metrics_settings(cluster: Cluster, group: Group) -> dict[str, object]:
    if not cluster.monitor.metrics:
        return {}
    listeners = (*_ON_EVERY_MACHINE, *(_ON_MASTERS if group.is_master else ()))
    return {
        "METRICS_PORT": METRICS_PORTS["agent"],
        "METRICS_PORTS": " ".join(str(METRICS_PORTS[name]) for name in listeners),
        "DNS_METRICS_PORT": METRICS_PORTS["coredns"],
    }
