"""A read-only plan, for a user who may not list the machines' accounts or their grants."""

from __future__ import annotations

from collections.abc import Sequence

from trustygen.cluster.fleet.model import Live, Resource
from trustygen.cluster.fleet.survey import refusal_of, uses_managed_accounts
from trustygen.cluster.gce.google_api import API_DISABLED
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding

ACCESS_NOT_COMPARED = Code(
    "access-not-compared",
    cause="You may not list the service accounts or read the bucket's policy, so the plan shows no change to them.",
    cure="Ask for iam.serviceAccounts.list on the project, and storage.buckets.getIamPolicy on the bucket.",
)


def without_hidden(cluster: Cluster, live: Live, wanted: Sequence[Resource]) -> tuple[list[Resource], list[Finding]]:
    """The resources that can be compared, and a warning for each kind that cannot.

    Those of machines that have our accounts are taken to be in place, and any others to be missing.
    """
    if any(finding.code == API_DISABLED.name for finding in live.hidden.values()):
        raise refusal_of(live.hidden, cluster)  # no `up` could apply the plan
    in_place = live.hidden if uses_managed_accounts(cluster, live) else {}
    warnings = [
        ACCESS_NOT_COMPARED.warning(f"{kind.title}s are not compared: {why.message}", hint=ACCESS_NOT_COMPARED.cure)
        for kind, why in live.hidden.items()
    ]
    return [resource for resource in wanted if resource.kind not in in_place], warnings
