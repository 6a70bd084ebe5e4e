"""The forwarding rules that give the balancers of three masters their addresses."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.cluster.fleet.forms import Block, Command, Fields
from trustygen.cluster.fleet.kinds.address import api_address_path, balancer_address_path
from trustygen.cluster.fleet.kinds.backend_service import BACKEND_SERVICE, balancers_of
from trustygen.cluster.fleet.kinds.network import network_path
from trustygen.cluster.fleet.kinds.subnet import subnet_path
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
from trustygen.compiler.layout import API_PORT

# Both exports name these as the API does.
_PLAIN = ("loadBalancingScheme", "IPProtocol", "ports", "network", "allowGlobalAccess")


class ForwardingRule(Kind):
    """A balancer's forwarding rule. A wanted one names its address by path, and a live one by value."""

    collection, title, scope, rank = "forwardingRules", "forwarding rule", "region", 6
    terraform_type = "google_compute_forwarding_rule"
    name_suffix = BACKEND_SERVICE.name_suffix

    def wanted(self, inputs: Inputs) -> Iterator[Resource]:
        cluster = inputs.cluster
        internal = {
            "IPAddress": balancer_address_path(cluster),
            "network": network_path(cluster),
            "subnetwork": subnet_path(cluster),
            "allowGlobalAccess": True,  # other regions reach a single master too
        }
        for name, scheme in balancers_of(cluster).items():
            yield self.new(
                cluster,
                name,
                loadBalancingScheme=scheme,
                IPProtocol="TCP",
                ports=[str(API_PORT)],
                backendService=BACKEND_SERVICE.path(cluster, name),
                **(internal if scheme == "INTERNAL" else {"IPAddress": api_address_path(cluster)}),
            )

    def compare(self, resource: Resource, body: Fields, found: Json, context: Comparison) -> Iterator[Difference]:
        first, _, last = found.get("portRange", "").partition("-")
        if first:  # gcloud turns --ports into a range for an external rule
            found = found | {"ports": [first if last in ("", first) else found["portRange"]]}
        reserved = context.live.ours.get(body["IPAddress"])
        yield from difference("address", found.get("IPAddress"), reserved and reserved.body["address"], "replace")
        yield from differences(body, found, "replace", *(key for key in body if key != "IPAddress"))

    def gcloud(self, resource: Resource, body: Fields) -> Iterator[Command]:
        flags = {
            **body.flags(*_PLAIN),
            "address": last_part(body["IPAddress"]),
            "backend-service": last_part(body["backendService"]),
            "subnet": body.get("subnetwork"),
        }
        yield Command("compute forwarding-rules create", resource.name, flags)

    def terraform(self, resource: Resource, body: Fields, module: Module) -> Iterator[Block]:
        attributes = module.attributes(body, *_PLAIN, "backendService", "subnetwork")
        yield module.block(resource, ip_address=module.link(body["IPAddress"], "address"), **attributes)


FORWARDING_RULE = ForwardingRule()
