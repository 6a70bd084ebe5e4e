"""Looks into nested mappings and lists of unknown shape, such as a user's manifest or configuration."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

KeyPath = tuple[str | int, ...]


def value_at(data: Any, *keys: str, default: Any = None) -> Any:
    """Return the value under these keys, or `default` where a key is missing or a parent is no mapping."""
    for key in keys:
        if not isinstance(data, Mapping) or key not in data:
            return default
        data = data[key]
    return data


def list_at(data: Any, *keys: str) -> list[Any]:
    """Return the list under these keys, or an empty one if anything else is there."""
    value = value_at(data, *keys)
    return value if isinstance(value, list) else []


def merged(lower: Any, upper: Any) -> Any:
    """Merge mappings recursively. Any other value of `upper` replaces, None too."""
    if isinstance(lower, Mapping) and isinstance(upper, Mapping):
        return {**lower, **{key: merged(lower.get(key), value) for key, value in upper.items()}}
    return upper


def texts_in(data: object, path: KeyPath = ()) -> Iterator[tuple[KeyPath, str]]:
    """Yield every string value, at any depth, with its path."""
    if isinstance(data, str):
        yield path, data
    elif isinstance(data, Mapping | list | tuple):
        for step, item in data.items() if isinstance(data, Mapping) else enumerate(data):
            yield from texts_in(item, (*path, step))


def dotted(path: KeyPath) -> str:
    """Write a path as the spec's docs and --set do."""
    return ".".join(map(str, path)) or "the spec"
