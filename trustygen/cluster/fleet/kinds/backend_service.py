"""The backend services of three masters: an internal one, and an external one if the API is public."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.cluster.fleet.forms import Block, Command, Expression, Fields
from trustygen.cluster.fleet.kinds.address import has_public_api
from trustygen.cluster.fleet.kinds.health_check import api_check_path
from trustygen.cluster.fleet.kinds.instance_group import INSTANCE_GROUP, MEMBERSHIP_TYPE, group_path
from trustygen.cluster.fleet.model import Comparison, Difference, Inputs, Kind, Module, Resource, Session, differences
from trustygen.cluster.gce.compute import last_part, region_of, relative, zone_in
from trustygen.cluster.gce.transport import Json
from trustygen.compiler.spec.model import Cluster

_FULL_LINK = "https://www.googleapis.com/compute/v1/"  # a backend's group may not be a partial one
_PERSISTENCE = "connectionPersistenceOnUnhealthyBackends"


class BackendService(Kind):
    collection, title, scope, rank = "backendServices", "backend service", "region", 5
    terraform_type = "google_compute_region_backend_service"
    name_suffix = "-api-(internal|external)"

    def wanted(self, inputs: Inputs) -> Iterator[Resource]:
        cluster = inputs.cluster
        groups = sorted(_FULL_LINK + group_path(cluster, master) for master in cluster.masters)
        for name, scheme in balancers_of(cluster).items():
            yield self.new(
                cluster,
                name,
                loadBalancingScheme=scheme,
                protocol="TCP",
                healthChecks=[api_check_path(cluster)],
                backends=[{"group": group, "balancingMode": "CONNECTION"} for group in groups],
                # Or a client would stay with a master that is cut off, for as long as its connection lasts.
                connectionTrackingPolicy={_PERSISTENCE: "NEVER_PERSIST"},
            )

    def compare(self, resource: Resource, body: Fields, found: Json, context: Comparison) -> list[Difference]:
        backends = sorted(found.get("backends", ()), key=lambda backend: relative(backend["group"]))
        return differences(body, found | {"backends": backends}, self.update)

    def update(self, session: Session, resource: Resource) -> None:
        session.compute.patch(resource.path, resource.body)

    def permissions(self, resource: Resource, action: str) -> list[str]:
        return [f"compute.regionBackendServices.{action}"]

    def gcloud(self, resource: Resource, body: Fields) -> Iterator[Command]:
        flags = {
            **body.flags("loadBalancingScheme", "protocol"),
            "health-checks": [last_part(check) for check in body["healthChecks"]],
            "health-checks-region": region_of(zone_in(body["backends"][0]["group"])),
            **body["connectionTrackingPolicy"].flags(_PERSISTENCE),
        }
        yield Command("compute backend-services create", resource.name, flags)
        for backend in body["backends"]:
            backend.expect(balancingMode="CONNECTION")  # a passthrough balancer has no other
            flags = {"instance-group": last_part(backend["group"]), "instance-group-zone": zone_in(backend["group"])}
            yield Command("compute backend-services add-backend", resource.name, flags)

    def terraform(self, resource: Resource, body: Fields, module: Module) -> Iterator[Block]:
        yield module.block(
            resource,
            *(
                Block("backend", group=module.link(relative(item["group"])), balancing_mode=item["balancingMode"])
                for item in body["backends"]
            ),
            Block("connection_tracking_policy", **module.attributes(body["connectionTrackingPolicy"], _PERSISTENCE)),
            **module.attributes(body, "loadBalancingScheme", "protocol"),
            health_checks=[module.link(check) for check in body["healthChecks"]],
            # A group has a network, and so can be a backend, only once it has an instance.
            depends_on=[
                Expression(group.code.replace(INSTANCE_GROUP.terraform_type, MEMBERSHIP_TYPE))
                for group in module.all_of(INSTANCE_GROUP)
            ],
        )


BACKEND_SERVICE = BackendService()


def balancers_of(cluster: Cluster) -> dict[str, str]:
    """Each balancer's scheme, by the name of its backend service and its forwarding rule."""
    schemes = ["INTERNAL", *(["EXTERNAL"] if has_public_api(cluster) else [])] if cluster.has_balancer else []
    return {f"{cluster.name}-api-{scheme.lower()}": scheme for scheme in schemes}
