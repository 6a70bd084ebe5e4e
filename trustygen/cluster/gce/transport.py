"""The one way to call Google's JSON APIs: signed requests, checked replies, retries and pages."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import google.auth.exceptions
import requests

from trustygen.cluster.gce.credentials import credentials_refused
from trustygen.cluster.gce.replies import read_reply
from trustygen.errors import OperationError
from trustygen.findings import Finding
from trustygen.waiting import retry

CONNECTIONS = 16
ATTEMPTS = 6  # about 12 seconds
TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}

Json = dict[str, Any]


class ApiError(OperationError):
    """A failed call. `status` is HTTP's, or None without an answer. `reason` is Google's name for it, as ABORTED."""

    def __init__(self, *findings: Finding, status: int | None = None, reason: str = "") -> None:
        super().__init__(*findings)
        self.status, self.reason = status, reason

    @property
    def is_transient(self) -> bool:
        return self.status is None or self.status in TRANSIENT_STATUSES


@contextmanager
def ignoring(*statuses: int) -> Iterator[None]:
    """Suppress the ApiError that has one of these HTTP statuses."""
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


class Transport(ABC):
    """A client of the API at `root`, which threads may share. A subclass words the errors, as "cannot {doing}"."""

    read_seconds = 60

    def __init__(self, session: requests.Session, root: str) -> None:
        self.session, self.root = session, root
        self.headers: dict[str, str] = {}

    def call(self, doing: str, method: str, path: str, body: Mapping[str, Any] | None = None, **query: Any) -> Json:
        """Send a request, and repeat it after a transient failure."""
        return retry(
            lambda: self.send(doing, method, path, body, **query),
            ApiError,
            attempts=lambda error: self._attempts(error, method, path),
        )

    def pages(self, doing: str, method: str, path: str, **query: Any) -> Iterator[Json]:
        yield (page := self.call(doing, method, path, **query))
        while token := page.get("nextPageToken"):
            yield (page := self.call(doing, method, path, **query, pageToken=token))

    def send(self, doing: str, method: str, path: str, body: Mapping[str, Any] | None = None, **query: Any) -> Json:
        """Send a request once."""
        url, headers, timeout = f"{self.root}/{path}", self.headers, (10, self.read_seconds)
        try:
            reply = self.session.request(method, url, params=query, json=body, headers=headers, timeout=timeout)
        except google.auth.exceptions.RefreshError as error:
            raise credentials_refused() from error
        except (requests.RequestException, google.auth.exceptions.TransportError) as error:
            raise self._no_answer(doing, error) from error
        if reply.ok:
            return read_reply(doing, reply.content)
        if headers and "USER_PROJECT_DENIED" in reply.text:  # naming a quota project takes serviceusage.services.use
            self.headers = {}
            return self.send(doing, method, path, body, **query)
        raise self._refusal(doing, reply.status_code, _error_in(reply))

    def _attempts(self, error: ApiError, method: str, path: str) -> int:
        return ATTEMPTS if error.is_transient else 1

    @abstractmethod
    def _no_answer(self, doing: str, cause: Exception) -> OperationError:
        """The error for a request that may or may not have arrived."""

    @abstractmethod
    def _refusal(self, doing: str, status: int, error: Json | None) -> OperationError:
        """The error for an HTTP status. `error` is the reply's field of that name, if it has one."""


def _error_in(reply: requests.Response) -> Json | None:
    try:
        error = reply.json()["error"]
    except (ValueError, LookupError, TypeError):
        return None
    return error if isinstance(error, dict) else None
