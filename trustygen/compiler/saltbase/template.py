"""Renders one template. Each is compiled once per process, and the same input is rendered once."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from trustygen.compiler.saltbase.diagnostics import RUNAWAY_TEMPLATE
from trustygen.compiler.saltbase.rendered import Rendered
from trustygen.compiler.saltbase.rendering import Reader, Rendering
from trustygen.errors import InputError
from trustygen.findings import Finding, Origin

_MARKUP = re.compile(r"\{[{%#]")
_AS_IT_IS = "if the file is no Jinja template, list it as {file: NAME, template: false}"
_FILE_TAG = re.compile(r"\{%[-+]?\s*(include|import|from)\b")


def render_text(name: str, text: str, variables: Mapping[str, Any]) -> Rendered:
    """Render a user's pod or add-on. `name` is its path, as findings show it."""
    try:
        return render(name, text, variables)
    except InputError as error:
        hinted = (replace(f, hint=f"{f.hint}. Or, {_AS_IT_IS}" if f.hint else _AS_IT_IS) for f in error.findings)
        raise InputError(*hinted) from error


def render(
    name: str, text: str, variables: Mapping[str, Any], *, reader: Reader | None = None, state: str | None = None
) -> Rendered:
    """Render a template. With a `reader` it is a tree's: it may include others, and loops scope as in Jinja 2.8."""
    if not _MARKUP.search(text):
        return Rendered(name, text, text)
    try:
        given = _Variables(variables)
    except RecursionError:
        raise InputError(RUNAWAY_TEMPLATE.error("the variables are nested too deeply", Origin(name))) from None
    # The files that a template includes are not part of the key.
    if reader and _FILE_TAG.search(text):
        outcome = _render(name, text, given, True, state, reader)
    else:
        outcome = _render_once(name, text, given, reader is not None, state)
    if not isinstance(outcome, Rendered):
        raise InputError(*outcome)
    return outcome


class _Variables:
    """A deep copy of the variables, which the template may change, with a fixed key for the cache."""

    def __init__(self, variables: Mapping[str, Any]) -> None:
        self.values: dict[str, Any] = _plain(variables)
        self.key = repr(self.values)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Variables) and self.key == other.key


def _plain(value: Any) -> Any:
    if value is None or type(value) in (str, int, bool, float):
        return value
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, (int, float)):
        return value + 0
    return str(value)


def _render(
    name: str, text: str, given: _Variables, in_tree: bool, state: str | None, reader: Reader | None = None
) -> Rendered | tuple[Finding, ...]:
    return Rendering(given.values, in_tree, state, reader).run(name, text)


_render_once = functools.lru_cache(maxsize=512)(_render)
