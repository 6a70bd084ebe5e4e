"""The variables that a tree reads, and where each gets its value."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trustygen.compiler.layout import DEFAULT_POOL, node_group_name, pool_base_name
from trustygen.compiler.plan.legacy.pillar import derived_grains, derived_pillar, grains_for, pillar_for
from trustygen.compiler.plan.legacy.pods import component_of
from trustygen.compiler.plan.legacy.recipe import SUPPORT, WORKLOADS, requests_of
from trustygen.compiler.plan.modern import modern_recipe
from trustygen.compiler.saltbase.diagnostics import UNSET_VARIABLE
from trustygen.compiler.saltbase.states import Source, find_sources, managed_files
from trustygen.compiler.saltbase.template import parse
from trustygen.compiler.saltbase.top import Problems, full_pillar
from trustygen.compiler.saltbase.tree import Tree, open_tree
from trustygen.compiler.saltbase.variables import variables_read
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.data_folders import data_folder
from trustygen.errors import InputError

OPTIONAL = "nothing; the tree can do without it"


@dataclass(frozen=True)
class Variable:
    name: str  # pillar.KEY, grains.KEY, or a name from a state's context
    source: str  # in plain words; empty when nothing sets it and a template needs it
    files: tuple[str, ...]


def describe_variables(tree_path: Path, cluster: Cluster) -> list[Variable]:
    """List the variables of top.sls, and of the states and templates that the pillar selects for either role."""
    tree = open_tree(tree_path)
    files: dict[str, set[str]] = {}
    sources: dict[str, set[str]] = {}
    missed: set[str] = set()
    for group in _a_group_of_each_role(cluster):
        seen = cluster.as_seen_by(group) if group in cluster.groups else cluster
        given, grains, under, from_spec = _tree_inputs(seen, group, tree)
        pillar = full_pillar(tree, given, grains)
        known = dict.fromkeys((f"pillar.{key}" for key in pillar), "the tree's own pillar") | from_spec
        problems = Problems()
        found = find_sources(tree, {"pillar": pillar, "grains": grains}, under, problems)
        # An unset variable is the very thing to list.
        problems.findings = [finding for finding in problems.findings if finding.code != UNSET_VARIABLE.name]
        problems.check()
        missed |= _missing_variables(tree, given, grains, under)
        for name, text, source in _templates(tree, found):
            context = _context_sources(seen, tree, source) if source else {}
            for variable, optional in variables_read(parse(name, text)).items():
                files.setdefault(variable, set()).add(_short(tree, name))
                origin = context.get(variable) or known.get(variable) or (OPTIONAL if optional else "")
                sources.setdefault(variable, set()).add(origin)
    return [
        Variable(name, _summary(sources[name], name in missed), tuple(sorted(files[name]))) for name in sorted(files)
    ]


def _missing_variables(
    tree: Tree, pillar: Mapping[str, Any], grains: Mapping[str, Any], under: tuple[str, ...]
) -> set[str]:
    """The pillar keys and grains for whose lack a build would stop."""
    try:
        managed_files(tree, pillar, grains, under)
    except InputError as error:
        return {finding.message.partition(" ")[0] for finding in error.findings if finding.code == UNSET_VARIABLE.name}
    return set()


def _summary(sources: set[str], missed: bool) -> str:
    if missed or ("" in sources and OPTIONAL not in sources):
        return ""
    return "; ".join(sorted(sources - {"", OPTIONAL})) or OPTIONAL


def _short(tree: Tree, name: str) -> str:
    """The path by which the tree itself knows the file."""
    return name.removeprefix(f"{tree.name}/").removeprefix("../").split("salt/", 1)[-1]


def _context_sources(cluster: Cluster, tree: Tree, source: Source) -> dict[str, str]:
    state, name = _short(tree, source.state.file.rendered.name), component_of(source.path)
    requests = {key: f"components.{name}.{key.replace('limit', 'request')}" for key in requests_of(cluster, name)}
    return dict.fromkeys(source.context, f"the context in {state}") | requests


def _templates(tree: Tree, found: list[Source]) -> Iterator[tuple[str, str, Source | None]]:
    if top := tree.states.read("top.sls"):
        yield *top, None
    for state in dict.fromkeys(source.state.file.rendered for source in found):
        yield state.name, state.source, None
    for source in found:
        if source.is_template:
            yield source.name, source.text, source


def _tree_inputs(
    cluster: Cluster, group: Group, tree: Tree
) -> tuple[Mapping[str, Any], Mapping[str, Any], tuple[str, ...], dict[str, str]]:
    """A build's pillar, grains and wanted folders for the tree, and the source of each pillar.KEY and grains.KEY."""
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
    return pillar, grains, under, sources


def _a_group_of_each_role(cluster: Cluster) -> tuple[Group, Group]:
    """A master and a node group, made up where the spec has none, so that a tree can be shown for either role."""
    (master, *_) = replace(cluster, master=replace(cluster.master, external=None)).masters
    name, resource_name = node_group_name(DEFAULT_POOL), pool_base_name(cluster.name, DEFAULT_POOL)
    made_up = Group("node", name, resource_name, master.zone, master.hardware, pool=DEFAULT_POOL)
    return master, next(iter(cluster.node_groups.values()), made_up)
