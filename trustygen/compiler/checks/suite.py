"""Every check that a build runs on a group of machines. A package of checks starts in its module `check`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from trustygen.compiler.checks import audit, files, host, size, versions
from trustygen.compiler.checks.cluster import check as whole
from trustygen.compiler.checks.flags import check as flags
from trustygen.compiler.checks.jobs import check as jobs
from trustygen.compiler.checks.pods import check as pods
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.plan.model import File, Plan
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Finding


def check_group(cluster: Cluster, plan: Plan, bundle: Bundle) -> Iterator[Finding]:
    # A secret's file takes its path, and may be named by a flag, like any other. Its bytes are not known here.
    secrets = (File(file.path, b"", file.mode, file.origin) for file in plan.secret_files)
    yield from check_plan(cluster, replace(plan, files=(*bundle.files, *secrets)))
    yield from jobs.check_files(cluster, bundle.files)
    yield from size.check_bundle(bundle)


def check_plan(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    for module in (whole, host, audit, files, flags, pods, versions):
        yield from module.check_plan(cluster, plan)
