"""Checks the keys and types of kubelet's and kube-proxy's configuration files."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from trustygen.compiler.checks.flags.programs import Program
from trustygen.compiler.flagtables.catalog import series_key
from trustygen.compiler.flagtables.configkeys import EACH, ConfigKeys, config_keys
from trustygen.compiler.flagtables.values import wanted_instead
from trustygen.compiler.nested import KeyPath, dotted
from trustygen.findings import Code, Finding, did_you_mean

UNKNOWN_CONFIG_KEY = Code(
    "unknown-config-key",
    cause="The configuration file has no such key. kubelet and kube-proxy ignore it; dockerd refuses to start.",
    cure="Mend its spelling, or delete it.",
)
BAD_CONFIG_VALUE = Code(
    "bad-config-value",
    cause="The component cannot read a value of its configuration file, and would exit.",
    cure="Give a value of the type that the message names.",
)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


# type -> (its test, what it takes)
_TYPES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "any": (lambda value: True, "anything"),
    "object": (lambda value: isinstance(value, Mapping), "a map"),
    "map": (lambda value: isinstance(value, Mapping), "a map"),
    "list": (lambda value: isinstance(value, list | tuple), "a list"),
    "string": (lambda value: isinstance(value, str), "text"),
    "bool": (lambda value: isinstance(value, bool), "true or false"),
    "integer": (lambda value: _is_number(value) and value % 1 == 0, "a whole number"),
    "number": (_is_number, "a number"),
    "duration": (
        lambda value: isinstance(value, str) and not wanted_instead("duration", value),
        "a duration with its unit, such as 30s",
    ),
}


def check_config(program: Program) -> Iterator[Finding]:
    if program.config:
        known = config_keys(program.component)
        if known.oldest <= series_key(program.series)[1] <= known.newest:
            yield from check_keys(program, known, program.config, (), ())


def check_keys(
    program: Program, known: ConfigKeys, value: Any, path: KeyPath, pattern: tuple[str, ...]
) -> Iterator[Finding]:
    kind = known.keys[pattern].type if pattern else "object"
    fits, wanted = _TYPES[kind]
    if value is None:
        return
    if not fits(value):
        message = f"{program.component}'s {dotted(path)} takes {wanted}, not {json.dumps(value, default=str)[:80]}"
        hint = "put it in quotes" if kind == "string" and isinstance(value, int | float) else None
        yield BAD_CONFIG_VALUE.error(message, program.config_origin(*path), hint)
    elif kind in ("list", "map"):
        for step, item in enumerate(value) if kind == "list" else value.items():
            yield from check_keys(program, known, item, (*path, step), (*pattern, EACH))
    elif kind == "object":
        minor = series_key(program.series)[1]
        for name, item in value.items():
            key = known.keys.get((*pattern, name))
            if key and key.since <= minor <= key.until:
                yield from check_keys(program, known, item, (*path, name), (*pattern, name))
            else:
                message = f"{program} has no configuration key {dotted((*path, name))}, and would ignore it"
                hint = _hint_for_key(known, (*pattern, str(name)), minor)
                yield UNKNOWN_CONFIG_KEY.warning(message, program.config_origin(*path, name), hint)


def _hint_for_key(known: ConfigKeys, pattern: tuple[str, ...], minor: int) -> str | None:
    if key := known.keys.get(pattern):
        return f"it was added in 1.{key.since}" if minor < key.since else f"it was removed in 1.{key.until + 1}"
    siblings = [
        path[-1] for path, key in known.keys.items() if path[:-1] == pattern[:-1] and key.since <= minor <= key.until
    ]
    return did_you_mean(pattern[-1], siblings)
