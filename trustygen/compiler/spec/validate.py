"""Validates the spec against its schema, and words each error for the person who typed the line."""

from __future__ import annotations

import re
from functools import cache, partial
from typing import Any, cast

from jsonschema import Draft202012Validator, FormatChecker, ValidationError

from trustygen.compiler.nested import KeyPath, dotted
from trustygen.compiler.spec.formats import FORMATS, BadFormat
from trustygen.compiler.spec.schema import Key, Schema, child, flow, keys, kind_in_words, spec_schema
from trustygen.compiler.spec.source import Node, quoted
from trustygen.compiler.spec.values import Values
from trustygen.errors import InputError
from trustygen.findings import Code, Finding, nearest

UNKNOWN_KEY = Code(
    "unknown-key",
    cause="The spec has a key that means nothing at that place: misspelt, wrongly indented, or not for that component.",
    cure="`trustygen explain KEY` lists the keys under KEY. Keep YAML anchors under top-level keys that start with x-.",
)
BAD_VALUE = Code(
    "bad-value",
    cause="A value or name in the spec has the wrong type or form, or is out of range.",
    cure="`trustygen explain KEY` shows what the key takes, with an example.",
)
MISSING_KEY = Code(
    "missing-key",
    cause="An entry of the spec lacks a key that it needs.",
    cure="Add the key that the message names.",
)

TOO_MANY_PROBLEMS = Code(
    "too-many-problems",
    cause="The spec has so many problems that the rest were not looked for.",
    cure="Check that it is the file you meant.",
)

MAX_PROBLEMS = 500


def validate(values: Values) -> set[KeyPath]:
    """Reject every value that the schema refuses. Returns the keys that misspelt ones probably stand for.

    Raises InputError once there are too many problems to be worth listing.
    """
    meant = _reject_unknown_components(values)
    unknown = set(values.rejected)
    for error in _validator().iter_errors(values.data):
        _stop_at_problem_limit(values)
        path, schema = tuple(error.absolute_path), cast(Schema, error.schema)
        if path[:2] in unknown or path[:4] in unknown:
            continue
        if error.validator == "additionalProperties":
            meant |= _reject_unknown_keys(values, path, schema, error.instance)
        elif error.validator == "required":
            values.reject(path, *_missing_keys(values.nodes[path], path, schema, error.instance))
        elif "propertyNames" in error.relative_schema_path:
            name = str(error.instance)
            message = f"{quoted(name)} cannot be a name in {dotted(path)}"
            finding = BAD_VALUE.error(message, values.origin(*path, name), schema["patternErrorMessage"])
            values.reject((*path, name), finding)
        else:
            values.reject(path, _bad_value(values.nodes[path], path, schema, error))
    return meant


@cache
def _validator() -> Draft202012Validator:
    checker = FormatChecker(formats=())
    for name in FORMATS:
        checker.checks(name, raises=BadFormat)(partial(_has_format, name))
    return Draft202012Validator(spec_schema(), format_checker=checker)


def _has_format(name: str, value: object) -> bool:
    """Return true, or raise BadFormat with the reason."""
    return not isinstance(value, str) or FORMATS[name](value) is not None


def _stop_at_problem_limit(values: Values) -> None:
    if len(values.findings) >= MAX_PROBLEMS:
        raise InputError(TOO_MANY_PROBLEMS.error(f"stopped after {len(values.findings)} problems"))


def _bad_value(node: Node, path: KeyPath, schema: Schema, error: ValidationError) -> Finding:
    hint = None
    if isinstance(error.cause, BadFormat):
        problem, hint = f"is {node.shown}, which is not {error.cause.expected}", error.cause.hint
    elif error.validator == "pattern":
        problem, hint = f"cannot be {node.shown}", schema["patternErrorMessage"]
    elif error.validator in ("minimum", "maximum"):
        problem = f"must be from {schema['minimum']} to {schema['maximum']}, not {error.instance}"
    elif error.validator in ("minLength", "minItems"):
        problem = "is empty"
    elif error.validator == "maxItems":
        problem = f"has more than {schema['maxItems']} items"
    elif error.validator == "maxLength":
        problem = f"is longer than {schema['maxLength']} characters"
    else:
        problem, hint = f"must be {kind_in_words(schema)}, not {node.shown}", _hint_for_kind(node, path, schema)
    return BAD_VALUE.error(f"{dotted(path)} {problem}", node.value_origin, hint)


def _hint_for_kind(node: Node, path: KeyPath, schema: Schema) -> str | None:
    if isinstance(node.value, str):
        if guess := nearest(node.value[:100], filter(None, schema.get("enum", ()))):
            return f"did you mean {guess}?"
        if kind_in_words(schema).startswith("a mapping") and re.match(r"[-\w./]+[:=]\S", node.value):
            return "write KEY: VALUE, with a colon and a space"
    elif isinstance(node.value, dict) and kind_in_words(schema) == "text" and schema.get("format") != "taint":
        return "put the value in quotes if it holds ': ' or starts with {"
    if "examples" in schema:
        return f"for example: {'-' if isinstance(path[-1], int) else f'{path[-1]}:'} {flow(schema['examples'][0])}"
    return None


