"""Firewall rules: within the cluster, for SSH, for health checks, and for the API."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.cluster.fleet.forms import Block, Command, Fields
from trustygen.cluster.fleet.kinds.address import has_public_api
from trustygen.cluster.fleet.kinds.health_check import kubelet_port, kubelet_ports
from trustygen.cluster.fleet.kinds.network import is_shared_vpc, network_path
from trustygen.cluster.fleet.model import Comparison, Difference, Inputs, Kind, Module, Resource, differences
from trustygen.cluster.gce.compute import last_part
from trustygen.cluster.gce.transport import Json
from trustygen.compiler.layout import API_PORT, network_tag
from trustygen.compiler.spec.model import Cluster

HEALTH_CHECKERS = ["130.211.0.0/22", "35.191.0.0/16"]
_EXTERNAL_BALANCERS_CHECKERS = ["209.85.152.0/22", "209.85.204.0/22"]
_IDENTITY_AWARE_PROXY = ["35.235.240.0/20"]  # `gcloud compute ssh --tunnel-through-iap`, which IAM guards
# Left out of a wanted rule, but somebody may have set them since.
_DEFAULTS = {"disabled": False, "sourceTags": []}
_PLAIN = ("direction", "sourceRanges", "targetTags")  # both exports name these as the API does


class Firewall(Kind):
    collection, title, scope, rank = "firewalls", "firewall rule", "global", 1
    terraform_type = "google_compute_firewall"
    quota_metric = "FIREWALLS"
    update_method = "PUT"

    def wanted(self, inputs: Inputs) -> Iterator[Resource]:
        if not is_shared_vpc(inputs.cluster):
            yield from firewall_rules(inputs.cluster)

    def compare(self, resource: Resource, body: Fields, found: Json, context: Comparison) -> list[Difference]:
        return differences({**body, **_DEFAULTS}, found, self.update)

    def creation_details(self, resource: Resource, context: Comparison) -> Iterator[str]:
        ports = resource.body["allowed"][0].get("ports")
        opened = f"port {', '.join(ports)}" if ports else "all ports"
        yield f"{opened} from {', '.join(resource.body['sourceRanges'])}"

    def gcloud(self, resource: Resource, body: Fields) -> Iterator[Command]:
        allowed = [
            rule["IPProtocol"] + (f":{port}" if port else "")
            for rule in body["allowed"]
            for port in rule.get("ports", [None])
        ]
        flags = {"network": last_part(body["network"]), **body.flags(*_PLAIN), "allow": allowed}
        yield Command("compute firewall-rules create", resource.name, flags)

    def terraform(self, resource: Resource, body: Fields, module: Module) -> Iterator[Block]:
        rules = (Block("allow", protocol=rule["IPProtocol"], ports=rule.get("ports")) for rule in body["allowed"])
        yield module.block(resource, *rules, **module.attributes(body, "network", *_PLAIN))


FIREWALL = Firewall()


def firewall_rules(cluster: Cluster) -> Iterator[Resource]:
    def rule(name: str, sources: list[str], roles: tuple[str, ...], *ports: int) -> Resource:
        return FIREWALL.new(
            cluster,
            f"{cluster.name}-{name}",
            network=network_path(cluster),
            direction="INGRESS",
            sourceRanges=sorted(set(sources)),
            targetTags=[network_tag(cluster.name, role) for role in roles],
            allowed=[{"IPProtocol": "tcp", "ports": list(map(str, ports))} if ports else {"IPProtocol": "all"}],
        )

    yield rule("internal", [str(cluster.network.nodes), str(cluster.network.pods)], ("master", "node"))
    yield rule("ssh", _IDENTITY_AWARE_PROXY, ("master", "node"), 22)
    yield rule("health", HEALTH_CHECKERS, ("node",), *kubelet_ports(cluster) or [kubelet_port(cluster)])
    if cluster.has_balancer:
        checkers = HEALTH_CHECKERS + (_EXTERNAL_BALANCERS_CHECKERS if has_public_api(cluster) else [])
        yield rule("api-health", checkers, ("master",), API_PORT)
    if cluster.gce.api_networks:
        yield rule("api", [str(network) for network in cluster.gce.api_networks], ("master",), API_PORT)
