"""Every check that a build runs. A package of checks starts in its module `check`."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.checks import files
from trustygen.checks.cluster import check as whole
from trustygen.checks.flags import check as flags
from trustygen.checks.jobs import check as jobs
from trustygen.checks.pods import check as pods
from trustygen.findings import Finding
from trustygen.plan.model import Plan
from trustygen.spec.model import Cluster


def check_cluster(cluster: Cluster) -> Iterator[Finding]:
    yield from whole.check_cluster(cluster)


def check_plan(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    for module in (whole, files, flags, pods, jobs):
        yield from module.check_plan(cluster, plan)
