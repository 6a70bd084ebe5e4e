"""Finds which changed field makes the API server refuse an update, where its message names only a parent."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Iterator
from typing import Any

from trustygen.compiler.nested import KeyPath

_FIELD = re.compile(r"is invalid: \[?([\w.]+(?:\[[^\]]*\][\w.]*)*): ")
_MOST_TRIES = 50
_ABSENT = object()


def field_named_in(words: str) -> str:
    match = _FIELD.search(words)
    return match[1] if match else ""


def refused_field(wanted: Any, live: Any, named: str, is_refused: Callable[[Any], bool]) -> KeyPath:
    """The path of a change that is refused on its own, or else as much of the `named` field as `wanted` has."""
    parent: KeyPath = ()
    for step in re.findall(r"[^.\[\]]+", named):
        path = (*parent, int(step) if step.isdigit() else step)
        if _at(wanted, path) is _ABSENT:
            break
        parent = path
    changes = [path for path in _differences(wanted, live, ()) if path[:2] != ("metadata", "namespace")] if live else []
    # If it is refused with none of them, the change is that something is left out.
    if changes and not is_refused(_undone(wanted, live, changes)):
        inside = [path for path in changes if path[: len(parent)] == parent]
        for path in inside[:_MOST_TRIES]:
            if is_refused(_undone(wanted, live, [other for other in changes if other != path])):
                return path
        if inside and not parent:  # it takes several together
            return inside[0]
    return parent


def _differences(wanted: Any, live: Any, path: KeyPath) -> Iterator[KeyPath]:
    if isinstance(wanted, dict) and isinstance(live, dict):
        for key, value in wanted.items():
            yield from _differences(value, live.get(key, _ABSENT), (*path, key))
    elif isinstance(wanted, list) and isinstance(live, list) and len(wanted) == len(live):
        for number, pair in enumerate(zip(wanted, live, strict=True)):
            yield from _differences(*pair, (*path, number))
    elif wanted != live:
        yield path


def _undone(wanted: Any, live: Any, paths: list[KeyPath]) -> Any:
    result = copy.deepcopy(wanted)
    for path in paths:
        if (value := _at(live, path)) is _ABSENT:
            del _at(result, path[:-1])[path[-1]]
        else:
            _at(result, path[:-1])[path[-1]] = value
    return result


def _at(data: Any, path: KeyPath) -> Any:
    for step in path:
        if isinstance(data, list) and isinstance(step, int) and step < len(data):
            data = data[step]
        else:
            data = data.get(step, _ABSENT) if isinstance(data, dict) else _ABSENT
    return data
