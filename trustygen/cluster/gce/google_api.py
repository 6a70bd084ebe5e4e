"""Where Google's APIs other than Compute Engine's are, and their refusals in plain words."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.compute_errors import COMPUTE_DISABLED
from trustygen.cluster.gce.credentials import authorized_session, credentials_refused, is_emulator
from trustygen.cluster.gce.org_policy import policy_refusal
from trustygen.cluster.gce.replies import items_of
from trustygen.cluster.gce.transport import ApiError, Json, Transport
from trustygen.errors import OperationError
from trustygen.findings import Code, Finding

API_DISABLED = Code(
    "api-disabled",
    cause="The machines' accounts, or gce.secrets, need an API that the project has not enabled.",
    cure="Run the `gcloud services enable` command in the hint.",
)
API_DENIED = Code(
    "api-denied",
    cause="The credentials lack a permission of IAM, of the bucket or of Secret Manager.",
    cure="Grant the permission that the message names. docs/reference/permissions.md lists the roles.",
)
API_FAILED = Code(
    "api-failed",
    cause="IAM, Cloud Storage or Secret Manager refused a request, or did not answer.",
    cure="The message gives the reason. Run the command again: it goes on where it stopped.",
)


def with_one_command(findings: Iterable[Finding], project: str) -> tuple[Finding, ...]:
    """The findings with one for each disabled API, whose hints all give the command that enables every one of them."""
    disabled: dict[str, Finding] = {}
    others = []
    for finding in findings:
        named = re.search(r"\w+\.googleapis\.com", finding.hint or "")
        if named and finding.code in (API_DISABLED.name, COMPUTE_DISABLED.name):
            disabled.setdefault(named[0], finding)
        elif finding not in others:
            others.append(finding)
    hint = f"run `gcloud services enable {' '.join(sorted(disabled))} --project {project}`"
    return (*(replace(finding, hint=hint) for finding in disabled.values()), *others)


class GoogleApi(Transport):
    """A client of one service. Beside a stand-in for Compute Engine, it calls that under /SERVICE, and never Google."""

    def __init__(self, compute: Compute, service: str, endpoint: str | None = None) -> None:
        is_local = is_emulator(compute.endpoint)
        usual = f"{compute.endpoint}/{service}" if is_local else f"https://{service}.googleapis.com"
        self.service, self.project, self.endpoint = service, compute.project, (endpoint or usual).rstrip("/")
        session = compute.session if is_emulator(self.endpoint) == is_local else authorized_session(self.endpoint)
        super().__init__(session, f"{self.endpoint}/v1")

    def list_all(self, doing: str, path: str, key: str) -> list[Json]:
        return [item for page in self.pages(doing, "GET", path, pageSize=100) for item in items_of(doing, page, key)]

    def _no_answer(self, doing: str, cause: Exception) -> OperationError:
        return ApiError(API_FAILED.error(f"cannot {doing}: no answer from {self.endpoint}"))

    def _refusal(self, doing: str, status: int, error: Json | None) -> OperationError:
        if status == 401:
            return credentials_refused()
        refusal = error or {}
        detail = " ".join(refusal.get("message", f"HTTP {status}").split())
        reasons = {item.get("reason") for key in ("details", "errors") for item in refusal.get(key, ())}
        if reasons & {"SERVICE_DISABLED", "accessNotConfigured"}:
            name = f"{self.service}.googleapis.com"
            hint = f"run `gcloud services enable {name} --project {self.project}`"
            finding = API_DISABLED.error(f"cannot {doing}: the project has not enabled {name}", hint=hint)
        elif forbidden := policy_refusal(API_DENIED, doing, detail):
            finding = forbidden
        elif status == 403:
            finding = API_DENIED.error(
                f"cannot {doing}: {detail}", hint="docs/reference/permissions.md lists the roles"
            )
        else:
            finding = API_FAILED.error(f"cannot {doing}: {detail}")
        return ApiError(finding, status=status, reason=refusal.get("status", ""))
