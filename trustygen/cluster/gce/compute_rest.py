"""The mechanics of Compute Engine's REST API: credentials, retries, pages and operations."""

from __future__ import annotations

import os
import random
import time
import uuid
from collections.abc import Mapping
from typing import Any

import google.auth.exceptions
import requests

from trustygen.cluster.gce.compute_errors import COMPUTE_UNREACHABLE, ComputeError, operation_error, request_error
from trustygen.cluster.gce.credentials import authorized_session, credentials_refused, is_emulator
from trustygen.cluster.gce.replies import items_of, read_reply, require_fields
from trustygen.errors import DeadlineError, OperationError
from trustygen.findings import Code

OPERATION_TIMEOUT = Code(
    "operation-timeout",
    cause="A Compute Engine operation was still running when time ran out. It may yet finish.",
    cure="Run the command again.",
)

ENDPOINT_VARIABLE = "TRUSTYGEN_COMPUTE_ENDPOINT"
GOOGLE_ENDPOINT = "https://compute.googleapis.com"
CONNECTIONS = 16
FIRST_PAUSE = 0.5  # seconds before the first retry; each later one doubles it
_ATTEMPTS, _SLOW_ATTEMPTS = 6, 10  # about 12 seconds, and two minutes
_TIMEOUTS = (10, 150)  # to connect, and to read: Google holds a `wait` for up to two minutes
_OPERATION_SECONDS = 1800

Json = dict[str, Any]


def relative(link: str) -> str:
    """`projects/...`, from that or from a full link."""
    return link.partition("/compute/v1/")[2] or link


def last_part(link: str) -> str:
    return link.rpartition("/")[2]


class Rest:
    """Paths start with `projects/`. Safe to share between threads."""

    def __init__(self, endpoint: str | None = None) -> None:
        self.endpoint = (endpoint or os.environ.get(ENDPOINT_VARIABLE) or GOOGLE_ENDPOINT).rstrip("/")
        self._session: requests.Session = authorized_session(self.endpoint)
        self._session.mount(self.endpoint, requests.adapters.HTTPAdapter(pool_maxsize=CONNECTIONS))

    def get(self, path: str, **query: Any) -> Json:
        """A resource. It always has its name, so that an empty reply cannot pass for one without the `fields`."""
        if fields := query.get("fields"):
            query["fields"] = ",".join(dict.fromkeys(("name", *fields.split(","))))
        return self.read(path, "name", **query)

    def read(self, path: str, required: str, **query: Any) -> Json:
        """Any reply to a GET, which must have the field `required`."""
        doing = f"read {_short(path)}"
        return require_fields(doing, self._call("GET", path, query, None, doing), required)

    def find(self, path: str, **query: Any) -> Json | None:
        try:
            return self.get(path, **query)
        except ComputeError as error:
            if error.status == 404:
                return None
            raise

    def list_all(self, path: str, *, method: str = "GET", key: str = "items", **query: Any) -> list[Json]:
        items: list[Json] = []
        doing = f"list {_short(path)}"
        while True:
            page = self._call(method, path, query, None, doing)
            items += items_of(doing, page, key)
            if not page.get("nextPageToken"):
                return items
            query["pageToken"] = page["nextPageToken"]

    def ask(self, service: str, path: str, body: Mapping[str, Any]) -> Json:
        """One POST to another of Google's APIs, without retries. A stand-in serves those under /SERVICE."""
        root = f"{self.endpoint}/{service}" if is_emulator(self.endpoint) else f"https://{service}.googleapis.com"
        return self._send("POST", f"{root}/{path}", {}, body, f"ask {service}")

    def insert(self, collection: str, body: Mapping[str, Any]) -> None:
        self.change("POST", collection, body, doing=f"create {_short(collection)}/{body['name']}")

    def delete(self, path: str) -> None:
        """Delete a resource. A 404 counts as success."""
        try:
            self.change("DELETE", path, doing=f"delete {_short(path)}")
        except ComputeError as error:
            if error.status != 404:
                raise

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
        doing = doing or f"change {_short(path)}"
        for attempt in range(_SLOW_ATTEMPTS):
            # Retries of one request share an id, so it acts once. An operation that failed needs a new one.
            if takes_request_id:
                query["requestId"] = str(uuid.uuid4())
            operation = self._finish(self._call(method, path, query, body, doing), doing)
            if "error" not in operation:
                return
            error = operation_error(doing, operation)
            if not error.is_passing_operation or attempt == _SLOW_ATTEMPTS - 1:
                raise error
            pause(attempt)

    def _finish(self, operation: Json, doing: str) -> Json:
        require_fields(doing, operation, "selfLink")
        deadline = time.monotonic() + _OPERATION_SECONDS
        waits = 0
        while operation.get("status") != "DONE":
            if time.monotonic() > deadline:
                raise DeadlineError(OPERATION_TIMEOUT.error(f"Compute Engine is still trying to {doing}"))
            if waits:  # `wait` may return at once when Google is busy
                pause(0)
            waits += 1
            operation = self._call("POST", relative(operation["selfLink"]) + "/wait", {}, None, doing)
        return operation

    def _call(self, method: str, path: str, query: Mapping[str, Any], body: Any, doing: str) -> Json:
        attempt = 0
        while True:
            try:
                return self._send(method, f"{self.endpoint}/compute/v1/{path}", query, body, doing)
            except OperationError as error:
                if attempt + 1 >= _attempts_for(error, method, path):
                    raise
            pause(attempt)
            attempt += 1

    def _send(self, method: str, url: str, query: Mapping[str, Any], body: Any, doing: str) -> Json:
        try:
            reply = self._session.request(method, url, params=query, json=body, timeout=_TIMEOUTS)
        except google.auth.exceptions.RefreshError as error:
            raise credentials_refused() from error
        except (requests.RequestException, google.auth.exceptions.TransportError) as error:
            if isinstance(error, ValueError):
                message = f"cannot {doing}: Compute Engine's endpoint {self.endpoint!r} is not a URL"
                raise OperationError(COMPUTE_UNREACHABLE.error(message, hint=f"see {ENDPOINT_VARIABLE}")) from error
            raise _NoAnswer(COMPUTE_UNREACHABLE.error(f"cannot {doing}: no answer from {self.endpoint}")) from error
        if reply.ok:
            return read_reply(doing, reply.content)
        raise request_error(doing, reply.status_code, _decoded(reply))


class _NoAnswer(OperationError):
    """The request may or may not have arrived."""


def _attempts_for(error: OperationError, method: str, path: str) -> int:
    if not isinstance(error, ComputeError):
        return _ATTEMPTS if isinstance(error, _NoAnswer) else 1
    if path.endswith("/getGuestAttributes"):
        return 1  # quick retries would use up the machine's own allowance
    # Rates are counted by the minute, and a resource that is not ready is in the middle of another operation.
    if error.is_rate_limit or (error.reason == "resourceNotReady" and method != "GET"):
        return _SLOW_ATTEMPTS
    return _ATTEMPTS if error.is_passing else 1


def pause(attempt: int) -> None:
    time.sleep(FIRST_PAUSE * min(2**attempt, 64) * random.uniform(0.5, 1))


def _decoded(reply: requests.Response) -> Any:
    try:
        return reply.json()
    except ValueError:
        return None


def _short(path: str) -> str:
    """`instances/web`, from projects/P/zones/Z/instances/web."""
    parts = path.split("/")
    return "/".join(parts[3:] if parts[2:3] == ["global"] else parts[4:]) or path
