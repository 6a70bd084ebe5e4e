"""Every check that a build runs."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.checks import cluster as cluster_checks
from trustygen.checks import files, flags, jobs, pods
from trustygen.findings import Finding
from trustygen.plan.model import Plan
from trustygen.spec.model import Cluster


def check_cluster(cluster: Cluster) -> Iterator[Finding]:
    yield from cluster_checks.check_cluster(cluster)


def check_plan(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    for check in (cluster_checks.check_plan, files.check_plan, flags.check_plan, pods.check_plan, jobs.check_plan):
        yield from check(cluster, plan)
