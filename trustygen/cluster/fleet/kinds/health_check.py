"""Health checks: those by which managed groups find dead nodes, and that by which balancers find API servers."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.cluster.fleet.forms import Block, Command, Fields
from trustygen.cluster.fleet.model import Inputs, Kind, Module, Resource
from trustygen.cluster.gce.compute import last_part
from trustygen.cluster.gce.transport import Json
from trustygen.compiler.layout import API_PORT
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster

_KUBELET_PORT = 10250


class _HealthCheck(Kind):
    collection, title = "healthChecks", "health check"
    update_method = "PUT"

    def gcloud(self, resource: Resource, body: Fields) -> Iterator[Command]:
        protocol = body["type"].lower()
        flags = {
            **body[f"{protocol}HealthCheck"].flags("port", "requestPath"),
            "check-interval": f"{body['checkIntervalSec']}s",
            "timeout": f"{body['timeoutSec']}s",
            **body.flags("healthyThreshold", "unhealthyThreshold"),
        }
        yield Command(f"compute health-checks create {protocol}", resource.name, flags)

    def terraform(self, resource: Resource, body: Fields, module: Module) -> Iterator[Block]:
        protocol = body["type"].lower()
        probe = module.attributes(body[f"{protocol}HealthCheck"], "port", "requestPath")
        timing = module.attributes(body, "checkIntervalSec", "timeoutSec", "healthyThreshold", "unhealthyThreshold")
        yield module.block(resource, Block(f"{protocol}_health_check", **probe), **timing)


class KubeletHealthCheck(_HealthCheck):
    """There is one for each port on which kubelets listen."""

    scope, rank = "global", 0
    terraform_type = "google_compute_health_check"
    quota_metric = "HEALTH_CHECKS"

    def wanted(self, inputs: Inputs) -> Iterator[Resource]:
        # kubelet listens whether or not the master is there. Ten minutes leave the machine time to heal itself.
        timing: Json = {"checkIntervalSec": 60, "timeoutSec": 10, "healthyThreshold": 1, "unhealthyThreshold": 10}
        for port in kubelet_ports(inputs.cluster):
            name = last_part(kubelet_check_path(inputs.cluster, port))
            yield self.new(inputs.cluster, name, type="TCP", tcpHealthCheck={"port": port}, **timing)


class ApiHealthCheck(_HealthCheck):
    scope, rank = "region", 2  # an external balancer's must be regional
    terraform_type = "google_compute_region_health_check"
    name_suffix = "-api"

    def wanted(self, inputs: Inputs) -> Iterator[Resource]:
        cluster = inputs.cluster
        probe = {"port": API_PORT, "requestPath": "/readyz"}  # it also fails while the master's etcd has no quorum
        timing: Json = {"checkIntervalSec": 2, "timeoutSec": 2, "healthyThreshold": 1, "unhealthyThreshold": 2}
        if cluster.has_balancer:
            yield self.new(cluster, last_part(api_check_path(cluster)), type="HTTPS", httpsHealthCheck=probe, **timing)

    def permissions(self, resource: Resource, action: str) -> list[str]:
        return [f"compute.regionHealthChecks.{action}"]


HEALTH_CHECK, API_HEALTH_CHECK = KubeletHealthCheck(), ApiHealthCheck()


def api_check_path(cluster: Cluster) -> str:
    return API_HEALTH_CHECK.path(cluster, f"{cluster.name}-api")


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
