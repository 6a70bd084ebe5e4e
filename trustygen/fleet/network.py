"""The network that a spec asks for: ranges, firewall rules, addresses and the way out."""

from __future__ import annotations

from collections.abc import Iterator
from ipaddress import IPv4Network

from trustygen.fleet.model import ADDRESS, FIREWALL, NETWORK, ROUTER, SUBNET, Kind, Resource, new_resource, path_of
from trustygen.gce.compute_rest import relative
from trustygen.layout import API_PORT, master_instance_name
from trustygen.spec.model import Cluster

_HEALTH_CHECKERS = ["130.211.0.0/22", "35.191.0.0/16"]
_IDENTITY_AWARE_PROXY = ["35.235.240.0/20"]  # `gcloud compute ssh --tunnel-through-iap`, which IAM guards
_PRIVATE_RANGES = tuple(map(IPv4Network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10")))
_KUBELET_PORT = 10250


def network_resources(cluster: Cluster) -> Iterator[Resource]:
    gce, name = cluster.gce, cluster.name
    if not gce.network:
        yield new_resource(cluster, NETWORK, name, autoCreateSubnetworks=False)
    if not gce.subnet:
        yield new_resource(
            cluster,
            SUBNET,
            f"{name}-nodes",
            network=network_path(cluster),
            ipCidrRange=str(cluster.network.nodes),
            secondaryIpRanges=[{"rangeName": gce.pod_range_name, "ipCidrRange": str(cluster.network.pods)}],
            privateIpGoogleAccess=True,
        )
    if not is_shared_vpc(cluster):
        yield from firewall_rules(cluster)
        if gce.egress == "nat":
            yield _router(cluster)
    # Reserved, so that no node can take it while the master is away.
    yield new_resource(
        cluster,
        ADDRESS,
        master_instance_name(name),
        addressType="INTERNAL",
        subnetwork=subnet_path(cluster),
        address=str(cluster.master.address),
    )
    if address := external_address_path(cluster):
        yield new_resource(cluster, ADDRESS, address.rpartition("/")[2], addressType="EXTERNAL")


def network_path(cluster: Cluster) -> str:
    return _users_or_ours(cluster, NETWORK, cluster.gce.network or cluster.name)


def subnet_path(cluster: Cluster) -> str:
    return _users_or_ours(cluster, SUBNET, cluster.gce.subnet or f"{cluster.name}-nodes")


def is_shared_vpc(cluster: Cluster) -> bool:
    """Firewall rules and routers of a network in another project are that project's business."""
    return not network_path(cluster).startswith(f"projects/{cluster.gce.project}/")


def external_address_path(cluster: Cluster) -> str | None:
    """The master has one when some network that may reach the API lies outside the private ranges."""
    for network in cluster.gce.api_networks:
        if not any(network.subnet_of(private) for private in _PRIVATE_RANGES):
            return path_of(cluster, ADDRESS, f"{cluster.name}-api")
    return None


def tag(cluster: Cluster, role: str) -> str:
    return f"{cluster.name}-{role}"


def kubelet_port(cluster: Cluster) -> int:
    kubelet = cluster.components["kubelet"]
    port = str((kubelet.flags.get("port") or (kubelet.config.get("port"),))[-1])
    return int(port) if port.isdecimal() else _KUBELET_PORT


def firewall_rules(cluster: Cluster) -> Iterator[Resource]:
    def rule(name: str, sources: list[str], roles: tuple[str, ...], port: int | None) -> Resource:
        return new_resource(
            cluster,
            FIREWALL,
            f"{cluster.name}-{name}",
            network=network_path(cluster),
            direction="INGRESS",
            sourceRanges=sorted(set(sources)),
            targetTags=[tag(cluster, role) for role in roles],
            allowed=[{"IPProtocol": "tcp", "ports": [str(port)]} if port else {"IPProtocol": "all"}],
        )

    yield rule("internal", [str(cluster.network.nodes), str(cluster.network.pods)], ("master", "node"), None)
    yield rule("ssh", _IDENTITY_AWARE_PROXY, ("master", "node"), 22)
    yield rule("health", _HEALTH_CHECKERS, ("node",), kubelet_port(cluster))
    if cluster.gce.api_networks:
        yield rule("api", [str(network) for network in cluster.gce.api_networks], ("master",), API_PORT)


def _router(cluster: Cluster) -> Resource:
    nat = {
        "name": f"{cluster.name}-nat",
        "natIpAllocateOption": "AUTO_ONLY",
        "sourceSubnetworkIpRangesToNat": "LIST_OF_SUBNETWORKS",
        "subnetworks": [{"name": subnet_path(cluster), "sourceIpRangesToNat": ["ALL_IP_RANGES"]}],
        # A fixed share would be 64 ports, for all the pods of a machine.
        "enableDynamicPortAllocation": True,
        "enableEndpointIndependentMapping": False,
    }
    return new_resource(cluster, ROUTER, f"{cluster.name}-nat", network=network_path(cluster), nats=[nat])


def _users_or_ours(cluster: Cluster, kind: Kind, name_or_link: str) -> str:
    return full_path(cluster, name_or_link) if "/" in name_or_link else path_of(cluster, kind, name_or_link)


def full_path(cluster: Cluster, link: str) -> str:
    path = relative(link)
    return path if path.startswith("projects/") else f"projects/{cluster.gce.project}/{path}"
