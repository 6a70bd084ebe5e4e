"""The operators and methods that a template may use, each refused beforehand if its result would be huge."""

from __future__ import annotations

import operator
import re
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jinja2 import Undefined

from trustygen.compiler.saltbase.diagnostics import UNSAFE_TEMPLATE
from trustygen.compiler.saltbase.limits import (
    MAX_SIZE,
    RenderError,
    charge,
    estimate_size,
    expect_bits,
    expect_size,
    runaway,
    step,
)

_MAX_SEARCH = 200 * MAX_SIZE  # a text's length times that of what is sought in it

_METHODS: dict[type, frozenset[str]] = {
    str: frozenset(name for name in dir(str) if not name.startswith("_"))
    - {"encode", "format_map", "maketrans", "translate"},
    list: frozenset(name for name in dir(list) if not name.startswith("_")),
    tuple: frozenset({"count", "index"}),
    dict: frozenset({"clear", "copy", "get", "items", "keys", "pop", "setdefault", "update", "values"}),
}
_PYTHON_2_METHODS = {"iteritems": "items", "iterkeys": "keys", "itervalues": "values", "has_key": "__contains__"}
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "gt": operator.gt,
    "gteq": operator.ge,
    "lt": operator.lt,
    "lteq": operator.le,
    "in": lambda item, items: item in items,
    "notin": lambda item, items: item not in items,
}


def method_of(owner: Any, name: str) -> Callable[..., Any] | None:
    """The method of a text, list or mapping, if templates may call it."""
    if isinstance(owner, dict) and name in _PYTHON_2_METHODS and name not in owner:
        name = _PYTHON_2_METHODS[name]
    elif name not in _METHODS.get(str if isinstance(owner, str) else type(owner), ()):
        return None
    return lambda *args, **kwargs: _call_method(owner, name, args, kwargs)


def _call_method(owner: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    given = [*args, *kwargs.values()]
    size = sum(map(estimate_size, given))
    if isinstance(owner, str):
        owner = str(owner)  # not Markup, whose methods escape
        if name == "format":
            return _Formatter().vformat(owner, args, kwargs)
        _expect_text_method(owner, name, given, size)
    elif name in ("count", "index", "remove", "sort"):
        estimate_size(owner)
    result = getattr(owner, name)(*args, **kwargs)
    charge(owner if name in ("extend", "update") else None)
    return list(result) if name in ("items", "keys", "values") else result  # lists, as in Python 2


def _expect_text_method(text: str, name: str, given: list[Any], size: int) -> None:
    if not given:
        return
    if name in ("center", "ljust", "rjust", "zfill"):
        expect_size(given[0])
    elif name == "expandtabs":
        expect_size(text.count("\t") * given[0])
    elif name == "join":
        expect_size(len(text) * len(given[0]))
    else:
        expect_search(len(text), size)
        if name == "replace" and len(given) > 1:
            expect_size(text.count(given[0]) * len(given[1]))


def expect_search(length: int, sought: int) -> None:
    if length * sought > _MAX_SEARCH:
        raise runaway("it searches one very long value for another")


class _Formatter(string.Formatter):
    size = 0

    def get_field(self, field_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if "." in field_name:
            raise RenderError(UNSAFE_TEMPLATE, f"format() may not read an attribute, as {{{field_name[:60]}}} does")
        return super().get_field(field_name, args, kwargs)

    def format_field(self, value: Any, format_spec: str) -> str:
        step()
        self.size += estimate_size(value) + sum(int(number[:20]) for number in re.findall(r"[^\D0]\d*", format_spec))
        expect_size(self.size)
        return format(str(value) if isinstance(value, Undefined) else value, format_spec)


def expect_percent_format(text: str, values: Any) -> None:
    items = list(values.values() if isinstance(values, dict) else values if isinstance(values, tuple) else [values])
    size = text.count("%(") * estimate_size(values)
    if re.search(r"%\([^()]*\(", text):
        raise RenderError(UNSAFE_TEMPLATE, "a key in a % format may not hold brackets")
    for widths in re.findall(r"%(?:\([^()]*\))?([-#+ \d.*]*)", text):
        size += sum(int(number[:20]) for number in re.findall(r"[1-9]\d*", widths))
        if "*" in widths:
            size += sum(abs(item) for item in items if isinstance(item, int))
        expect_size(size)


def binary_operation(symbol: str, left: Any, right: Any) -> Any:
    if symbol == "+":
        return charge(left + right)
    if symbol == "%":
        if isinstance(left, str):
            expect_percent_format(left, right)
        return charge(left % right)
    if symbol == "**":
        if isinstance(left, int) and isinstance(right, int):
            expect_bits((abs(left).bit_length() - 1) * right)
        return charge(left**right)
    for repeated, times in ((left, right), (right, left)):
        if isinstance(repeated, (str, list, tuple)) and isinstance(times, int):
            expect_size(estimate_size(repeated) * times)
    return charge(left * right)


def compare(left: Any, *rest: Any) -> bool:
    """A chain of comparisons: `rest` is an operator's name, an operand, and so on."""
    step()
    for name, right in zip(rest[::2], rest[1::2], strict=True):
        estimate_size(left)
        if not (name in ("in", "notin") and isinstance(right, dict)):
            estimate_size(right)
        pair = (left, right)
        if name[:2] in ("gt", "lt") and (left is None or right is None):
            pair = (left is not None, right is not None)  # Python 2 put None before everything
            estimate_size([left, right])  # which must not hide an unset variable
        if not _COMPARISONS[name](*pair):
            return False
        left = right
    return True


def as_text(value: Any) -> str:
    estimate_size(value)
    return charge(str(value))


def join_values(*values: Any) -> str:
    """The operator `~`."""
    expect_size(sum(map(estimate_size, values)))
    return charge("".join(map(str, values)))
