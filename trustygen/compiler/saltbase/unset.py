"""Tracks undefined template variables, and explains where to set them."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterable, Mapping
from types import FrameType
from typing import Any

from jinja2 import StrictUndefined, Template
from jinja2.utils import missing

from trustygen.findings import nearest

Place = tuple[Template, int]  # and a line of the Python that it was compiled to


def template_place(frames: Iterable[tuple[FrameType, int]]) -> Place | None:
    """The template and line of the first frame that is a template's."""
    places = ((frame.f_globals.get("__jinja_template__"), line) for frame, line in frames)
    return next(((template, line) for template, line in places if template), None)


class UnsetError(Exception):
    def __init__(self, unset: Unset) -> None:
        self.unset = unset


class Unset(StrictUndefined):
    """An undefined variable. It records where it was read, which may be long before it is used."""

    __slots__ = ("_place",)

    def __init__(self, hint: str | None = None, obj: Any = missing, name: Any = None, exc: Any = None) -> None:
        super().__init__(hint, obj, name, lambda message: UnsetError(self))  # type: ignore[arg-type]
        self._place = template_place(traceback.walk_stack(sys._getframe(1)))

    def __repr__(self) -> str:
        raise UnsetError(self)


def explain_unset(unset: Unset, variables: Mapping[str, Any], state: str | None) -> tuple[str, str | None]:
    """A message and a hint about an unset variable. `state` is the file whose context feeds the template, if any."""
    name, owner = unset._undefined_name, unset._undefined_obj
    if unset._undefined_hint:
        return unset._undefined_hint, None
    if owner is missing:
        return f"the variable {name} is not set", _hint_for_name(str(name), variables, state)
    path = _path_to(owner, variables)
    if not isinstance(owner, dict):
        if isinstance(owner, bool) and name == "lower":
            return "a switch is a YAML boolean, where the tree expects text", "put it in quotes: 'true' or 'false'"
        kind = "null" if owner is None else "text" if isinstance(owner, str) else f"this {type(owner).__name__}"
        return f"{path or kind} has no {'item' if isinstance(name, int) else 'attribute'} {name!r}", None
    guess = nearest(str(name), map(str, owner))
    hints = [f"did you mean {guess}?"] if guess else []
    root = (path or "").partition(".")[0]
    if root in ("pillar", "grains"):
        hints.append(f"set {path}.{name} in the spec, or in the file given to `render --{root}`")
    return f"{path}.{name} is not set" if path else f"the mapping has no key {name!r}", " Or ".join(hints) or None


def _hint_for_name(name: str, variables: Mapping[str, Any], state: str | None) -> str:
    for root in ("pillar", "grains"):
        if isinstance(variables.get(root), dict) and name in variables[root]:
            return f"it is in the {root}: write {root}.{name}"
    guess = nearest(name, variables)
    pillar = f"set pillar.{name} in the spec, and write pillar.{name} here"
    where = f"add it to the state's context in {state}; or {pillar}" if state else pillar
    return f"did you mean {guess}? Or {where}" if guess else where


def _path_to(wanted: Any, variables: Mapping[str, Any]) -> str | None:
    pending = list(variables.items())
    seen: set[int] = set()
    for path, value in pending:
        if isinstance(value, (dict, list)) and id(value) not in seen:
            if value is wanted:
                return path
            seen.add(id(value))
            items = value.items() if isinstance(value, dict) else enumerate(value)
            pending += [(f"{path}.{key}", item) for key, item in items]
    return None
