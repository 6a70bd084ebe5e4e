"""The router with Cloud NAT through which machines reach the internet."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.cluster.fleet.forms import Block, Command, Fields
from trustygen.cluster.fleet.kinds.network import is_shared_vpc, network_path
from trustygen.cluster.fleet.kinds.subnet import subnet_path
from trustygen.cluster.fleet.model import Inputs, Kind, Module, Resource
from trustygen.cluster.gce.compute import last_part

_NAT = {
    "natIpAllocateOption": "AUTO_ONLY",
    "sourceSubnetworkIpRangesToNat": "LIST_OF_SUBNETWORKS",
    "enableDynamicPortAllocation": True,  # a fixed share would be 64 ports, for all the pods of a machine
    "enableEndpointIndependentMapping": False,
}


class Router(Kind):
    collection, title, scope, rank = "routers", "router", "region", 2
    terraform_type = "google_compute_router"
    quota_metric = "ROUTERS"
    update_method = "PATCH"

    def wanted(self, inputs: Inputs) -> Iterator[Resource]:
        cluster = inputs.cluster
        if cluster.gce.egress != "nat" or is_shared_vpc(cluster):
            return
        subnet = {"name": subnet_path(cluster), "sourceIpRangesToNat": ["ALL_IP_RANGES"]}
        nat = {"name": f"{cluster.name}-nat", "subnetworks": [subnet], **_NAT}
        yield self.new(cluster, f"{cluster.name}-nat", network=network_path(cluster), nats=[nat])

    def gcloud(self, resource: Resource, body: Fields) -> Iterator[Command]:
        yield Command("compute routers create", resource.name, {"network": last_part(body["network"])})
        (nat,) = body["nats"]
        (subnet,) = nat["subnetworks"]
        nat.expect(**_NAT)
        subnet.expect(sourceIpRangesToNat=["ALL_IP_RANGES"])
        flags = {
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
            Block("subnetwork", **module.attributes(subnet, "name", "sourceIpRangesToNat")),
            name=nat["name"],
            project=module.cluster.gce.project,
            region=module.link(resource.path, "region"),
            router=module.link(resource.path, "name"),
            **module.attributes(nat, *_NAT),
        )


ROUTER = Router()
