"""Finds where data breaks the spec's schema.

jsonschema has the last word, and its errors carry what our messages need. But importing it would take a quarter of a
build, so jsonschema-rs, which loads quickly, first lets valid data through.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from trustygen.compiler.spec.formats import FORMATS, BadFormat
from trustygen.compiler.spec.schema import spec_schema

if TYPE_CHECKING:
    from jsonschema import Draft202012Validator, ValidationError


def violations(data: Any) -> Iterable[ValidationError]:
    try:
        if _quick_check()(data):
            return ()
    except (BadFormat, ValueError):  # the latter for text that has no UTF-8 form
        pass
    return validator().iter_errors(data)


@cache
def validator() -> Draft202012Validator:
    from jsonschema import Draft202012Validator, FormatChecker

    checker = FormatChecker(formats=())
    for name in FORMATS:
        checker.checks(name, raises=BadFormat)(partial(_has_format, name))
    return Draft202012Validator(spec_schema(), format_checker=checker)


@cache
def _quick_check() -> Callable[[Any], bool]:
    from jsonschema_rs import Draft202012Validator

    formats: dict[str, Any] = {name: partial(_has_format, name) for name in FORMATS}
    return Draft202012Validator(spec_schema(), formats=formats, validate_formats=True).is_valid


def _has_format(name: str, value: object) -> bool:
    """True, or raises BadFormat with the reason."""
    return not isinstance(value, str) or FORMATS[name](value) is not None
