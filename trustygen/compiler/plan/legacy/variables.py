"""The variables that a tree reads, and where each gets its value."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trustygen.compiler.plan.legacy.inputs import a_group_of_each_role, tree_inputs
from trustygen.compiler.saltbase.diagnostics import UNSET_VARIABLE
from trustygen.compiler.saltbase.rendering import parse
from trustygen.compiler.saltbase.states import Source, find_sources, managed_files
from trustygen.compiler.saltbase.top import Problems, full_pillar
from trustygen.compiler.saltbase.tree import Tree, open_tree
from trustygen.compiler.saltbase.variables import variables_read
from trustygen.compiler.spec.model import Cluster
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
    for group in a_group_of_each_role(cluster):
        inputs = tree_inputs(cluster, group, tree)
        pillar = full_pillar(tree, inputs.pillar, inputs.grains)
        known = dict.fromkeys((f"pillar.{key}" for key in pillar), "the tree's own pillar") | inputs.sources
        problems = Problems()
        found = find_sources(tree, {"pillar": pillar, "grains": inputs.grains}, inputs.under, problems)
        # An unset variable is the very thing to list.
        problems.findings = [finding for finding in problems.findings if finding.code != UNSET_VARIABLE.name]
        problems.check()
        missed |= _missing_variables(tree, inputs.pillar, inputs.grains, inputs.under)
        for name, text, source in _templates(tree, found):
            context = _context_sources(tree, source, inputs.context_sources(source.path)) if source else {}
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


def _context_sources(tree: Tree, source: Source, overrides: Mapping[str, str]) -> dict[str, str]:
    state = _short(tree, source.state.file.rendered.name)
    return {**dict.fromkeys(source.context, f"the context in {state}"), **overrides}


def _templates(tree: Tree, found: list[Source]) -> Iterator[tuple[str, str, Source | None]]:
    if top := tree.states.read("top.sls"):
        yield *top, None
    for state in dict.fromkeys(source.state.file.rendered for source in found):
        yield state.name, state.source, None
    for source in found:
        if source.is_template:
            yield source.name, source.text, source
