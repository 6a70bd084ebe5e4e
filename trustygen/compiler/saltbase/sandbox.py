"""A sandboxed Jinja environment: templates reach their data and no other Python object.

An undefined variable records where it was read, so that a finding can say where to set it.
"""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from types import FrameType
from typing import Any

from jinja2 import StrictUndefined, Template, Undefined
from jinja2.environment import TemplateModule
from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Cycler, Joiner, Namespace, missing

from trustygen.compiler.saltbase import limits, operations
from trustygen.compiler.saltbase.compiler import Generator, join_pieces
from trustygen.compiler.saltbase.diagnostics import UNSAFE_TEMPLATE, UNSUPPORTED_SALT
from trustygen.compiler.saltbase.limits import MAX_DEPTH, MAX_TOKENS, RenderError, estimate_size, runaway
from trustygen.findings import nearest

Place = tuple[Template, int]  # and a line of the Python that it was compiled to

_JINJA_OBJECTS = (Namespace, LoopContext, TemplateModule, Cycler)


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


class SaltFunctions:
    """The variable `salt`. Only the functions that read the pillar and the grains exist."""

    def __init__(self, variables: Mapping[str, Any], module: str = "") -> None:
        self._variables, self._module = variables, module

    def find(self, name: str) -> Any:
        name = self._module + name
        if "." not in name:
            return SaltFunctions(self._variables, f"{name}.")
        if name in ("pillar.get", "grains.get"):
            return lambda key, default="": _look_up(self._variables.get(name.partition(".")[0]), key, default)
        hint = "only pillar.get and grains.get exist"
        if name == "mine.get":
            hint = "there is no Salt mine; set the grain api_servers to the master's address"
        raise RenderError(UNSUPPORTED_SALT, f"the Salt function {name} is not supported", hint)


def _look_up(value: Any, key: str, default: Any) -> Any:
    for part in key.split(":"):
        if not isinstance(value, dict) or part not in value:
            return default
        value = value[part]
    return value


class _TokenLimit(Extension):
    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        for count, token in enumerate(stream):
            if count > MAX_TOKENS:
                raise runaway(f"it is past the limit of {MAX_TOKENS:,} words and signs of Jinja")
            yield token


class Sandbox(SandboxedEnvironment):
    code_generator_class = Generator
    intercepted_binops = frozenset({"+", "*", "%", "**"})

    # What the generated code calls.
    concat = staticmethod(join_pieces)
    compare = staticmethod(operations.compare)
    join_values = staticmethod(operations.join_values)
    charge = staticmethod(limits.charge)
    step = staticmethod(limits.step)
    namespace = Namespace

    def __init__(self) -> None:
        # The optimizer would run the template's expressions while compiling.
        extensions = ["jinja2.ext.do", "jinja2.ext.loopcontrols", _TokenLimit]
        super().__init__(undefined=Unset, optimized=False, extensions=extensions, cache_size=0)
        self.filters = operations.limited_filters()
        self.tests.update(operations.limited_tests())
        del self.globals["lipsum"]

    @staticmethod
    def mapping(*parts: Any) -> dict[Any, Any]:
        estimate_size(parts[::2])
        return dict(zip(parts[::2], parts[1::2], strict=True))

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, Undefined):
            return obj[attribute]
        if isinstance(obj, SaltFunctions) and not attribute.startswith("_"):
            return obj.find(attribute)
        if method := operations.method_of(obj, attribute):
            return method
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        if attribute.startswith("__") or hasattr(obj, attribute):
            is_group = isinstance(obj, tuple) and attribute in ("grouper", "list")  # from the filter groupby
            if attribute.startswith("_") or not (isinstance(obj, _JINJA_OBJECTS) or is_group):
                raise RenderError(UNSAFE_TEMPLATE, f"a template may not reach into Python, as .{attribute[:60]} does")
            return getattr(obj, attribute)
        return Unset(obj=obj, name=attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        estimate_size([argument])
        if isinstance(obj, (dict, list, tuple, str, range, Undefined)):
            try:
                return obj[argument]
            except (TypeError, LookupError):
                # pillar['items'] is an unset key, not a method.
                if isinstance(obj, dict) and not str(argument).startswith("__"):
                    return Unset(obj=obj, name=argument)
        return self.getattr(obj, argument) if isinstance(argument, str) else Unset(obj=obj, name=argument)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        return operations.binary_operation(operator, left, right)

    def call(__self, __context: Context, __obj: Any, *args: Any, **kwargs: Any) -> Any:
        budget = limits.step()
        if budget.depth >= MAX_DEPTH:
            raise runaway(f"its calls are past the limit of {MAX_DEPTH} levels")
        if not isinstance(__obj, (Macro, Joiner)):
            for argument in args:
                estimate_size(argument)
        budget.depth += 1
        try:
            return limits.charge(__context.call(__obj, *args, **kwargs))
        finally:
            budget.depth -= 1
