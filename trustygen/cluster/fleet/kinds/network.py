"""The cluster's VPC network, unless the user names their own."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.cluster.fleet.forms import Block, Command, Fields
from trustygen.cluster.fleet.model import Inputs, Kind, Module, Resource
from trustygen.cluster.gce.compute import relative
from trustygen.compiler.spec.model import Cluster


class Network(Kind):
    collection, title, scope, rank = "networks", "network", "global", 0
    terraform_type = "google_compute_network"
    quota_metric = "NETWORKS"

    def wanted(self, inputs: Inputs) -> Iterator[Resource]:
        if not inputs.cluster.gce.network:
            yield self.new(inputs.cluster, inputs.cluster.name, autoCreateSubnetworks=False)

    def gcloud(self, resource: Resource, body: Fields) -> Iterator[Command]:
        body.expect(autoCreateSubnetworks=False)
        yield Command("compute networks create", resource.name, {"subnet-mode": "custom"})

    def terraform(self, resource: Resource, body: Fields, module: Module) -> Iterator[Block]:
        yield module.block(resource, auto_create_subnetworks=body["autoCreateSubnetworks"])


NETWORK = Network()


def network_path(cluster: Cluster) -> str:
    return path_from_spec(cluster, NETWORK, cluster.gce.network or cluster.name)


def is_shared_vpc(cluster: Cluster) -> bool:
    """Whether the network is another project's, which then provides firewall rules and NAT."""
    return not network_path(cluster).startswith(f"projects/{cluster.gce.project}/")


def path_from_spec(cluster: Cluster, kind: Kind, name_or_link: str) -> str:
    return full_path(cluster, name_or_link) if "/" in name_or_link else kind.path(cluster, name_or_link)


def full_path(cluster: Cluster, link: str) -> str:
    path = relative(link)
    return path if path.startswith("projects/") else f"projects/{cluster.gce.project}/{path}"
