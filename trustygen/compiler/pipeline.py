"""Builds checked bundles from spec files: spec -> Cluster -> Plan -> Bundle, with the checks reading each."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from trustygen.compiler.checks import suite
from trustygen.compiler.checks.cluster.check import check_cluster
from trustygen.compiler.checks.credentials import check_secret_copies
from trustygen.compiler.checks.waivers import without_waived
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.emit.release import make_bundle
from trustygen.compiler.layout import DEFAULT_POOL
from trustygen.compiler.plan.model import Plan
from trustygen.compiler.plan.planner import Planner
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.load import read_spec
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.spec.workloads import Renderer
from trustygen.errors import InputError, collecting
from trustygen.findings import Code, Finding, did_you_mean, has_errors, in_reading_order

NOTHING_TO_BUILD = Code(
    "nothing-to-build",
    cause="The spec has no machine of that role: its master is external, or it has no pools.",
    cure="Build the other role, or change the spec.",
)
WHICH_POOL = Code(
    "which-pool",
    cause="--pool names no pool of the spec, or is missing where the spec has several.",
    cure="Name one of the spec's pools.",
)


@dataclass(frozen=True)
class Build:
    """The result of a build. `plans` and `bundles` are in the same order: the masters first, then each pool."""

    cluster: Cluster
    plans: tuple[Plan, ...]
    bundles: tuple[Bundle, ...]
    warnings: tuple[Finding, ...]


def load_cluster(
    files: Sequence[Path] = (), overrides: Sequence[str] = (), renderer: Renderer | None = None
) -> tuple[Cluster, list[Finding]]:
    """The cluster and the warnings about its spec. With no files, cluster.yaml is read where present."""
    cluster, findings = _read(files, overrides, renderer)
    return cluster, _warnings_or_raise(cluster, check_cluster(cluster), findings)


def build_spec(
    files: Sequence[Path] = (),
    overrides: Sequence[str] = (),
    role: str = "all",
    secrets: Path | None = None,
    renderer: Renderer | None = None,
) -> Build:
    cluster, findings = _read(files, overrides, renderer)
    return build_cluster(cluster, role, findings, secrets)


def build_cluster(
    cluster: Cluster, role: str = "all", earlier: Iterable[Finding] = (), secrets: Path | None = None
) -> Build:
    """Plan, check and emit a cluster. If any finding is an error, raises InputError with all, `earlier` too.

    `secrets` is the secrets folder, unless that is the default one. It is read only to see that no file holds a part.
    """
    planner = Planner(cluster)
    waivable = list(check_cluster(cluster))
    plans: list[Plan] = []
    bundles: list[Bundle] = []
    with collecting(planner.problems):
        for group in _groups(cluster, role):
            plans.append(planner.plan(group))
            seen = cluster.as_seen_by(group)
            bundles.append(make_bundle(seen, plans[-1]))
            waivable += suite.check_group(seen, plans[-1], bundles[-1])
            if any(problem.code == "runaway-template" for problem in planner.problems):
                break  # it would use up its time limit again for every pool
        else:
            planner.check_state_names()
    waivable += check_secret_copies(cluster, (file for bundle in bundles for file in bundle.files), secrets)
    warnings = _warnings_or_raise(cluster, waivable, [*earlier, *planner.problems])
    return Build(cluster, tuple(plans), tuple(bundles), tuple(warnings))


def choose_pool(cluster: Cluster, wanted: str | None, *, any_will_do: bool = False) -> str | None:
    """The wanted pool; else `default`, the only one, or the first if `any_will_do`. None if there are none."""
    if wanted is None and DEFAULT_POOL in cluster.pools:
        return DEFAULT_POOL
    if wanted is None and (any_will_do or len(cluster.pools) <= 1):
        return next(iter(cluster.pools), None)
    if wanted in cluster.pools:
        return wanted
    message = "the spec has several pools" if wanted is None else f"the spec has no pool {wanted!r}"
    hint = did_you_mean(wanted or "", cluster.pools) or f"choose with --pool: {', '.join(cluster.pools) or 'none'}"
    raise InputError(WHICH_POOL.error(message, cluster.origin("pools"), hint))


def _read(files: Sequence[Path], overrides: Sequence[str], renderer: Renderer | None) -> tuple[Cluster, list[Finding]]:
    cluster, findings = read_spec(files, overrides)
    if cluster is None:
        raise InputError(*in_reading_order(findings))
    return replace(cluster, renderer=renderer), findings


def _groups(cluster: Cluster, role: str) -> tuple[Group, ...]:
    choices = {"master": cluster.masters, "node": tuple(cluster.node_groups.values()), "all": cluster.groups}
    if role not in choices:
        raise ValueError(f"role must be master, node or all, not {role!r}")
    if not choices[role]:
        origin = cluster.origin("master", "external") if role == "master" else cluster.origin("pools")
        raise InputError(
            NOTHING_TO_BUILD.error(f"this spec has no {'machine' if role == 'all' else role} to build", origin)
        )
    return choices[role]


def _warnings_or_raise(cluster: Cluster, waivable: Iterable[Finding], problems: list[Finding]) -> list[Finding]:
    """Apply waivers to the checks' findings, add the rendering's `problems`, and raise on any error."""
    fatal = [finding for finding in problems if finding.severity == "error"]
    warnings = [finding for finding in problems if finding.severity == "warning"]
    findings = in_reading_order(without_waived(cluster, [*warnings, *waivable], fatal))
    if has_errors(findings):
        raise InputError(*findings)
    return findings
