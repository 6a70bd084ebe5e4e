"""The health check by which the balancers of three masters find the API servers that can serve."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.cluster.fleet.compare import differences, overwrite
from trustygen.cluster.fleet.fields import Fields
from trustygen.cluster.fleet.hcl import Block
from trustygen.cluster.fleet.kinds.health_check import timing_attributes, timing_flags
from trustygen.cluster.fleet.model import Command, Comparison, Difference, Inputs, Kind, Module, Resource
from trustygen.cluster.gce.compute_rest import last_part
from trustygen.cluster.gce.transport import Json
from trustygen.compiler.layout import API_PORT
from trustygen.compiler.spec.model import Cluster


class ApiHealthCheck(Kind):
    collection, title, scope, rank = "healthChecks", "health check", "region", 2  # an external balancer's is regional
    terraform_type = "google_compute_region_health_check"
    name_suffix = "-api"

    def wanted(self, inputs: Inputs) -> Iterator[Resource]:
        if inputs.cluster.has_balancer:
            # /readyz also fails while the master's etcd has no quorum.
            yield self.new(
                inputs.cluster,
                last_part(api_check_path(inputs.cluster)),
                type="HTTPS",
                httpsHealthCheck={"port": API_PORT, "requestPath": "/readyz"},
                checkIntervalSec=2,
                timeoutSec=2,
                healthyThreshold=1,
                unhealthyThreshold=2,
            )

    def compare(self, resource: Resource, body: Fields, found: Json, context: Comparison) -> Iterator[Difference]:
        return differences(body, found, overwrite)

    def permissions(self, resource: Resource, action: str) -> list[str]:
        return [f"compute.regionHealthChecks.{action}"]

    def gcloud(self, resource: Resource, body: Fields) -> Iterator[Command]:
        body.expect(type="HTTPS")
        probe = body["httpsHealthCheck"]
        flags = {"port": probe["port"], "request-path": probe["requestPath"], **timing_flags(body)}
        yield Command("compute health-checks create https", resource.name, flags)

    def terraform(self, resource: Resource, body: Fields, module: Module) -> Iterator[Block]:
        body.expect(type="HTTPS")
        probe = body["httpsHealthCheck"]
        block = Block("https_health_check", port=probe["port"], request_path=probe["requestPath"])
        yield module.block(resource, block, **timing_attributes(body))


API_HEALTH_CHECK = ApiHealthCheck()


def api_check_path(cluster: Cluster) -> str:
    return API_HEALTH_CHECK.path(cluster, f"{cluster.name}-api")
