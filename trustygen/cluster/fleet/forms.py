"""The three forms of a resource: its API body, gcloud commands and HCL blocks. No form may overlook a field."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, groupby
from typing import Any, NamedTuple

from trustygen.cluster.gce.compute import last_part, relative
from trustygen.compiler.nested import KeyPath

_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
# True is a flag without a value, and None no flag. A list or a mapping is joined with commas; a tuple repeats the flag.
Flags = Mapping[str, object]


class UnhandledFieldError(NotImplementedError):
    """A fault in trustygen: a kind of resource has a field, or a value, that one of its forms does not handle."""


class Fields(Mapping[str, Any]):
    """A resource's body, or an object within it, that records which of its values have been read."""

    def __init__(self, values: Mapping[str, Any], read: set[KeyPath], path: KeyPath = ()) -> None:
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
    read: set[KeyPath] = set()
    yield Fields(body, read)
    if unread := [_dotted(path) for path in _leaves(body, ()) if path not in read]:
        raise UnhandledFieldError(f"{form} does not handle {', '.join(unread)}")


def _is_object(value: Any) -> bool:
    return isinstance(value, Mapping) and bool(value)


def _is_object_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], Mapping)


def _leaves(value: Any, path: KeyPath) -> Iterator[KeyPath]:
    if _is_object(value) or _is_object_list(value):
        for key, item in value.items() if _is_object(value) else enumerate(value):
            yield from _leaves(item, (*path, key))
    else:
        yield path


def _dotted(path: KeyPath) -> str:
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


class Command(NamedTuple):
    """A gcloud command, without its project and location."""

    verb: str
    name: str
    flags: Flags


class ShellText(str):
    """A flag's value that is quoted already, and may name the script's variables."""


def free_text(entries: Mapping[str, str]) -> str:
    """Join entries that may hold commas, and so need a delimiter of their own."""
    items = [f"{key}={value}" for key, value in entries.items()]
    delimiter = next(mark for n in count() if (mark := f"~{n}:") not in "".join(items))
    return f"^{delimiter}^{delimiter.join(items)}"


def shell_words(flags: Flags) -> Iterator[str]:
    for name, value in flags.items():
        if isinstance(value, Mapping):
            value = [f"{key}={item}" if item is not True else key for key, item in value.items()]
        if isinstance(value, ShellText):
            yield f"--{name}={value}"
        elif isinstance(value, tuple):
            yield from (f"--{name}={shlex.quote(item)}" for item in value)
        elif value is True:
            yield f"--{name}"
        elif value is not None:
            yield f"--{name}=" + shlex.quote(",".join(value) if isinstance(value, list) else str(value))


@dataclass(frozen=True)
class Expression:
    """An HCL expression, which is written as it is. Every `str` is quoted as text."""

    code: str


class Block:
    """An HCL block, laid out as `terraform fmt` would. Attributes that are None are left out."""

    def __init__(self, header: str, /, *children: Block, **attributes: Any) -> None:
        self.header, self.children = header, children
        self.attributes = {name: value for name, value in attributes.items() if value is not None}

    def lines(self) -> Iterator[str]:
        yield f"{self.header} {{"
        sections = [list(_attributes(self.attributes)), *(list(child.lines()) for child in self.children)]
        for line in [line for section in sections if section for line in ("", *section)][1:]:
            yield f"  {line}".rstrip()
        yield "}"


def quoted(text: str) -> str:
    """Quote the text as an HCL string, in which `${` and `%{` start no template."""

    def escape(match: re.Match[str]) -> str:
        return f"\\{match[0]}" if match[0] in '"\\' else f"\\u{ord(match[0]):04x}"

    return '"' + re.sub(r'["\\\x00-\x1f\x7f]|[$%](?=[$%]*\{)', escape, text) + '"'


def _attributes(attributes: Mapping[str, Any]) -> Iterator[str]:
    for is_map, run in groupby(attributes.items(), key=lambda item: isinstance(item[1], Mapping)):
        items = dict(run)
        width = max(map(len, items))
        for name, value in items.items():
            if is_map:
                inner = _attributes({_key(key): item for key, item in value.items()})
                yield from (f"{name} = {{", *(f"  {line}" for line in inner), "}")
            else:
                yield f"{name.ljust(width)} = {_value(value)}"


def _key(key: str) -> str:
    return key if re.fullmatch(r"[a-z_]+", key) else quoted(key)


def _value(value: Any) -> str:
    if isinstance(value, Expression):
        return value.code
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return quoted(value) if isinstance(value, str) else json.dumps(value)
