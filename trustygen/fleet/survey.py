"""What Compute Engine holds of a cluster. It is the only state there is."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trustygen.errors import InputError
from trustygen.findings import Code
from trustygen.fleet.model import DISK, GROUP, INSTANCE, KINDS, Kind, Owner, Resource, owner_of, path_of
from trustygen.gce.compute import Compute
from trustygen.gce.compute_rest import Json, relative
from trustygen.gce.parallel import each
from trustygen.layout import pool_base_name
from trustygen.spec.model import Cluster

OTHER_ZONE = Code(
    "other-zone",
    cause="The project has a cluster of this name in another zone. A cluster cannot move.",
    cure="Set gce.zone back, or give the new cluster another name.",
)


@dataclass(frozen=True)
class Live:
    """By path. `foreign` have names like ours, without our mark."""

    ours: Mapping[str, Resource]
    foreign: Mapping[str, Resource]
    machines: Mapping[str, list[Json]]  # of each of our groups

    def of_kind(self, kind: Kind) -> list[Resource]:
        return [resource for resource in self.ours.values() if resource.kind == kind]


def survey(compute: Compute, cluster: Cluster) -> Live:
    compute.get(compute.path("zone"), fields="name")  # a wrong project or zone is one error, not one for each list
    ours, foreign = {}, {}
    for resources in each(lambda kind: _named_like_ours(compute, cluster, kind), KINDS):
        for resource in resources:
            owner = owner_of(resource.body)
            if owner == Owner(cluster.name, compute.zone):
                ours[resource.path] = resource
            elif owner and owner.cluster == cluster.name:
                message = f"the cluster {cluster.name} is in {owner.zone}, not in {compute.zone}"
                hint = "set the zone back, or choose another name"
                raise InputError(OTHER_ZONE.error(message, cluster.origin("gce", "zone"), hint))
            else:
                foreign[resource.path] = resource
    groups = [resource for resource in ours.values() if resource.kind == GROUP]
    return Live(ours, foreign, dict(each(lambda group: (group.path, machines_of(compute, group.name)), groups)))


def machines_of(compute: Compute, group: str) -> list[Json]:
    """Those that are there to stay."""
    leaving = ("DELETING", "ABANDONING")
    return [machine for machine in compute.managed_instances(group) if machine.get("currentAction") not in leaving]


def template_of(machine: Mapping[str, Any]) -> str:
    return relative(machine.get("version", {}).get("instanceTemplate", ""))


def group_template(group: Resource) -> str:
    return relative(group.body["versions"][0]["instanceTemplate"])


def _named_like_ours(compute: Compute, cluster: Cluster, kind: Kind) -> list[Resource]:
    # Each node has an instance and a disk too, and those are its group's business.
    ending = "-master(-pd)?" if kind in (INSTANCE, DISK) else "(-.*)?"
    resources = []
    for body in compute.list_all(path_of(cluster, kind), filter=f"name eq '{cluster.name}{ending}'"):
        pool = body["name"].removeprefix(pool_base_name(cluster.name, "")) if kind == GROUP else None
        resources.append(Resource(kind, path_of(cluster, kind, body["name"]), body, pool))
    return resources
