"""The health checks by which managed groups find dead nodes: one for each port on which kubelets listen."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.cluster.fleet.compare import differences, overwrite
from trustygen.cluster.fleet.fields import Fields
from trustygen.cluster.fleet.hcl import Block
from trustygen.cluster.fleet.model import (
    Command,
    Comparison,
    Difference,
    Flags,
    Inputs,
    Kind,
    Module,
    Resource,
)
from trustygen.cluster.gce.compute_rest import last_part
from trustygen.cluster.gce.transport import Json
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster

_KUBELET_PORT = 10250


class HealthCheck(Kind):
    collection, title, scope, rank = "healthChecks", "health check", "global", 0
    terraform_type = "google_compute_health_check"
    quota_metric = "HEALTH_CHECKS"

    def wanted(self, inputs: Inputs) -> Iterator[Resource]:
        # kubelet listens whether or not the master is there. Ten minutes leave the machine time to heal itself.
        for port in kubelet_ports(inputs.cluster):
            yield self.new(
                inputs.cluster,
                last_part(kubelet_check_path(inputs.cluster, port)),
                type="TCP",
                tcpHealthCheck={"port": port},
                checkIntervalSec=60,
                timeoutSec=10,
                healthyThreshold=1,
                unhealthyThreshold=10,
            )

    def compare(self, resource: Resource, body: Fields, found: Json, context: Comparison) -> Iterator[Difference]:
        return differences(body, found, overwrite)

    def gcloud(self, resource: Resource, body: Fields) -> Iterator[Command]:
        body.expect(type="TCP")
        flags = {"port": body["tcpHealthCheck"]["port"], **timing_flags(body)}
        yield Command("compute health-checks create tcp", resource.name, flags)

    def terraform(self, resource: Resource, body: Fields, module: Module) -> Iterator[Block]:
        body.expect(type="TCP")
        probe = Block("tcp_health_check", port=body["tcpHealthCheck"]["port"])
        yield module.block(resource, probe, **timing_attributes(body))


HEALTH_CHECK = HealthCheck()


def kubelet_check_path(cluster: Cluster, port: int) -> str:
    suffix = "" if port == kubelet_port(cluster) else f"-{port}"
    return HEALTH_CHECK.path(cluster, f"{cluster.name}-kubelet{suffix}")


def kubelet_ports(cluster: Cluster) -> list[int]:
    """The kubelet ports of all pools."""
    return sorted({kubelet_port(cluster, group) for group in cluster.node_groups.values()})


def kubelet_port(cluster: Cluster, group: Group | None = None) -> int:
    """The group's kubelet port, or else the one that pools have by default."""
    kubelet = (cluster.as_seen_by(group) if group else cluster).components["kubelet"]
    port = str((kubelet.flags.get("port") or (kubelet.config.get("port"),))[-1])
    return int(port) if port.isdecimal() else _KUBELET_PORT


def timing_flags(body: Fields) -> Flags:
    return {
        "check-interval": f"{body['checkIntervalSec']}s",
        "timeout": f"{body['timeoutSec']}s",
        "healthy-threshold": body["healthyThreshold"],
        "unhealthy-threshold": body["unhealthyThreshold"],
    }


def timing_attributes(body: Fields) -> dict[str, int]:
    return {
        "check_interval_sec": body["checkIntervalSec"],
        "timeout_sec": body["timeoutSec"],
        "healthy_threshold": body["healthyThreshold"],
        "unhealthy_threshold": body["unhealthyThreshold"],
    }
