"""Every check that a build runs. A package of checks starts in its module `check`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from trustygen.checks import audit, files, host, size, versions
from trustygen.checks.cluster import check as whole
from trustygen.checks.flags import check as flags
from trustygen.checks.jobs import check as jobs
from trustygen.checks.pods import check as pods
from trustygen.emit.bundle import Bundle
from trustygen.findings import Finding
from trustygen.plan.model import File, Plan
from trustygen.spec.model import Cluster


def check_cluster(cluster: Cluster) -> Iterator[Finding]:
    yield from whole.check_cluster(cluster)


def check_group(cluster: Cluster, plan: Plan, bundle: Bundle) -> Iterator[Finding]:
    # A secret's file takes its path, and may be named by a flag, like any other. Its bytes are not known here.
    secrets = (File(file.path, b"", file.mode, file.origin) for file in plan.secret_files)
    yield from check_plan(cluster, replace(plan, files=(*bundle.files, *secrets)))
    yield from jobs.check_files(cluster, bundle.files)
    yield from size.check_bundle(bundle)


def check_plan(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    for module in (whole, host, audit, files, flags, pods, versions):
        yield from module.check_plan(cluster, plan)
