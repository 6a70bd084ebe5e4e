"""Checks the user's own etcd image and runtime downloads against the table of known-bad versions."""

from __future__ import annotations

import re
from collections.abc import Iterator

from trustygen.compiler import known_bad
from trustygen.compiler.plan.images import etcd_container
from trustygen.compiler.plan.model import Plan
from trustygen.compiler.spec.model import ArtifactSource, Cluster
from trustygen.findings import Code, Finding, Origin

KNOWN_BAD_VERSION = Code(
    "known-bad-version",
    cause="An etcd image, or the runtime or runc under `artifacts`, is by its tag or name a release that can lose data "
    "or lets a container take over the host.",
    cure="Delete the setting to get the pinned release, or name a mended one. Waive the finding for a patched build.",
)


def check_plan(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    artifacts = {cluster.runtime: cluster.artifacts.runtime, "runc": cluster.artifacts.runc}
    for program, source in artifacts.items():
        if source:
            yield from _faults(program, _version_in_name(program, source), source.origin)
    # The API server of an old saltbase tree cannot use a mended etcd.
    if cluster.kubernetes.is_modern and (found := etcd_container(plan.pods)):
        image, in_manifest = found
        is_from_spec = image == cluster.components["etcd"].image
        origin = cluster.origin("components", "etcd", "image") if is_from_spec else in_manifest
        yield from _faults("etcd", known_bad.etcd_version(image), origin)


def _version_in_name(program: str, source: ArtifactSource) -> str | None:
    """The version as publishers write it: docker-18.06.1-ce.tgz, or runc/releases/download/v1.3.0/runc.amd64."""
    pattern = rf"\b{program}(?:-static)?(?:[-_.]|/releases/download/|/)v?({known_bad.RELEASE})(?![0-9])"
    names = [source.path.name] if source.path else source.urls
    return next((match[1] for name in names if (match := re.search(pattern, name))), None)


def _faults(program: str, version: str | None, origin: Origin | None) -> Iterator[Finding]:
    faults = {fix: fault for fault in known_bad.faults_of(program) if version and (fix := fault.fix_for(version))}
    if faults:
        effects = ", and ".join(f"{fault.effect} ({fault.id})" for fault in faults.values())
        hint = f"use {max(faults, key=known_bad.ordinal)} or later, or leave the choice to trustygen"
        yield KNOWN_BAD_VERSION.error(f"{program} {version} {effects}", origin, hint)
