"""Every check that a build runs on a group of machines. A package of checks starts in its module `check`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from trustygen.compiler.checks import files, host, jobs, ports, state, timers, versions
from trustygen.compiler.checks.cluster import check as whole
from trustygen.compiler.checks.flags import check as flags
from trustygen.compiler.checks.pods import check as pods
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.layout import MAX_USER_DATA_BYTES
from trustygen.compiler.plan.model import File, Plan
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding

USER_DATA_TOO_LARGE = Code(
    "user-data-too-large",
    cause=f"The cloud-config is larger than the {MAX_USER_DATA_BYTES:,} bytes that Compute Engine allows a metadata "
    "value, even with only what a machine needs to fetch its release: our bootstrap, its settings and your CAs.",
    cure="Name fewer certificates under host.ca_certificates, or put them into the image.",
)


def check_group(cluster: Cluster, plan: Plan, bundle: Bundle) -> Iterator[Finding]:
    # A secret's file takes its path, and may be named by a flag, like any other. Its bytes are not known here.
    secrets = (File(file.path, b"", file.mode, file.origin) for file in plan.secret_files)
    yield from check_plan(cluster, replace(plan, files=(*bundle.files, *secrets)))
    yield from jobs.check_files(cluster, bundle.files)
    yield from _check_size(bundle)


def check_plan(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    for module in (whole, host, state, files, flags, pods, ports, timers, versions):
        yield from module.check_plan(cluster, plan)


def _check_size(bundle: Bundle) -> Iterator[Finding]:
    if len(bundle.cloud_config) <= MAX_USER_DATA_BYTES:
        return
    yield USER_DATA_TOO_LARGE.error(
        f"the user-data of {bundle.name} takes {len(bundle.cloud_config):,} bytes, "
        f"and Compute Engine allows {MAX_USER_DATA_BYTES:,}",
        hint=USER_DATA_TOO_LARGE.cure,
    )
