"""JSON calls to IAM and Secret Manager, with retries, and their refusals in plain words."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import google.auth.exceptions
import requests

from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.compute_rest import Json, pause
from trustygen.cluster.gce.credentials import authorized_session, credentials_refused, is_emulator
from trustygen.cluster.gce.org_policy import constraint_in, explain_constraint
from trustygen.cluster.gce.replies import items_of, read_reply
from trustygen.errors import OperationError
from trustygen.findings import Code, Finding

API_DISABLED = Code(
    "api-disabled",
    cause="gce.iam or gce.secrets needs an API that the project has not enabled.",
    cure="Run the `gcloud services enable` command in the hint.",
)
API_DENIED = Code(
    "api-denied",
    cause="The credentials lack a permission of IAM or Secret Manager.",
    cure="Grant the permission that the message names. docs/team.md lists the roles.",
)
API_FAILED = Code(
    "api-failed",
    cause="IAM or Secret Manager refused a request, or did not answer.",
    cure="The message gives the reason. Run the command again: it goes on where it stopped.",
)

_ATTEMPTS = 6
_TIMEOUTS = (10, 60)
_PASSING_STATUSES = {None, 408, 429, 500, 502, 503, 504}
_session_for = lru_cache(maxsize=4)(authorized_session)


class ApiError(OperationError):
    """`status` is HTTP's, or None without an answer. `reason` is Google's name for it, such as ABORTED."""

    def __init__(self, *findings: Finding, status: int | None = None, reason: str = "") -> None:
        super().__init__(*findings)
        self.status, self.reason = status, reason


class GoogleApi:
    """Beside a stand-in for Compute Engine, it never calls Google: that stand-in serves it under /SERVICE."""

    def __init__(self, compute: Compute, service: str, endpoint: str | None = None) -> None:
        usual = (
            f"{compute.endpoint}/{service}" if is_emulator(compute.endpoint) else f"https://{service}.googleapis.com"
        )
        self.service, self.project, self.endpoint = service, compute.project, (endpoint or usual).rstrip("/")
        # IAM must be enabled in the quota project, whichever project it is asked about.
        self._headers = {"X-Goog-User-Project": compute.project} if service == "iam" else {}

    def call(self, doing: str, method: str, path: str, body: Mapping[str, Any] | None = None, **query: Any) -> Json:
        attempt = 0
        while True:
            try:
                return self._send(doing, method, path, body, query)
            except ApiError as error:
                if error.status not in _PASSING_STATUSES or attempt + 1 == _ATTEMPTS:
                    raise
            pause(attempt)
            attempt += 1

    def attempt(
        self, tolerated: int, doing: str, method: str, path: str, body: Any = None, **query: Any
    ) -> Json | None:
        """As `call`, but None for that status."""
        try:
            return self.call(doing, method, path, body, **query)
        except ApiError as error:
            if error.status != tolerated:
                raise
            return None

    def list_all(self, doing: str, path: str, key: str) -> list[Json]:
        items: list[Json] = []
        query: dict[str, Any] = {"pageSize": 100}
        while True:
            page = self.call(doing, "GET", path, **query)
            items += items_of(doing, page, key)
            if not page.get("nextPageToken"):
                return items
            query["pageToken"] = page["nextPageToken"]

    def _send(self, doing: str, method: str, path: str, body: Any, query: Mapping[str, Any]) -> Json:
        headers = self._headers
        try:
            reply = _session_for(self.endpoint).request(
                method, f"{self.endpoint}/v1/{path}", params=query, json=body, headers=headers, timeout=_TIMEOUTS
            )
        except google.auth.exceptions.RefreshError as error:
            raise credentials_refused() from error
        except (requests.RequestException, google.auth.exceptions.TransportError) as error:
            raise ApiError(API_FAILED.error(f"cannot {doing}: no answer from {self.endpoint}")) from error
        if reply.ok:
            return read_reply(doing, reply.content)
        if headers and "USER_PROJECT_DENIED" in reply.text:  # naming one takes serviceusage.services.use
            self._headers = {}
            return self._send(doing, method, path, body, query)
        try:
            answer = reply.json()
        except ValueError:
            answer = None
        if reply.status_code == 401:
            raise credentials_refused()
        refusal = answer.get("error") if isinstance(answer, dict) else None
        raise self._error(doing, reply.status_code, refusal if isinstance(refusal, dict) else {})

    def _error(self, doing: str, status: int, refusal: Json) -> ApiError:
        detail = " ".join(refusal.get("message", f"HTTP {status}").split())
        reasons = {item.get("reason") for key in ("details", "errors") for item in refusal.get(key, ())}
        if reasons & {"SERVICE_DISABLED", "accessNotConfigured"}:
            name = f"{self.service}.googleapis.com"
            hint = f"run `gcloud services enable {name} --project {self.project}`"
            finding = API_DISABLED.error(f"cannot {doing}: the project has not enabled {name}", hint=hint)
        elif constraint := constraint_in(detail):
            message, hint = explain_constraint(doing, constraint)
            finding = API_DENIED.error(message, hint=hint)
        elif status == 403:
            finding = API_DENIED.error(f"cannot {doing}: {detail}", hint="docs/team.md lists the roles")
        else:
            finding = API_FAILED.error(f"cannot {doing}: {detail}")
        return ApiError(finding, status=status, reason=refusal.get("status", ""))
