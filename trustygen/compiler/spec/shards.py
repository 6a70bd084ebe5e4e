"""Divides a pool among managed instance groups: one for each zone, and more where one cannot hold its share."""

from __future__ import annotations

from dataclasses import dataclass

from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster

LARGEST_GROUP = 1000  # Google's limit for a zonal managed instance group


@dataclass(frozen=True)
class Shard:
    """One managed instance group, with its part of the pool's sizes."""

    name: str
    zone: str
    size: int  # for an autoscaled pool, what it starts with
    min_size: int
    max_size: int


def shards_of(cluster: Cluster, group: Group) -> list[Shard]:
    """The pool's instance groups; none without a zone. They fill up in turn, so that growing moves no machine."""
    pool, zones = cluster.pool_of(group), sorted(cluster.zones_of(group))
    room = LARGEST_GROUP - pool.surge
    most = (pool.max_size or max(room * len(zones), pool.initial_size)) if pool.size is None else pool.size
    shards = []
    for position, zone in enumerate(zones):
        shares = [len(range(position, total, len(zones))) for total in (pool.initial_size, pool.min_size or 0, most)]
        for index, taken in enumerate(range(0, max(1, shares[-1]), room)):
            is_plain = index == 0 and (len(zones) == 1 or zone == cluster.gce.zone)
            suffix = "" if is_plain else f"-{zone.rpartition('-')[2]}{index + 1 if index else ''}"
            sizes = (max(0, min(room, share - taken)) for share in shares)
            shards.append(Shard(group.resource_name + suffix, zone, *sizes))
    return shards
