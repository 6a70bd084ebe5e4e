"""What has to happen to each resource."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from trustygen.findings import Code, Finding
from trustygen.fleet.compare import differences, external_address, hardware_differences, metadata_differences
from trustygen.fleet.model import (
    ADDRESS,
    DISK,
    GROUP,
    INSTANCE,
    NETWORK,
    SERVICES_LABEL,
    SUBNET,
    TEMPLATE,
    Resource,
    proven_labels,
)
from trustygen.fleet.survey import Live, group_template, template_of
from trustygen.spec.model import Cluster
from trustygen.wording import counted

CANNOT_CHANGE = Code(
    "cannot-change",
    cause="A running cluster cannot change its network, its ranges or its master's address, and a disk cannot shrink.",
    cure="Set the value back. For a cluster with other values, run `trustygen down --delete-disk` first.",
)

Action = Literal["create", "update", "replace", "delete", "keep"]


@dataclass(frozen=True)
class Change:
    action: Action
    resource: Resource
    details: tuple[str, ...] = ()

    def order(self) -> tuple[bool, int, str]:
        is_deleted = self.action == "delete"
        return is_deleted, -self.resource.kind.rank if is_deleted else self.resource.kind.rank, self.resource.path


@dataclass(frozen=True)
class Rollout:
    """The machines of a pool that must be drained."""

    pool: str
    replaced: int
    removed: int
    batch: int


def resource_changes(
    cluster: Cluster, wanted: Sequence[Resource], live: Live, account: str
) -> tuple[list[Change], list[Finding]]:
    """For all but the master; and the differences that no change can mend."""
    changes, refusals = [], []
    for resource in wanted:
        found = live.ours.get(resource.path)
        if resource.kind == INSTANCE or (found and resource.kind == TEMPLATE):
            continue
        if found is None:
            changes.append(Change("create", resource, _creation_details(resource, live, account)))
        elif resource.kind == DISK and (services := _other_services(cluster, found)):
            message = f"the cluster's Services have their addresses from {services}, which cannot change"
            refusals.append(CANNOT_CHANGE.error(message, cluster.origin("network", "services"), "set it back"))
        elif details := differences(resource, found) + _resizing(cluster, resource, found):
            shrinks = resource.kind == DISK and int(resource.body["sizeGb"]) < int(found.body["sizeGb"])
            if shrinks or resource.kind in (NETWORK, SUBNET, ADDRESS):
                hint = "set it back, or make a new cluster"
                refusals.append(CANNOT_CHANGE.error(f"the {resource} cannot change: {'; '.join(details)}", hint=hint))
            else:
                changes.append(Change("update", resource, tuple(details)))
    paths = {resource.path for resource in wanted}
    changes += (deletion(resource, live) for path, resource in live.ours.items() if path not in paths)
    return changes, refusals


def deletion(resource: Resource, live: Live) -> Change:
    count = len(live.machines.get(resource.path, ()))
    return Change("delete", resource, (f"with {counted(count, 'machine')}",) if count else ())


def master_change(wanted: Resource, live: Live, account: str) -> Change | None:
    found = live.ours.get(wanted.path)
    if found is None:
        return Change("create", wanted)
    if details := hardware_differences(wanted.body, found.body, account):
        return Change("replace", wanted, tuple(details))
    details = metadata_differences(wanted.body, found.body)
    if _address_differs(wanted, found, live):
        details.append("external address: " + ("set" if external_address(wanted.body) else "removed"))
    if found.body.get("status") == "TERMINATED":
        details.append("it is stopped, and will be started")
    return Change("update", wanted, tuple(details)) if details else None


def pool_rollout(cluster: Cluster, group: Resource, live: Live) -> Rollout | None:
    pool, machines = cluster.pools[group.pool or ""], live.machines.get(group.path, [])
    surplus = 0 if pool.size is None else max(0, len(machines) - pool.size)
    stale = sum(template_of(machine) != group_template(group) for machine in machines)
    return Rollout(pool.name, max(0, stale - surplus), surplus, pool.update_batch) if stale or surplus else None


def _address_differs(wanted: Resource, found: Resource, live: Live) -> bool:
    config, present = external_address(wanted.body), external_address(found.body)
    if not (config and present):
        return bool(config or present)
    reserved = {address.body["address"]: address.path for address in live.of_kind(ADDRESS)}
    return config.get("natIP") != reserved.get(present.get("natIP"))


def _other_services(cluster: Cluster, disk: Resource) -> str | None:
    label: str = disk.body.get("labels", {}).get(SERVICES_LABEL, "")
    return None if label in ("", proven_labels(cluster)[SERVICES_LABEL]) else label.replace("-", ".").replace("_", "/")


def _resizing(cluster: Cluster, wanted: Resource, found: Resource) -> list[str]:
    if wanted.kind != GROUP or cluster.pools[wanted.pool or ""].size in (None, found.body["targetSize"]):
        return []
    return [f"size: {found.body['targetSize']} -> {wanted.body['targetSize']}"]


def _creation_details(resource: Resource, live: Live, account: str) -> tuple[str, ...]:
    if resource.kind == GROUP:
        return (counted(resource.body["targetSize"], "machine"),)
    if "sourceRanges" in resource.body:
        ports = resource.body["allowed"][0].get("ports")
        return (f"{f'port {ports[0]}' if ports else 'all ports'} from {', '.join(resource.body['sourceRanges'])}",)
    group = next((group for group in live.of_kind(GROUP) if group.pool == resource.pool), None)
    if group is None or (earlier := live.ours.get(group_template(group))) is None:
        return ()
    new, old = resource.body["properties"], earlier.body["properties"]
    details = hardware_differences(new, old, account) + metadata_differences(new, old)
    if bool(external_address(new)) != bool(external_address(old)):
        details.append("external address: " + ("set" if external_address(new) else "removed"))
    return tuple(details)
