"""Filters, pages and partial replies."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from trustygen.lab.localcloud.messages import HttpError

Mask = dict[str, "Mask"]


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
