"""The router with Cloud NAT through which machines reach the internet."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.cluster.fleet.compare import differences
from trustygen.cluster.fleet.fields import Fields
from trustygen.cluster.fleet.hcl import Block
from trustygen.cluster.fleet.kinds.network import is_shared_vpc, network_path
from trustygen.cluster.fleet.kinds.subnet import subnet_path
from trustygen.cluster.fleet.model import (
    Command,
    Comparison,
    Difference,
    Flags,
    Inputs,
    Kind,
    Module,
    Resource,
    Session,
)
from trustygen.cluster.gce.compute_rest import last_part
from trustygen.cluster.gce.transport import Json


class Router(Kind):
    collection, title, scope, rank = "routers", "router", "region", 2
    terraform_type = "google_compute_router"
    quota_metric = "ROUTERS"

    def wanted(self, inputs: Inputs) -> Iterator[Resource]:
        cluster = inputs.cluster
        if cluster.gce.egress != "nat" or is_shared_vpc(cluster):
            return
        nat = {
            "name": f"{cluster.name}-nat",
            "natIpAllocateOption": "AUTO_ONLY",
            "sourceSubnetworkIpRangesToNat": "LIST_OF_SUBNETWORKS",
            "subnetworks": [{"name": subnet_path(cluster), "sourceIpRangesToNat": ["ALL_IP_RANGES"]}],
            # A fixed share would be 64 ports, for all the pods of a machine.
            "enableDynamicPortAllocation": True,
            "enableEndpointIndependentMapping": False,
        }
        yield self.new(cluster, f"{cluster.name}-nat", network=network_path(cluster), nats=[nat])

    def compare(self, resource: Resource, body: Fields, found: Json, context: Comparison) -> Iterator[Difference]:
        return differences(body, found, _patch)

    def gcloud(self, resource: Resource, body: Fields) -> Iterator[Command]:
        yield Command("compute routers create", resource.name, {"network": last_part(body["network"])})
        (nat,) = body["nats"]
        (subnet,) = nat["subnetworks"]
        nat.expect(natIpAllocateOption="AUTO_ONLY", sourceSubnetworkIpRangesToNat="LIST_OF_SUBNETWORKS")
        nat.expect(enableDynamicPortAllocation=True, enableEndpointIndependentMapping=False)
        subnet.expect(sourceIpRangesToNat=["ALL_IP_RANGES"])
        flags: Flags = {
            "router": resource.name,
            "auto-allocate-nat-external-ips": True,
            "nat-custom-subnet-ip-ranges": f"{last_part(subnet['name'])}:ALL",
            "enable-dynamic-port-allocation": True,
            "no-enable-endpoint-independent-mapping": True,
        }
        yield Command("compute routers nats create", nat["name"], flags)

    def terraform(self, resource: Resource, body: Fields, module: Module) -> Iterator[Block]:
        yield module.block(resource, network=module.link(body["network"]))
        (nat,) = body["nats"]
        (subnet,) = nat["subnetworks"]
        yield Block(
            'resource "google_compute_router_nat" "nat"',
            Block(
                "subnetwork", name=module.link(subnet["name"]), source_ip_ranges_to_nat=subnet["sourceIpRangesToNat"]
            ),
            name=nat["name"],
            project=module.cluster.gce.project,
            region=module.link(resource.path, "region"),
            router=module.link(resource.path, "name"),
            nat_ip_allocate_option=nat["natIpAllocateOption"],
            source_subnetwork_ip_ranges_to_nat=nat["sourceSubnetworkIpRangesToNat"],
            enable_dynamic_port_allocation=nat["enableDynamicPortAllocation"],
            enable_endpoint_independent_mapping=nat["enableEndpointIndependentMapping"],
        )


ROUTER = Router()


def _patch(session: Session, router: Resource) -> None:
    session.compute.change("PATCH", router.path, router.body)
