"""YAML as Salt reads it, with the place of every key and item."""

from __future__ import annotations

import functools
import re
from typing import Any

import yaml

from trustygen.compiler.saltbase.diagnostics import BAD_TREE
from trustygen.compiler.saltbase.rendered import Rendered
from trustygen.compiler.yaml_composer import (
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
from trustygen.findings import Origin


class _Placed:
    rendered: Rendered
    spans: dict[Any, Span]

    def origin(self, key: Any) -> Origin:
        return self.rendered.origin_of(self.spans[key])


class PlacedDict(dict[Any, Any], _Placed):
    """A mapping that knows where each key was written."""


class PlacedList(list[Any], _Placed):
    """A list that knows where each item was written."""


@functools.lru_cache(maxsize=512)
def read_mapping(rendered: Rendered) -> PlacedDict:
    """The mapping that the file holds; an empty file holds an empty one. Callers share the result."""
    try:
        value = _SaltComposer(rendered).only_document()
    except (yaml.YAMLError, ValueError) as error:
        message = f"this is not valid YAML: {error_reason(error)}"
        raise InputError(BAD_TREE.error(message, rendered.origin(*error_place(error)))) from error
    if not isinstance(value, PlacedDict | None):
        raise InputError(BAD_TREE.error("this file must hold a mapping", Origin(rendered.name, 1, 1)))
    return value or PlacedDict()


class _SaltComposer(Composer):
    max_depth, max_values, kinds = 41, 50_000, ("str",)

    def __init__(self, rendered: Rendered) -> None:
        super().__init__(rendered.text)
        self._rendered = rendered

    def scalar(self, text: str, plain: bool, tag: str | None, span: Span) -> Any:
        if not plain or tag not in (None, "!"):
            return text
        if re.fullmatch(r"0[0-9]+", text):
            return int(text)  # Salt reads 0755 as 755
        return typed_scalar(text, implied_kind(text), span)

    def sequence(self, items: list[Item], span: Span) -> PlacedList:
        result = PlacedList(value for _, value in items)
        result.rendered, result.spans = self._rendered, {number: item[0] for number, item in enumerate(items)}
        return result

    def mapping(self, pairs: list[Pair], merged: list[Item], span: Span) -> PlacedDict:
        result = PlacedDict()
        result.rendered, result.spans = self._rendered, {}
        for place, part in reversed(merged):
            result.update(part)
            result.spans.update(dict.fromkeys(part, place))
        written = set()
        for place, key, value in pairs:
            if isinstance(key, dict | list):
                raise ComposeError("a key must be text; is a {{ ... }} not rendered?", place)
            if key in written:
                raise ComposeError(f"the key {key} is given twice", place)
            written.add(key)
            result[key], result.spans[key] = value, place
        return result
