"""Reads and compares the fields of a resource. To overlook one is an error."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from trustygen.cluster.gce.compute import last_part, relative

_Path = tuple[str | int, ...]
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


class UnhandledFieldError(NotImplementedError):
    """A fault in trustygen: a kind of resource has a field, or a value, that one of its forms does not handle."""


class Fields(Mapping[str, Any]):
    """A resource's body, or an object within it, that records which of its values have been read."""

    def __init__(self, values: Mapping[str, Any], read: set[_Path], path: _Path = ()) -> None:
        self._values, self._read, self._path = values, read, path

    def __getitem__(self, key: str) -> Any:
        value, path = self._values[key], (*self._path, key)
        if _is_object(value):
            return Fields(value, self._read, path)
        if _is_object_list(value):
            return [Fields(item, self._read, (*path, index)) for index, item in enumerate(value)]
        self._read.add(path)
        return value

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def respelled(self, separator: str, *keys: str) -> dict[str, Any]:
        """Those of these fields that exist, with names in lower case: IPProtocol is ip-protocol, or ip_protocol."""
        return {_WORD_START.sub(separator, key).lower(): self[key] for key in keys if key in self}

    def flags(self, *keys: str) -> dict[str, Any]:
        """The fields that gcloud names as the API does."""
        return self.respelled("-", *keys)

    def ignore(self, *keys: str) -> None:
        """Leave these fields out on purpose, with all that is in them."""
        for key in keys:
            self._read.update(_leaves(self._values.get(key), (*self._path, key)))

    def expect(self, **values: Any) -> None:
        """Handle fields whose value the form implies and cannot vary."""
        for key, value in values.items():
            if self._values.get(key) != value:
                raise UnhandledFieldError(f"{_dotted((*self._path, key))} must be {value!r} in this form")
        self.ignore(*values)


@contextmanager
def every_field_of(body: Mapping[str, Any], form: str) -> Iterator[Fields]:
    """Yield the body, and raise UnhandledFieldError unless the block reads or ignores each of its fields."""
    read: set[_Path] = set()
    yield Fields(body, read)
    if unread := [_dotted(path) for path in _leaves(body, ()) if path not in read]:
        raise UnhandledFieldError(f"{form} does not handle {', '.join(unread)}")


def _is_object(value: Any) -> bool:
    return isinstance(value, Mapping) and bool(value)


def _is_object_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], Mapping)


def _leaves(value: Any, path: _Path) -> Iterator[_Path]:
    if _is_object(value) or _is_object_list(value):
        for key, item in value.items() if _is_object(value) else enumerate(value):
            yield from _leaves(item, (*path, key))
    else:
        yield path


def _dotted(path: _Path) -> str:
    return ".".join(map(str, path))


def mismatches(wanted: Any, live: Any, place: str) -> Iterator[str]:
    """Describe each wanted value that the live one lacks. Fields that only the live one has are ignored."""
    if isinstance(wanted, Mapping):
        for key, value in wanted.items():
            yield from mismatches(value, (live or {}).get(key), f"{place}.{key}")
    elif isinstance(wanted, list) and len(wanted) == len(live or ()) and all(isinstance(x, Mapping) for x in wanted):
        for item, other in zip(wanted, live or (), strict=True):
            yield from mismatches(item, other, place)
    elif _normalized(wanted) != _normalized(live):
        yield f"{place}: {_shown(live)} -> {_shown(wanted)}"


def _normalized(value: Any) -> Any:
    """The value in a form for comparing. Google answers with full links, may reorder lists, and omits what is empty."""
    if isinstance(value, list):
        return sorted(str(_normalized(item)) for item in value) or None
    return relative(str(value)) if value else None


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(_shown(item) for item in value) or "none"
    if isinstance(value, str):
        return last_part(value) if "projects/" in value else value
    return "none" if value is None else json.dumps(value, default=dict)
