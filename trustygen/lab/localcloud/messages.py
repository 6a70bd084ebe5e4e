"""Requests and replies, as the local servers see them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from io import BufferedIOBase
from typing import Any
from urllib.parse import parse_qs

_LARGEST_LOGGED_BODY = 1 << 20


@dataclass
class Request:
    method: str
    path: str  # still percent-encoded
    query: Mapping[str, str]
    headers: Mapping[str, str] = field(repr=False)  # names in lower case
    body: bytes = field(repr=False)
    caller: str  # the address that it came from
    status: int | None = None  # in the log: the reply's, once there is one
    raw_query: str = field(default="", repr=False)

    def every(self, parameter: str) -> list[str]:
        """All values of a query parameter that may repeat."""
        return parse_qs(self.raw_query).get(parameter, [])

    def json(self) -> Any:
        return json.loads(self.body) if self.body else {}

    @property
    def token(self) -> str | None:
        scheme, _, token = self.headers.get("authorization", "").partition(" ")
        return token if scheme == "Bearer" else None

    def for_log(self) -> Request:
        return replace(self, body=self.body if len(self.body) <= _LARGEST_LOGGED_BODY else b"")


@dataclass(frozen=True)
class Response:
    status: int = 200
    body: bytes | memoryview = field(default=b"", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict)

    def write_body(self, stream: BufferedIOBase) -> None:
        stream.write(self.body)


def json_response(value: Any, status: int = 200) -> Response:
    return Response(status, json.dumps(value).encode(), {"Content-Type": "application/json; charset=UTF-8"})


class HttpError(Exception):
    """A refusal, sent in the form that Google's JSON APIs use."""

    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.status, self.reason, self.message = status, reason, message

    def response(self) -> Response:
        detail = {"message": self.message, "domain": "global", "reason": self.reason}
        return json_response({"error": {"code": self.status, "message": self.message, "errors": [detail]}}, self.status)


class RpcError(HttpError):
    """A refusal in the form of Google's newer APIs: a status by name, and perhaps a reason among its details."""

    def __init__(self, status: int, name: str, message: str, reason: str = "") -> None:
        super().__init__(status, reason, message)
        self.name = name

    def response(self) -> Response:
        details = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": self.reason}]
        error = {"code": self.status, "message": self.message, "status": self.name}
        return json_response({"error": error | ({"details": details} if self.reason else {})}, self.status)
