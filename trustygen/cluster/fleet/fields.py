"""Makes it an error for a comparison or an export to overlook a field of a resource."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

_Path = tuple[str | int, ...]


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
