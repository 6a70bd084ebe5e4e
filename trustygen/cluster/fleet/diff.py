"""Compares the spec with the live cluster, whether `up` made it or `inject` did; or one build with another."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from trustygen.cluster.deploy.versions import check_master_step, check_nodes_keep_up, parse_version
from trustygen.cluster.fleet.deployed import injected_machines, lags
from trustygen.cluster.fleet.preflight import Preflight
from trustygen.cluster.fleet.proposal import Proposal, SettingChange, propose, with_bare_pods
from trustygen.cluster.fleet.releases import against_deployed, between_builds, unstaged
from trustygen.cluster.fleet.survey import survey
from trustygen.cluster.fleet.without_secrets import NOT_COMPARED, secrets_if_present
from trustygen.cluster.gce.compute import compute_for
from trustygen.compiler.emit.dist import Dist
from trustygen.compiler.pipeline import Build
from trustygen.compiler.targets import Version
from trustygen.errors import InputError
from trustygen.findings import Finding, Origin
from trustygen.progress import SILENT, Progress


def against_live(
    build: Build,
    secrets_folder: Path,
    *,
    require_secrets: bool = False,
    progress: Progress = SILENT,
) -> tuple[Proposal, bool]:
    """The difference, and whether the secrets were compared."""
    cluster = build.cluster
    compute = compute_for(cluster)
    with progress.task("comparing the spec with Compute Engine"):
        live = survey(compute, cluster, needs_access=False)
        injected = injected_machines(compute, build, live)
        releases, lost = tuple(against_deployed(injected)), unstaged(injected)
        if injected and not live.ours:
            return Proposal(releases=releases, lags=lags(injected), unstaged=lost), False
        secrets = secrets_if_present(cluster, secrets_folder, required=require_secrets)
        proposal = with_bare_pods(propose(build, secrets, compute, Preflight(read_only=True)), cluster, secrets)
    if secrets is None:
        progress.note(NOT_COMPARED)
    return replace(
        proposal,
        releases=proposal.releases + releases,
        lags=proposal.lags + lags(injected),
        unstaged=tuple({item.url: item for item in lost + proposal.unstaged}.values()),
    ), secrets is not None


def between_dists(old: Dist, new: Dist, version_origin: Origin | None = None) -> tuple[Proposal, bool]:
    """The difference, and whether both builds record their settings. Raises on a step that `up` would refuse."""
    if refusals := list(_check_versions(old, new, version_origin)):
        raise InputError(*refusals)
    names = sorted({bundle.name for bundle in old.bundles} & {bundle.name for bundle in new.bundles})
    recorded = [name for name in names if name in old.settings and name in new.settings]
    # A key that only one of them records comes from another version of trustygen, and says nothing of the spec.
    settings = {
        SettingChange(key, old.settings[name][key], value)
        for name in recorded
        for key, value in new.settings[name].items()
        if old.settings[name].get(key, value) != value
    }
    releases = tuple(between_builds(old.bundles, new.bundles))
    return Proposal(releases=releases, settings=tuple(sorted(settings))), recorded == names


def roles_not_compared(old: Dist, new: Dist) -> set[str]:
    """The roles that only one build has. Builds that share no role are compared whole."""
    before, after = ({str(bundle.role) for bundle in dist.bundles} for dist in (old, new))
    return before ^ after if before & after else set()


def _check_versions(old: Dist, new: Dist, origin: Origin | None) -> Iterator[Finding]:
    if not (wanted := _master_version(new)):
        return
    refusals = list(check_master_step(_master_version(old), wanted, origin))
    yield from refusals
    for bundle in () if refusals else old.bundles:
        if bundle.pool and _master_version(old):
            yield from check_nodes_keep_up(bundle.pool, parse_version(bundle.kubernetes), wanted, origin)


def _master_version(dist: Dist) -> Version | None:
    """A build of nodes alone has it among its settings, unless its master is external."""
    versions = [bundle.kubernetes for bundle in dist.bundles if bundle.role == "master"]
    versions += (settings.get("kubernetes", "") for settings in dist.settings.values())
    return parse_version(versions[0]) if versions else None
