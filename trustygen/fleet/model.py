"""A resource as the Compute API spells it, and the mark by which we know our own."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trustygen.errors import require_format
from trustygen.gce.compute import Scope, location_of, resource_path
from trustygen.spec.model import Cluster

IMAGE_LABEL = "trustygen-image"  # on the master: an instance does not remember the family that it was made from
# On the master's disk, which outlives it. The last two are set once a master has passed its gate.
CA_LABEL, VERSION_LABEL, SERVICES_LABEL = "trustygen-ca", "trustygen-kubernetes", "trustygen-services"
_MARK_FORMAT = 1


class Kind(NamedTuple):
    collection: str
    title: str
    scope: Scope
    rank: int  # it names only resources of a lower rank


NETWORK = Kind("networks", "network", "global", 0)
DISK = Kind("disks", "disk", "zone", 0)
HEALTH_CHECK = Kind("healthChecks", "health check", "global", 0)
SUBNET = Kind("subnetworks", "subnet", "region", 1)
FIREWALL = Kind("firewalls", "firewall rule", "global", 1)
ROUTER = Kind("routers", "router", "region", 2)
ADDRESS = Kind("addresses", "address", "region", 2)
TEMPLATE = Kind("instanceTemplates", "template", "global", 2)
INSTANCE = Kind("instances", "instance", "zone", 3)
GROUP = Kind("instanceGroupManagers", "group", "zone", 4)
KINDS = (NETWORK, DISK, HEALTH_CHECK, SUBNET, FIREWALL, ROUTER, ADDRESS, TEMPLATE, INSTANCE, GROUP)


@dataclass(frozen=True)
class Resource:
    """In a wanted resource, links are paths; so is an access config's natIP, until that address has a value."""

    kind: Kind
    path: str
    body: Mapping[str, Any] = field(repr=False)  # may hold secrets
    pool: str | None = None

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def collection(self) -> str:
        return self.path.rpartition("/")[0]

    def __str__(self) -> str:
        return f"{self.kind.title} {self.name}"


class Owner(NamedTuple):
    cluster: str
    zone: str


def path_of(cluster: Cluster, kind: Kind, *name: str) -> str:
    return resource_path(*location_of(cluster), kind.scope, kind.collection, *name)


def new_resource(cluster: Cluster, kind: Kind, name: str, pool: str | None = None, **fields: Any) -> Resource:
    return Resource(kind, path_of(cluster, kind, name), {"name": name, "description": mark(cluster), **fields}, pool)


def mark(cluster: Cluster) -> str:
    """It goes in the description, because not every kind of resource has labels."""
    return f"Managed by trustygen (format {_MARK_FORMAT}) for the cluster {cluster.name} in {cluster.gce.zone}."


def proven_labels(cluster: Cluster) -> dict[str, str]:
    """What the data on the master's disk is bound to."""
    values = {VERSION_LABEL: cluster.kubernetes, SERVICES_LABEL: cluster.network.services}
    return {label: str(value).replace(".", "-").replace("/", "_") for label, value in values.items()}


def owner_of(body: Mapping[str, Any]) -> Owner | None:
    description = body.get("description", "")
    if written := re.match(r"Managed by trustygen \(format (\d+)\)", description):
        require_format(body["name"], int(written[1]), _MARK_FORMAT)
    owner = re.fullmatch(r"Managed by trustygen \(format \d+\) for the cluster (\S+) in (\S+)\.", description)
    return Owner(owner[1], owner[2]) if owner else None