def _missing_keys(node: Node, path: KeyPath, schema: Schema, entries: Any) -> list[Finding]:
    misspelt = {nearest(name[:100], schema["properties"]) for name in entries if name not in schema["properties"]}
    absent = [name for name in schema["required"] if name not in entries and name not in misspelt]
    return [MISSING_KEY.error(f"{dotted(path)} needs the key {name}", node.origin) for name in absent]


def _reject_unknown_components(values: Values) -> set[KeyPath]:
    """Reject unknown component names, except states of the user's tree that set only requests."""
    top, meant = spec_schema()["properties"], set()
    pools = values.data.get("pools")
    sections: list[tuple[KeyPath, Any, Schema]] = [((), values.data, spec_schema())]
    if isinstance(pools, dict):
        sections += [(("pools", name), pool, child(top["pools"], name)) for name, pool in pools.items()]
    for at, section, schema in sections:
        entries, schema = section.get("components") if isinstance(section, dict) else None, child(schema, "components")
        requests = schema["additionalProperties"]["properties"].keys()
        for name, entry in entries.items() if isinstance(entries, dict) else ():
            path, is_requests = (*at, "components", name), isinstance(entry, dict) and entry.keys() <= requests
            if name in schema["properties"]:
                continue
            if name in top["components"]["properties"]:
                message, hint = f"{name} cannot differ by pool", "move it to the components at the top of the spec"
                values.reject(path, UNKNOWN_KEY.error(message, values.origin(*path), hint))
            elif is_requests and "manifests" not in values.data and not nearest(name[:100], schema["properties"]):
                message = f"{dotted(path[:-1])} has no key {quoted(name)}"
                hint = f"the keys here are {', '.join(schema['properties'])}, and the states of a tree under manifests"
                values.reject(path, UNKNOWN_KEY.error(message, values.origin(*path), hint))
            elif "manifests" not in values.data or (not is_requests and nearest(name[:100], schema["properties"])):
                meant |= _reject_unknown_keys(values, path[:-1], schema, [name])
    return meant


def _reject_unknown_keys(values: Values, path: KeyPath, schema: Schema, entries: Any) -> set[KeyPath]:
    meant = set()
    for name in entries:
        if name in schema["properties"] or any(re.search(p, name) for p in schema.get("patternProperties", ())):
            continue
        message = f"{dotted(path)} has no key {quoted(name)}"
        _stop_at_problem_limit(values)
        guess, hint = _suggest(name, values.nodes[(*path, name)], path, schema)
        outer, dot, inner = name.partition(".")
        if dot and outer in schema["properties"] and len(name) < 100:
            guess, hint = None, f"dotted keys are for --set; in a file, indent {inner} under {outer}"
        values.reject((*path, name), UNKNOWN_KEY.error(message, values.origin(*path, name), hint))
        if guess:
            meant.add(guess)
    return meant


def _suggest(name: str, node: Node, path: KeyPath, schema: Schema) -> tuple[KeyPath | None, str]:
    """What an unknown key may stand for, and the hint that says so."""
    own = schema["properties"]
    choices = f"the keys here are {', '.join(own)}"
    if len(path) == 2 and path[0] == "components":
        components = child(spec_schema(), "components")["properties"]
        if takers := [component for component, part in components.items() if name in part["properties"]]:
            return None, f"{name} is for {', '.join(takers)}; {choices}"
    homes = [key.path for key in _all_keys() if key.path.rpartition(".")[2] == name and _may_mean(key, node, path)]
    guess = nearest(name[:100], own) or next((key for key in own if key.endswith(f"-{name}")), None)
    if guess and not (homes and guess[:3] != name[:3]):
        return (*path, guess), f"did you mean {guess}?"
    if homes:
        return tuple(homes[0].split(".")), f"check the indentation: there is {' and '.join(homes[:2])}"
    return None, f"{choices}, or under flags" if "flags" in own and "-" in name else choices


def _may_mean(key: Key, node: Node, path: KeyPath) -> bool:
    """Whether `node`, found under `path`, may be the key of the same name that belongs elsewhere."""
    section, name = key.path.partition(".")[0], key.path.rpartition(".")[2]
    if isinstance(node.value, dict):
        fits = key.kind.startswith("a mapping")
    elif isinstance(node.value, list):
        fits = "list" in key.kind
    else:
        is_number = node.value[:1].isdigit() or node.value == "auto"
        fits = node.is_null or (key.kind != "a mapping" and (is_number or "whole number" not in key.kind))
    # These sections name their keys after other things, such as `disk` and `metadata`.
    is_generic = section in ("deadlines", "monitor", "artifacts") and "_" not in name
    return fits and (not is_generic or path[:1] in ((), (section,)))


@cache
def _all_keys() -> list[Key]:
    """Every documented key, except a pool's or the master's that only repeat the cluster's."""
    return [key for key in keys() if not re.match(r"(pools\.NAME|master)\.(components|host)\.", key.path)]
