"""The machines' subnet with the pods' range, unless the user names their own."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.cluster.fleet.forms import Block, Command, Fields
from trustygen.cluster.fleet.kinds.network import network_path, path_from_spec
from trustygen.cluster.fleet.model import (
    Comparison,
    Difference,
    Inputs,
    Kind,
    Module,
    Resource,
    difference,
    differences,
)
from trustygen.cluster.gce.compute import last_part
from trustygen.cluster.gce.transport import Json
from trustygen.compiler.spec.model import Cluster


class Subnet(Kind):
    collection, title, scope, rank = "subnetworks", "subnet", "region", 1
    terraform_type = "google_compute_subnetwork"
    quota_metric = "SUBNETWORKS"

    def wanted(self, inputs: Inputs) -> Iterator[Resource]:
        cluster = inputs.cluster
        if not cluster.gce.subnet:
            yield self.new(
                cluster,
                last_part(subnet_path(cluster)),
                network=network_path(cluster),
                ipCidrRange=str(cluster.network.nodes),
                secondaryIpRanges=[{"rangeName": cluster.gce.pod_range_name, "ipCidrRange": str(cluster.network.pods)}],
                privateIpGoogleAccess=True,
            )

    def compare(self, resource: Resource, body: Fields, found: Json, context: Comparison) -> Iterator[Difference]:
        yield from differences(body, found, "refuse", "network", "ipCidrRange", "privateIpGoogleAccess")
        by_name = {item["rangeName"]: item for item in found.get("secondaryIpRanges", ())}  # a user may add more
        for item in body["secondaryIpRanges"]:
            yield from difference("secondaryIpRanges", by_name.get(item["rangeName"]), item, "refuse")

    def gcloud(self, resource: Resource, body: Fields) -> Iterator[Command]:
        flags = {
            "network": last_part(body["network"]),
            "range": body["ipCidrRange"],
            "secondary-range": {item["rangeName"]: item["ipCidrRange"] for item in body["secondaryIpRanges"]},
            "enable-private-ip-google-access": body["privateIpGoogleAccess"] or None,
        }
        yield Command("compute networks subnets create", resource.name, flags)

    def terraform(self, resource: Resource, body: Fields, module: Module) -> Iterator[Block]:
        ranges = (module.attributes(item, "rangeName", "ipCidrRange") for item in body["secondaryIpRanges"])
        attributes = module.attributes(body, "network", "ipCidrRange", "privateIpGoogleAccess")
        yield module.block(resource, *(Block("secondary_ip_range", **item) for item in ranges), **attributes)


SUBNET = Subnet()


def subnet_path(cluster: Cluster) -> str:
    return path_from_spec(cluster, SUBNET, cluster.gce.subnet or f"{cluster.name}-nodes")
