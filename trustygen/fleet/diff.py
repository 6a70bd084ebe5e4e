"""The live cluster against the spec, whether `up` made it or `inject` did."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from trustygen.findings import Finding
from trustygen.fleet.changes import Change, Rollout
from trustygen.fleet.proposal import propose
from trustygen.fleet.releases import ReleaseChange, against_deployed, injected_machines
from trustygen.fleet.survey import survey
from trustygen.gce.compute import Compute, compute_for
from trustygen.pipeline import Build
from trustygen.progress import SILENT, Progress
from trustygen.secrets.store import open_secrets


@dataclass(frozen=True)
class Difference:
    changes: tuple[Change, ...] = ()
    rollouts: tuple[Rollout, ...] = ()
    releases: tuple[ReleaseChange, ...] = ()
    warnings: tuple[Finding, ...] = ()


def against_live(
    build: Build,
    secrets_folder: Path,
    *,
    compute: Compute | None = None,
    storage_endpoint: str | None = None,
    progress: Progress = SILENT,
) -> Difference:
    cluster = build.cluster
    compute = compute or compute_for(cluster)
    with progress.task("comparing the spec with Compute Engine"):
        live = survey(compute, cluster)
        injected = injected_machines(compute, cluster, build.bundles, live)
        releases = tuple(against_deployed(injected, storage_endpoint))
        if injected and not live.ours:
            return Difference(releases=releases)
        proposal = propose(build, open_secrets(cluster, secrets_folder), compute, storage_endpoint)
    return Difference(proposal.changes, proposal.rollouts, proposal.releases + releases, proposal.warnings)
