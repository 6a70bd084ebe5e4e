"""What a build would give to a tree, old or new, and where in the spec each value comes from."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from trustygen.compiler.layout import DEFAULT_POOL, node_group_name, pool_base_name
from trustygen.compiler.plan.legacy.pillar import derived_grains, derived_pillar, grains_for, pillar_for
from trustygen.compiler.plan.legacy.pods import component_of
from trustygen.compiler.plan.legacy.recipe import SUPPORT, WORKLOADS, requests_of
from trustygen.compiler.plan.modern import modern_recipe
from trustygen.compiler.saltbase.tree import Tree, open_tree
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.data_folders import data_folder


@dataclass(frozen=True)
class TreeInputs:
    pillar: Mapping[str, Any]
    grains: Mapping[str, Any]
    under: tuple[str, ...]
    sources: dict[str, str]  # by pillar.KEY and grains.KEY
    context_sources: Callable[[str], Mapping[str, str]]  # by destination, then by name


def tree_inputs(cluster: Cluster, group: Group, tree: Tree) -> TreeInputs:
    if group in cluster.groups:
        cluster = cluster.as_seen_by(group)
    under: tuple[str, ...] = WORKLOADS
    if cluster.kubernetes.has_saltbase or cluster.master.external or tree.is_from_kubernetes:
        pillar, grains, under = pillar_for(cluster), grains_for(cluster, group), (*WORKLOADS, *SUPPORT)
        derived = {"pillar": derived_pillar(cluster), "grains": derived_grains(cluster, group)}
        sources = {
            f"{root}.{key}": "trustygen's default" if entry.source == "a default" else f"derived from {entry.source}"
            for root, entries in derived.items()
            for key, entry in entries.items()
        }
    else:
        recipe = modern_recipe(cluster, group, open_tree(data_folder("manifests")), "")
        pillar, grains = dict(recipe.pillar), dict(recipe.grains)
        sources = dict.fromkeys(("pillar.trustygen", *(f"grains.{key}" for key in grains)), "derived from the spec")
    sources |= {f"pillar.{key}": "the spec's pillar" for key in cluster.pillar}
    sources |= {f"grains.{key}": "the spec's grains" for key in cluster.grains}

    def context_sources(destination: str) -> dict[str, str]:
        name = component_of(destination)
        return {key: f"components.{name}.{key.replace('limit', 'request')}" for key in requests_of(cluster, name)}

    return TreeInputs(pillar, grains, under, sources, context_sources)


def a_group_of_each_role(cluster: Cluster) -> tuple[Group, Group]:
    """A master and a node group, made up where the spec has none, so that a tree can be shown for either role."""
    (master, *_) = replace(cluster, master=replace(cluster.master, external=None)).masters
    name, resource_name = node_group_name(DEFAULT_POOL), pool_base_name(cluster.name, DEFAULT_POOL)
    made_up = Group("node", name, resource_name, master.zone, master.hardware, pool=DEFAULT_POOL)
    return master, next(iter(cluster.node_groups.values()), made_up)
