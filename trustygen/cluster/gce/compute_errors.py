"""Compute Engine's refusals, in plain words."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from trustygen.cluster.gce.org_policy import constraint_in, policy_refusal
from trustygen.cluster.gce.transport import TRANSIENT_STATUSES, ApiError
from trustygen.findings import Code, Finding

QUOTA_EXCEEDED = Code(
    "quota-exceeded",
    cause="The project's Compute Engine quota does not cover the request.",
    cure="Ask Google for more of the quota that the message names, or ask for less. Then run the command again.",
)
ZONE_EXHAUSTED = Code(
    "zone-exhausted",
    cause="The zone has no machines of this type to spare.",
    cure="Try again later, or choose another machine type.",
)
COMPUTE_DENIED = Code(
    "compute-denied",
    cause="Compute Engine does not accept the credentials, or they lack a permission.",
    cure="Log in again, or grant the permission that the message names. See docs/reference/permissions.md.",
)
COMPUTE_DISABLED = Code(
    "compute-disabled",
    cause="The Compute Engine API is not enabled in the project.",
    cure="Run `gcloud services enable compute.googleapis.com`.",
)
COMPUTE_NOT_FOUND = Code(
    "compute-not-found",
    cause="Compute Engine has no such resource.",
    cure="Check the name, gce.project and gce.zone.",
)
COMPUTE_REFUSED = Code(
    "compute-refused", cause="Compute Engine refused a request.", cure="The message gives Google's reason."
)
COMPUTE_UNREACHABLE = Code(
    "compute-unreachable",
    cause="Compute Engine did not answer, or kept answering that it is busy.",
    cure="Check the network, and run the command again: it goes on where it stopped.",
)

_BUSY_REASONS = {"rateLimitExceeded", "userRateLimitExceeded"}
_BUSY_OPERATION_CODES = {"RESOURCE_NOT_READY", "RESOURCE_OPERATION_RATE_EXCEEDED", "INTERNAL_ERROR"}


class ComputeError(ApiError):
    """Compute Engine's refusal. `reason` is camelCase from a request, and UPPER_CASE from an operation."""

    def __init__(self, doing: str, status: int, reason: str, detail: str) -> None:
        super().__init__(_explain(doing, status, reason, detail), status=status, reason=reason)
        self.detail = detail

    @property
    def is_transient(self) -> bool:
        return super().is_transient or self.is_rate_limit

    @property
    def is_rate_limit(self) -> bool:
        return self.status == 429 or self.reason in _BUSY_REASONS

    @property
    def is_transient_operation(self) -> bool:
        return self.reason in _BUSY_OPERATION_CODES

    @property
    def is_conflict(self) -> bool:
        """Whether someone changed the resource after we read its fingerprint. A policy refuses with the same status."""
        is_unmet = self.status == 412 and self.reason in ("conditionNotMet", "CONDITION_NOT_MET")
        return is_unmet and not constraint_in(self.detail)


def zone_unreachable(doing: str, zone: str) -> ComputeError:
    return ComputeError(
        doing, 503, "", f"the zone {zone} is unreachable, and the cluster may have machines or disks there"
    )


def operation_error(doing: str, operation: Mapping[str, Any]) -> ComputeError:
    errors = operation["error"].get("errors") or [{}]
    detail = " ".join(error.get("message", "") for error in errors)
    return ComputeError(doing, operation.get("httpErrorStatusCode", 400), errors[0].get("code", ""), detail)


def _explain(doing: str, status: int, reason: str, detail: str) -> Finding:
    detail = " ".join(detail.split())
    start = f"cannot {doing}"
    if reason in ("quotaExceeded", "QUOTA_EXCEEDED"):
        if quota := re.search(r"Quota '(\w+)' exceeded\. Limit: (\d+)(?:\.0)? (globally|in \w+ [-\w]+)", detail):
            detail = f"the project's quota of {quota[2]} {quota[1]} {quota[3]} is used up"
        hint = "ask for more under IAM & Admin, Quotas in the Cloud console, or ask for less; then run this again"
        return QUOTA_EXCEEDED.error(f"{start}: {detail}", hint=hint)
    if reason.startswith("ZONE_RESOURCE_POOL_EXHAUSTED"):
        hint = "try again later, or choose another machine type"
        return ZONE_EXHAUSTED.error(f"{start}: the zone has no such machines to spare", hint=hint)
    if reason == "accessNotConfigured":
        hint = "run `gcloud services enable compute.googleapis.com`"
        return COMPUTE_DISABLED.error(f"{start}: the project has not enabled the Compute Engine API", hint=hint)
    if status in TRANSIENT_STATUSES or reason in _BUSY_REASONS:
        return COMPUTE_UNREACHABLE.error(f"{start}: Compute Engine keeps answering: {detail}", hint="run this again")
    if forbidden := policy_refusal(COMPUTE_REFUSED, doing, detail):
        return forbidden
    if status == 401:
        hint = "run `gcloud auth application-default login`"
        return COMPUTE_DENIED.error(f"{start}: Google does not accept your credentials", hint=hint)
    if status == 403 or reason == "SERVICE_ACCOUNT_ACCESS_DENIED":
        if permission := re.search(r"Required '([\w.]+)' permission", detail):
            detail = f"your account lacks the permission {permission[1]}"
        return COMPUTE_DENIED.error(f"{start}: {detail}", hint="docs/reference/permissions.md lists the roles")
    if status == 404:
        if missing := re.search(r"The resource '([^']+)' was not found", detail):
            detail = f"{missing[1]} does not exist"
        return COMPUTE_NOT_FOUND.error(f"{start}: {detail}")
    return COMPUTE_REFUSED.error(f"{start}: {detail}")
