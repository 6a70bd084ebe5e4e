"""Finds a plan that takes most of a cluster's nodes away."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from trustygen.cluster.fleet.kinds.managed_group import MANAGED_GROUP, is_autoscaled, pool_of
from trustygen.cluster.fleet.model import Live, Resource
from trustygen.cluster.fleet.selection import Selection
from trustygen.cluster.gce.managed_groups import template_of
from trustygen.compiler.checks.machine_types import machine_size
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding
from trustygen.wording import counted

CAPACITY_LOSS = Code(
    "capacity-loss",
    cause="The plan leaves the nodes less than half of their CPUs or memory, so evicted pods may find no room.",
    cure="Add the new machines first: a pool with `size: auto` starts with one. If it is meant, pass --allow-loss.",
)


def check_capacity(cluster: Cluster, wanted: Sequence[Resource], live: Live, selection: Selection) -> Iterator[Finding]:
    before: Counter[str] = Counter()
    after: Counter[str] = Counter()
    for group in live.of_kind(MANAGED_GROUP):
        templates = (live.ours.get(template_of(machine)) for machine in live.machines[group.path] if "id" in machine)
        types = [template.body["properties"]["machineType"] for template in templates if template]
        before.update(types)
        after.update(() if selection.takes(pool_of(cluster, live, group)) else types)
    for group in (item for item in wanted if item.kind == MANAGED_GROUP and selection.takes(item.group.pool)):
        keeps_its_size = is_autoscaled(cluster, group) and group.path in live.machines
        size = len(live.machines[group.path]) if keeps_its_size else group.body["targetSize"]
        after[group.group.hardware.machine_type] += size
    for measure, (old, new) in _totals(before, after).items():
        if 2 * new < old:
            machines = f"{counted(before.total(), 'node')} to {after.total()}"
            message = f"this takes the cluster from {machines}, with {new / old:.0%} of their {measure}"
            yield CAPACITY_LOSS.warning(message, cluster.origin("pools"), CAPACITY_LOSS.cure)
            return


def _totals(before: Counter[str], after: Counter[str]) -> dict[str, list[int]]:
    """The CPUs and memory before and after, or the number of machines if a type's size is not known."""
    sizes = {name: size for name in (*before, *after) if (size := machine_size(name)) and size.memory}
    if sizes.keys() != {*before, *after}:
        return {"number": [before.total(), after.total()]}
    return {
        "CPUs": [sum(sizes[name].cpus * count for name, count in side.items()) for side in (before, after)],
        "memory": [sum((sizes[name].memory or 0) * count for name, count in side.items()) for side in (before, after)],
    }
