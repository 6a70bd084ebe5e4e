"""Reserved addresses: each master's internal one, the balancer's, and the API's external one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from ipaddress import IPv4Network
from typing import Any

from trustygen.cluster.fleet.forms import Block, Command, Fields
from trustygen.cluster.fleet.kinds.subnet import subnet_path
from trustygen.cluster.fleet.model import Inputs, Kind, Module, Resource
from trustygen.cluster.gce.compute import last_part
from trustygen.cluster.gce.transport import Json
from trustygen.compiler.spec.model import Cluster

_PRIVATE_RANGES = tuple(map(IPv4Network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10")))


class Address(Kind):
    collection, title, scope, rank = "addresses", "address", "region", 2
    terraform_type = "google_compute_address"

    def wanted(self, inputs: Inputs) -> Iterator[Resource]:
        cluster = inputs.cluster
        internal: Json = {"addressType": "INTERNAL", "subnetwork": subnet_path(cluster)}
        for group in cluster.masters:  # so that no node can take it while the master is away
            yield self.new(cluster, group.resource_name, group, **internal, address=str(group.address))
        if cluster.has_balancer:
            name = last_part(balancer_address_path(cluster))
            yield self.new(cluster, name, **internal, address=str(cluster.endpoint.address))
        if has_public_api(cluster):
            yield self.new(cluster, last_part(api_address_path(cluster)), addressType="EXTERNAL")

    def permissions(self, resource: Resource, action: str) -> Iterator[str]:
        yield f"compute.addresses.{action}{'Internal' if resource.body.get('addressType') == 'INTERNAL' else ''}"

    def quota_use(self, body: Mapping[str, Any]) -> Mapping[str, int]:
        return {"INTERNAL_ADDRESSES" if body.get("addressType") == "INTERNAL" else "STATIC_ADDRESSES": 1}

    def gcloud(self, resource: Resource, body: Fields) -> Iterator[Command]:
        body.expect(addressType="INTERNAL" if "subnetwork" in body else "EXTERNAL")
        flags = {"subnet": body.get("subnetwork"), "addresses": body.get("address")}
        yield Command("compute addresses create", resource.name, flags)

    def terraform(self, resource: Resource, body: Fields, module: Module) -> Iterator[Block]:
        yield module.block(resource, **module.attributes(body, "addressType", "address", "subnetwork"))
        if body["addressType"] == "EXTERNAL":
            yield Block('output "api_address"', value=module.link(resource.path, "address"))


ADDRESS = Address()


def has_public_api(cluster: Cluster) -> bool:
    """Whether some network that may reach the API lies outside the private ranges."""
    return any(not any(map(network.subnet_of, _PRIVATE_RANGES)) for network in cluster.gce.api_networks)


def balancer_address_path(cluster: Cluster) -> str:
    return ADDRESS.path(cluster, f"{cluster.name}-balancer")


def api_address_path(cluster: Cluster) -> str:
    return ADDRESS.path(cluster, f"{cluster.name}-api")
