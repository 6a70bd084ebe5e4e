"""Terraform's language, laid out as `terraform fmt` would."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any


@dataclass(frozen=True)
class Expression:
    """An HCL expression, which is written as it is. Every `str` is quoted as text."""

    code: str


class Block:
    """An HCL block. Attributes that are None are left out."""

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
