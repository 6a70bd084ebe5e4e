"""Requests and replies, as the local servers see them, with the filters, pages and field masks of Google's APIs."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from io import BufferedIOBase
from typing import Any
from urllib.parse import parse_qs

_LARGEST_LOGGED_BODY = 1 << 20
Mask = dict[str, "Mask"]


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


def page(items: Sequence[Mapping[str, Any]], query: Mapping[str, str], size: int, key: str = "items") -> dict[str, Any]:
    """One page of the filtered items. As at Google, an empty page lacks the key."""
    if query.get("filter"):
        items = [item for item in items if _matches(item, query["filter"])]
    token = re.fullmatch(r"from-(\d+)", query.get("pageToken") or "from-0")
    if not token:
        raise HttpError(400, "invalid", "Invalid value for field 'pageToken'.")
    start = int(token[1])
    end = start + min(size, int(query.get("maxResults", size)))
    reply: dict[str, Any] = {key: list(items[start:end])} if items[start:end] else {}
    return reply | ({"nextPageToken": f"from-{end}"} if end < len(items) else {})


def _matches(item: Any, expression: str) -> bool:
    """Whether an item meets a filter of one comparison: `FIELD = VALUE`, or `FIELD eq REGEX`."""
    parts = re.fullmatch(r"""([-\w.]+)\s*(=|\seq\s)\s*["']?([^\s"']+?)['"]?""", expression.strip())
    if not parts:
        raise HttpError(400, "invalid", f"Invalid value for field 'filter': '{expression}'.")
    for name in parts[1].split("."):
        item = item.get(name, "") if isinstance(item, Mapping) else ""
    return item == parts[3] if parts[2] == "=" else bool(re.fullmatch(parts[3], item))


def only_fields(value: Any, fields: str) -> Any:
    """Apply a mask such as `nextPageToken,items(name,metadata/fingerprint)`."""
    root: Mask = {}
    enclosing, current = [root], root
    for token in re.findall(r"[^,/()\s]+|[,()]", fields):
        if token == "(":
            enclosing.append(current)
        elif token == ")":
            enclosing.pop()
        elif token == ",":
            current = enclosing[-1]
        else:
            current = current.setdefault(token, {})
    return _masked(value, root)


def _masked(value: Any, mask: Mask) -> Any:
    if mask and isinstance(value, list):
        return [_masked(item, mask) for item in value]
    if mask and isinstance(value, dict):
        return {name: _masked(item, mask[name]) for name, item in value.items() if name in mask}
    return value
