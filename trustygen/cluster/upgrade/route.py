"""The steps from what runs to the spec, and the pools that each replaces. Nothing here asks the cloud."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from trustygen.cluster.fleet.selection import Selection
from trustygen.cluster.gce.machine_metadata import System
from trustygen.cluster.upgrade.running import Running
from trustygen.compiler.downloads import pinned_version
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.spec.target import allowed_skew
from trustygen.compiler.targets import Version


@dataclass(frozen=True)
class Step:
    before: Version  # of the masters
    version: Version
    pools: frozenset[str]  # those that it takes to its own version, or makes or removes
    held: frozenset[str]  # the others
    is_last: bool  # it applies the spec itself

    @property
    def changes_minor(self) -> bool:
        return self.version.minor != self.before.minor

    @property
    def selection(self) -> Selection:
        return Selection(held=self.held)


def system_of(cluster: Cluster) -> System:
    return System(cluster.os.init, cluster.runtime)


def pool_version(cluster: Cluster, pool: str, masters: Version) -> Version:
    """The version that a pool gets beside these masters: theirs, unless the spec keeps it further back."""
    own = cluster.pools[pool].kubernetes
    return own if own and own.minor < masters.minor else masters


def find_route(cluster: Cluster, running: Running, *, prepare: bool = False) -> list[Step]:
    """The steps in order. With `prepare`, the first stays at the running minor even if nothing here calls for that."""
    start, goal = running.version, cluster.kubernetes
    every = frozenset({*cluster.pools, *running.pools})
    if goal.minor <= start.minor:  # `up` refuses a downgrade
        return [Step(start, goal, every, frozenset(), is_last=True)]

    nodes = {name: pool.oldest for name, pool in running.pools.items()}
    stays = prepare or not running.is_settled or running.systems - {system_of(cluster)} or _behind(nodes, start)
    # Pools that come, go or change their account cannot wait, as the masters admit only what the spec has.
    urgent = {name for name in every if name not in running.pools or running.pools[name].is_disowned}
    steps, before = [], start
    for minor in range(start.minor + (not stays), goal.minor):
        version = max(start, pinned_version(minor) or Version(minor, 0))
        due = frozenset({*urgent, *_behind(nodes, version)})
        steps.append(Step(before, version, due, every - due, is_last=False))
        every = every - (due - cluster.pools.keys())
        nodes = {name: pool_version(cluster, name, version) if name in due else nodes[name] for name in every}
        before, urgent = version, set()
    return [*steps, Step(before, goal, every, frozenset(), is_last=True)]


def _behind(nodes: dict[str, Version], masters: Version) -> Collection[str]:
    """The pools that the next minor of these masters would leave too far behind."""
    following = Version(masters.minor + 1, 0)
    return [name for name, own in nodes.items() if following.minor - own.minor > allowed_skew(following)]
