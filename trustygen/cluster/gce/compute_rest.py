"""The mechanics of Compute Engine's REST API: resources, lists and operations."""

from __future__ import annotations

import os
import uuid
from collections.abc import Mapping
from typing import Any

import requests

from trustygen.cluster.gce.compute_errors import COMPUTE_UNREACHABLE, ComputeError, operation_error, request_error
from trustygen.cluster.gce.credentials import authorized_session
from trustygen.cluster.gce.replies import items_of, require_fields
from trustygen.cluster.gce.transport import CONNECTIONS, ApiError, Json, Transport, ignoring
from trustygen.errors import DeadlineError, OperationError
from trustygen.findings import Code
from trustygen.waiting import polls, retry

OPERATION_TIMEOUT = Code(
    "operation-timeout",
    cause="A Compute Engine operation was still running when time ran out. It may yet finish.",
    cure="Run the command again.",
)

ENDPOINT_VARIABLE = "TRUSTYGEN_COMPUTE_ENDPOINT"
GOOGLE_ENDPOINT = "https://compute.googleapis.com"
_SLOW_ATTEMPTS = 10  # about two minutes
_OPERATION_SECONDS = 1800


def relative(link: str) -> str:
    """The path `projects/...`, from that or from a full link."""
    return link.partition("/compute/v1/")[2] or link


def last_part(link: str) -> str:
    return link.rpartition("/")[2]


class Rest(Transport):
    """A client of Compute Engine. Paths start with `projects/`."""

    read_seconds = 150  # Google holds a `wait` for up to two minutes

    def __init__(self, endpoint: str | None = None) -> None:
        self.endpoint = (endpoint or os.environ.get(ENDPOINT_VARIABLE) or GOOGLE_ENDPOINT).rstrip("/")
        super().__init__(authorized_session(self.endpoint), f"{self.endpoint}/compute/v1")
        self.session.mount(self.endpoint, requests.adapters.HTTPAdapter(pool_maxsize=CONNECTIONS))

    def get(self, path: str, **query: Any) -> Json:
        """Read a resource.

        Its name is always asked for, so that an empty reply cannot pass for one without `fields`.
        """
        if fields := query.get("fields"):
            query["fields"] = ",".join(dict.fromkeys(("name", *fields.split(","))))
        return self.read(path, "name", **query)

    def read(self, path: str, required: str, **query: Any) -> Json:
        """GET a reply, which must have the field `required`."""
        doing = f"read {_short(path)}"
        return require_fields(doing, self.call(doing, "GET", path, **query), required)

    def find(self, path: str, **query: Any) -> Json | None:
        with ignoring(404):
            return self.get(path, **query)
        return None

    def list_all(self, path: str, *, method: str = "GET", key: str = "items", **query: Any) -> list[Json]:
        doing = f"list {_short(path)}"
        return [item for page in self.pages(doing, method, path, **query) for item in items_of(doing, page, key)]

    def insert(self, collection: str, body: Mapping[str, Any]) -> None:
        self.change("POST", collection, body, doing=f"create {_short(collection)}/{body['name']}")

    def delete(self, path: str) -> None:
        """Delete a resource. A 404 counts as success."""
        with ignoring(404):
            self.change("DELETE", path, doing=f"delete {_short(path)}")

    def change(
        self,
        method: str,
        path: str,
        body: Mapping[str, Any] | None = None,
        *,
        doing: str | None = None,
        takes_request_id: bool = True,
        **query: Any,
    ) -> None:
        """Make a change, and wait until its operation is done."""
        action = doing or f"change {_short(path)}"

        def operate() -> None:
            # Retries of one request share an id, so it acts once. An operation that failed needs a new one.
            request_id = {"requestId": str(uuid.uuid4())} if takes_request_id else {}
            operation = self._await_operation(action, self.call(action, method, path, body, **query, **request_id))
            if "error" in operation:
                raise operation_error(action, operation)

        retry(operate, ComputeError, lambda error: error.is_transient_operation, attempts=_SLOW_ATTEMPTS)

    def _await_operation(self, doing: str, operation: Json) -> Json:
        path = relative(operation["selfLink"])
        for _ in polls(_OPERATION_SECONDS, 0.5):  # `wait` may return at once when Google is busy
            if operation.get("status") != "DONE":
                operation = self.call(doing, "POST", f"{path}/wait")
            if operation.get("status") == "DONE":
                return operation
        raise DeadlineError(OPERATION_TIMEOUT.error(f"Compute Engine is still trying to {doing}"))

    def _attempts(self, error: ApiError, method: str, path: str) -> int:
        if isinstance(error, ComputeError):
            if path.endswith("/getGuestAttributes"):
                return 1  # quick retries would use up the machine's own allowance
            # Rates are counted by the minute, and a resource that is not ready is in the middle of another operation.
            if error.is_rate_limit or (error.reason == "resourceNotReady" and method != "GET"):
                return _SLOW_ATTEMPTS
        return super()._attempts(error, method, path)

    def _no_answer(self, doing: str, cause: Exception) -> OperationError:
        if isinstance(cause, ValueError):
            message = f"cannot {doing}: Compute Engine's endpoint {self.endpoint!r} is not a URL"
            return OperationError(COMPUTE_UNREACHABLE.error(message, hint=f"see {ENDPOINT_VARIABLE}"))
        return ApiError(COMPUTE_UNREACHABLE.error(f"cannot {doing}: no answer from {self.endpoint}"))

    def _refusal(self, doing: str, status: int, error: Json | None) -> OperationError:
        return request_error(doing, status, error)


def _short(path: str) -> str:
    """Shorten projects/P/zones/Z/instances/web to instances/web."""
    parts = path.split("/")
    return "/".join(parts[3:] if parts[2:3] == ["global"] else parts[4:]) or path
