"""The operators, methods, filters and tests that a template may use, each refused if its result would be huge."""

from __future__ import annotations

import functools
import json
import operator
import re
import string
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from jinja2 import Undefined
from jinja2.filters import FILTERS
from jinja2.tests import TESTS

from trustygen.compiler.quoting import yaml_safe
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

Function = Callable[..., Any]

# `random` differs between builds, `attr` goes round the sandbox's rules, and the rest serve only HTML or debugging.
LEFT_OUT = frozenset({"attr", "pprint", "random", "striptags", "urlize", "xmlattr"})
_TAKE_ANYTHING = frozenset({"d", "default", "length", "count", "first", "last"})
_TYPE_TESTS = frozenset({"defined", "undefined", "none", "callable", "mapping", "sequence", "iterable", "string"})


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
        _expect_search(len(text), size)
        if name == "replace" and len(given) > 1:
            expect_size(text.count(given[0]) * len(given[1]))


def _expect_search(length: int, sought: int) -> None:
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


def _expect_percent_format(text: str, values: Any) -> None:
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
            _expect_percent_format(left, right)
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


def _to_json(value: Any, sort_keys: bool = True, indent: int | None = None) -> str:
    """Salt's `json` filter. It also escapes the characters that YAML forbids, so the result is valid YAML."""
    return yaml_safe(json.dumps(value, sort_keys=sort_keys, indent=indent, ensure_ascii=False, default=str))


def _width(value: Any) -> int:
    return abs(value) if isinstance(value, int) else estimate_size(value)


def _expect_json(value: Any, indent: Any) -> None:
    def indents(item: Any, depth: int) -> int:
        children = item.values() if isinstance(item, dict) else item if isinstance(item, (list, tuple)) else ()
        return depth + sum(indents(child, depth + 1) for child in children)

    if indent:
        expect_size(indents(value, 1) * _width(indent))


def _expect_replace(s: Any, old: Any, new: Any, count: Any = None) -> None:
    _expect_search(estimate_size(s), estimate_size(old))
    expect_size(str(s).count(str(old)) * len(str(new)))


def _expect_wordwrap(
    s: Any, width: Any = 79, break_long_words: Any = True, wrapstring: Any = None, *_: Any, **__: Any
) -> None:
    _expect_search(len(s), len(s))
    expect_size(len(s) * len(wrapstring or "\n"))


def _expect_sum(iterable: Any, attribute: Any = None, start: Any = 0) -> None:
    if isinstance(start, (list, tuple)):  # every addition copies the list so far
        _expect_search(len(iterable), estimate_size([iterable, start]))


# Each takes its filter's arguments, and refuses those that would make it work or allocate without bound.
_EXPECTATIONS: dict[str, Function] = {
    "batch": lambda value, linecount, fill_with=None: expect_size(linecount * (estimate_size(fill_with) + 8)),
    "center": lambda value, width=80: expect_size(width),
    "format": lambda value, *args, **kwargs: _expect_percent_format(str(value), kwargs or args),
    "indent": lambda s, width=4, first=False, blank=False: expect_size((len(s.splitlines()) + 1) * _width(width)),
    "join": lambda value, d="", attribute=None: expect_size(len(value) * len(str(d))),
    "json": lambda value, sort_keys=True, indent=None: _expect_json(value, indent),
    "replace": _expect_replace,
    "round": lambda value, precision=0, method="common": expect_bits(abs(precision) * 4),
    "slice": lambda value, slices, fill_with=None: expect_size(slices * (estimate_size(fill_with) + 8)),
    "sum": _expect_sum,
    "tojson": lambda value, indent=None: _expect_json(value, indent),
    "trim": lambda value, chars=None: _expect_search(estimate_size(value), estimate_size(chars)),
    "wordwrap": _expect_wordwrap,
}


def _within_limits(name: str, function: Function, *, is_filter: bool) -> Function:
    skipped = 1 if hasattr(function, "jinja_pass_arg") else 0  # Jinja passes some functions its own state first

    @functools.wraps(function)
    def limited(*args: Any, **kwargs: Any) -> Any:
        for value in (*args[skipped:], *kwargs.values()):
            estimate_size(value)
        if is_filter and isinstance(args[skipped], Undefined):
            str(args[skipped])  # some filters would let an unset variable pass
        if name in ("odd", "even", "divisibleby") and isinstance(args[0], str):
            raise TypeError(f"{name} tests a number, not text")  # on text, % would format
        if name in _EXPECTATIONS:
            _EXPECTATIONS[name](*args[skipped:], **kwargs)
        result = function(*args, **kwargs)
        # A generator would print as its address.
        return charge([charge(item) for item in result] if isinstance(result, Iterator) else result)

    return limited


def limited_filters() -> dict[str, Function]:
    offered: dict[str, Any] = {**FILTERS, "json": _to_json}
    return {
        name: function if name in _TAKE_ANYTHING else _within_limits(name, function, is_filter=True)
        for name, function in offered.items()
        if name not in LEFT_OUT
    }


def limited_tests() -> dict[str, Function]:
    offered: dict[str, Any] = TESTS
    return {name: _within_limits(name, offered[name], is_filter=False) for name in offered.keys() - _TYPE_TESTS}
