"""A sandboxed Jinja environment: templates can reach their data, but no other Python object."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from jinja2 import Undefined
from jinja2.environment import TemplateModule
from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Cycler, Joiner, Namespace

from trustygen.compiler.saltbase import limits, operations
from trustygen.compiler.saltbase.compiler import Generator, join_pieces
from trustygen.compiler.saltbase.diagnostics import UNSAFE_TEMPLATE, UNSUPPORTED_SALT
from trustygen.compiler.saltbase.limits import MAX_DEPTH, MAX_TOKENS, RenderError, estimate_size, runaway
from trustygen.compiler.saltbase.unset import Unset

_JINJA_OBJECTS = (Namespace, LoopContext, TemplateModule, Cycler)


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
