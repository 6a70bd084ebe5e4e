"""Jinja's filters and tests, wrapped to enforce the resource limits, and Salt's `json` filter."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from jinja2 import Undefined
from jinja2.filters import FILTERS
from jinja2.tests import TESTS

from trustygen.compiler.saltbase.limits import charge, estimate_size, expect_bits, expect_size, step
from trustygen.compiler.saltbase.operations import expect_percent_format, expect_search

Function = Callable[..., Any]

# `random` differs between builds, `attr` goes round the sandbox's rules, and the rest serve only HTML or debugging.
LEFT_OUT = frozenset({"attr", "pprint", "random", "striptags", "urlize", "xmlattr"})
_TAKE_ANYTHING = frozenset({"d", "default", "length", "count", "first", "last"})
_TYPE_TESTS = frozenset({"defined", "undefined", "none", "callable", "mapping", "sequence", "iterable", "string"})
_NOT_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def to_json(value: Any, sort_keys: bool = True, indent: int | None = None) -> str:
    """Salt's `json` filter. It also escapes the characters that YAML forbids, so the result is valid YAML."""
    text = json.dumps(value, sort_keys=sort_keys, indent=indent, ensure_ascii=False, default=str)
    return _NOT_IN_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _width(value: Any) -> int:
    return abs(value) if isinstance(value, int) else estimate_size(value)


def _expect_json(value: Any, indent: Any) -> None:
    def indents(item: Any, depth: int) -> int:
        children = item.values() if isinstance(item, dict) else item if isinstance(item, (list, tuple)) else ()
        return depth + sum(indents(child, depth + 1) for child in children)

    if indent:
        expect_size(indents(value, 1) * _width(indent))


def _expect_replace(s: Any, old: Any, new: Any, count: Any = None) -> None:
    expect_search(estimate_size(s), estimate_size(old))
    expect_size(str(s).count(str(old)) * len(str(new)))


def _expect_wordwrap(
    s: Any, width: Any = 79, break_long_words: Any = True, wrapstring: Any = None, *_: Any, **__: Any
) -> None:
    expect_search(len(s), len(s))
    expect_size(len(s) * len(wrapstring or "\n"))


def _expect_sum(iterable: Any, attribute: Any = None, start: Any = 0) -> None:
    if isinstance(start, (list, tuple)):  # every addition copies the list so far
        expect_search(len(iterable), estimate_size([iterable, start]))


# Each takes its filter's arguments, and refuses those that would make it work or allocate without bound.
_EXPECTATIONS: dict[str, Function] = {
    "batch": lambda value, linecount, fill_with=None: expect_size(linecount * (estimate_size(fill_with) + 8)),
    "center": lambda value, width=80: expect_size(width),
    "format": lambda value, *args, **kwargs: expect_percent_format(str(value), kwargs or args),
    "indent": lambda s, width=4, first=False, blank=False: expect_size((len(s.splitlines()) + 1) * _width(width)),
    "join": lambda value, d="", attribute=None: expect_size(len(value) * len(str(d))),
    "json": lambda value, sort_keys=True, indent=None: _expect_json(value, indent),
    "replace": _expect_replace,
    "round": lambda value, precision=0, method="common": expect_bits(abs(precision) * 4),
    "slice": lambda value, slices, fill_with=None: expect_size(slices * (estimate_size(fill_with) + 8)),
    "sum": _expect_sum,
    "tojson": lambda value, indent=None: _expect_json(value, indent),
    "trim": lambda value, chars=None: expect_search(estimate_size(value), estimate_size(chars)),
    "wordwrap": _expect_wordwrap,
}


def _within_limits(name: str, function: Function) -> Function:
    expectation = _EXPECTATIONS.get(name)
    skipped = 1 if hasattr(function, "jinja_pass_arg") else 0  # Jinja passes some filters its own state first

    @functools.wraps(function)
    def limited(*args: Any, **kwargs: Any) -> Any:
        for value in (*args[skipped:], *kwargs.values()):
            estimate_size(value)
        if isinstance(args[skipped], Undefined):
            str(args[skipped])  # some filters would let an unset variable pass
        if expectation:
            expectation(*args[skipped:], **kwargs)
        result = function(*args, **kwargs)
        # A generator would print as its address.
        return charge([charge(item) for item in result] if isinstance(result, Iterator) else result)

    return limited


def _test_within_limits(name: str, function: Function) -> Function:
    skipped = 1 if hasattr(function, "jinja_pass_arg") else 0

    @functools.wraps(function)
    def limited(*args: Any, **kwargs: Any) -> Any:
        step()
        for value in (*args[skipped:], *kwargs.values()):
            estimate_size(value)
        if name in ("odd", "even", "divisibleby") and isinstance(args[0], str):
            raise TypeError(f"{name} tests a number, not text")  # on text, % would format
        return function(*args, **kwargs)

    return limited


def limited_filters() -> dict[str, Function]:
    offered: dict[str, Any] = {**FILTERS, "json": to_json}
    return {
        name: function if name in _TAKE_ANYTHING else _within_limits(name, function)
        for name, function in offered.items()
        if name not in LEFT_OUT
    }


def limited_tests() -> dict[str, Function]:
    offered: dict[str, Any] = TESTS
    return {
        name: function if name in _TYPE_TESTS else _test_within_limits(name, function)
        for name, function in offered.items()
    }
