"""What has to happen to each resource, and to each pool's machines."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from trustygen.cluster.deploy.guards import CANNOT_CHANGE
from trustygen.cluster.fleet.forms import every_field_of
from trustygen.cluster.fleet.kinds.instance import INSTANCE
from trustygen.cluster.fleet.kinds.managed_group import MANAGED_GROUP, batch_size, pool_of, size_after
from trustygen.cluster.fleet.model import Comparison, Difference, Live, Resource, Update
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Finding
from trustygen.wording import counted

Action = Literal["create", "update", "replace", "delete", "keep"]


@dataclass(frozen=True)
class Change:
    action: Action
    resource: Resource
    details: tuple[str, ...] = ()
    updates: tuple[Update, ...] = field(default=(), repr=False)

    @property
    def makes_master(self) -> bool:
        return self.action in ("create", "replace") and self.resource.kind == INSTANCE

    def order(self) -> tuple[bool, int, str]:
        is_deleted = self.action == "delete"
        return is_deleted, -self.resource.kind.rank if is_deleted else self.resource.kind.rank, self.resource.path


@dataclass(frozen=True)
class Rollout:
    """The machines of a pool that must be drained, or updated in place."""

    pool: str
    replaced: int
    removed: int
    batch: int
    surge: int = 0
    updated: int = 0  # in place

    @property
    def drains(self) -> bool:
        return bool(self.replaced or self.removed)


def resource_changes(wanted: Sequence[Resource], context: Comparison) -> tuple[list[Change], list[Finding]]:
    """The changes to apply, and an error for each difference in a field that cannot change."""
    changes, refusals, live = [], [], context.live
    for resource in wanted:
        if (found := live.ours.get(resource.path)) is None:
            changes.append(Change("create", resource, tuple(resource.kind.creation_details(resource, context))))
            continue
        differences = _compare(resource, found, context)
        if refused := [item for item in differences if item.remedy == "refuse"]:
            message = f"the {resource} cannot change: {'; '.join(item.text for item in refused)}"
            origins = (context.cluster.origin(*item.spec_path) for item in refused if item.spec_path)
            hint = "set it back, or make a new cluster"
            refusals.append(CANNOT_CHANGE.error(message, next(filter(None, origins), None), hint))
        elif reasons := tuple(item.text for item in differences if item.remedy == "replace"):
            changes.append(Change("replace", resource, reasons))
        elif differences:
            updates = dict.fromkeys(item.remedy for item in differences if callable(item.remedy))
            changes.append(Change("update", resource, tuple(item.text for item in differences), tuple(updates)))
    paths = {resource.path for resource in wanted}
    changes += (deletion(resource, live) for path, resource in live.ours.items() if path not in paths)
    return sorted(changes, key=Change.order), refusals


def deletion(resource: Resource, live: Live) -> Change:
    count = len(live.machines.get(resource.path, ()))
    return Change("delete", resource, (f"with {counted(count, 'machine')}",) if count else ())


def rollouts(cluster: Cluster, wanted: Sequence[Resource], live: Live, *, in_place: bool = False) -> Iterator[Rollout]:
    """The rollouts of the spec's pools, then those of pools that were removed from the spec."""
    groups = {resource.path: resource for resource in wanted if resource.kind == MANAGED_GROUP}
    outdated: Counter[str] = Counter()
    surplus: Counter[str] = Counter()
    batches = {}
    for path, group in groups.items():
        pool, machines = str(group.group.pool), live.machines.get(path, [])
        extra = max(0, len(machines) - size_after(cluster, live, group))
        outdated[pool] += max(0, sum(machine.template != group.template for machine in machines) - extra)
        surplus[pool] += extra
        batches[pool] = batch_size(group)
    for group in (group for group in live.of_kind(MANAGED_GROUP) if group.path not in groups):
        pool = pool_of(cluster, live, group)
        surplus[pool] += len(live.machines[group.path])
        batches.setdefault(pool, batch_size(group))
    for pool, batch in batches.items():
        if outdated[pool] and in_place:
            yield Rollout(pool, 0, surplus[pool], batch, updated=outdated[pool])
        elif outdated[pool] or surplus[pool]:
            surge = cluster.pools[pool].surge if outdated[pool] else 0
            yield Rollout(pool, outdated[pool], surplus[pool], batch, surge)


def _compare(resource: Resource, found: Resource, context: Comparison) -> list[Difference]:
    with every_field_of(resource.body, f"the comparison of the {resource}") as body:
        body.ignore("name", "description")  # the survey found it by these
        return list(resource.kind.compare(resource, body, dict(found.body), context))
