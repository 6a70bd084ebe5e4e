"""A rendered manifest read as Kubernetes reads it, with the template's place for every value."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import yaml

from trustygen.compiler.nested import KeyPath
from trustygen.compiler.saltbase.rendered import Rendered
from trustygen.compiler.yaml_composer import (
    CORE_KINDS,
    TAG_PREFIX,
    ComposeError,
    Composer,
    Item,
    Pair,
    Span,
    error_place,
    error_reason,
    implied_kind,
    typed_scalar,
)
from trustygen.errors import InputError
from trustygen.findings import Code, Origin

MALFORMED_MANIFEST = Code(
    "malformed-manifest",
    cause="A pod or add-on is not YAML or JSON once it is rendered.",
    cure="Mend the line. Pass a variable through `| json` if its value may hold quotes, colons or line breaks.",
)

MAX_DEPTH = 100
MAX_VALUES = 2_000_000
_MAX_VALUES_FROM_ALIASES = 200_000


@dataclass(frozen=True, eq=False)
class Document:
    """One YAML document of a file. Pools that render the same text share the instance, so it can key a cache."""

    rendered: Rendered
    data: Any = field(repr=False)
    number: int = 0  # among the file's documents, from 0
    repeated_keys: tuple[tuple[Span, Any], ...] = field(default=(), repr=False)

    def origin(self, *path: str | int) -> Origin:
        """The place of the key or list item at `path`, or of its nearest parent that exists."""
        span, node = _places(self.rendered)[self.number]
        for step in path:
            if isinstance(node, dict) and str(step) in node:
                span, node = node[str(step)]
            elif isinstance(node, list) and isinstance(step, int) and step < len(node):
                span, node = node[step]
            else:
                break
        return self.rendered.origin_of(span)


def read_documents(rendered: Rendered) -> tuple[Document, ...]:
    """Every document of the file that is not empty."""
    documents = []
    try:
        composer = _KubernetesComposer(rendered)
        for number, (_, data) in enumerate(composer.documents()):
            if data is not None:
                documents.append(Document(rendered, data, number, tuple(sorted(composer.repeated_keys.items()))))
            composer.repeated_keys.clear()
    except (yaml.YAMLError, ValueError) as error:
        message = f"this does not render to valid YAML: {error_reason(error)}"
        raise InputError(MALFORMED_MANIFEST.error(message, rendered.origin(*error_place(error)))) from error
    return tuple(documents)


cached_documents = lru_cache(maxsize=4096)(read_documents)


def objects_in(data: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """A document's object, or each object of a List, with its path."""
    if isinstance(data, dict) and str(data.get("kind")).endswith("List") and isinstance(data.get("items"), list):
        for number, item in enumerate(data["items"]):
            yield from objects_in(item, (*path, "items", number))
    else:
        yield path, data


@lru_cache(maxsize=32)
def _places(rendered: Rendered) -> list[Item]:
    """The position of every value. They take a second reading, since most files have no finding that needs one."""
    return list(_PlaceComposer(rendered).documents())


class _KubernetesComposer(Composer):
    """Reads YAML as Go does, which takes `y` and `n` for booleans, and leaves dates and `1:30` as text."""

    max_depth, kinds = MAX_DEPTH, (*CORE_KINDS, "binary", "timestamp", "set", "omap", "pairs")

    def __init__(self, rendered: Rendered) -> None:
        text = rendered.text
        if "\t" in text and re.match(r"(\s*#[^\n]*\n)*\s*\{", text):
            # JSON allows tabs where YAML does not. A space keeps every column in place.
            text = re.sub(r"(?m)^[ \t]+", lambda match: " " * len(match[0]), text)
        super().__init__(text)
        self.max_values = min(MAX_VALUES, _MAX_VALUES_FROM_ALIASES + len(text) // 4)
        self.repeated_keys: dict[Span, Any] = {}

    def scalar(self, text: str, plain: bool, tag: str | None, span: Span) -> Any:
        if tag is None and not plain:
            return text
        kind = tag.removeprefix(TAG_PREFIX) if tag else "bool" if text in ("y", "Y", "n", "N") else implied_kind(text)
        if kind == "bool" and text in ("y", "Y", "n", "N"):
            return text in "yY"
        return text if kind == "str" or ":" in text else typed_scalar(text, kind, span)

    def sequence(self, items: list[Item], span: Span) -> list[Any]:
        return [value for _, value in items]

    def mapping(self, pairs: list[Pair], merged: list[Item], span: Span) -> dict[Any, Any]:
        own = {}
        for place, key, value in pairs:
            if isinstance(key, dict | list):
                raise ComposeError("a key must be text; quote a value that starts with {", place)
            if key in own:
                self.repeated_keys[place] = key
            own[key] = value
        return {key: value for _, part in reversed(merged) for key, value in part.items()} | own if merged else own


class _PlaceComposer(_KubernetesComposer):
    """Gives each key and list item as its place and its value."""

    def scalar(self, text: str, plain: bool, tag: str | None, span: Span) -> str:
        return text

    def sequence(self, items: list[Item], span: Span) -> list[Item]:
        return items

    def merged_mappings(self, value: Any) -> list[Any] | None:
        return [part for _, part in value] if isinstance(value, list) else [value]

    def mapping(self, pairs: list[Pair], merged: list[Item], span: Span) -> dict[Any, Any]:
        return super().mapping([(place, key, (place, value)) for place, key, value in pairs], merged, span)
