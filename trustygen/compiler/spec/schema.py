"""schemas/cluster.schema.json, and ways to walk it."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import yaml

from trustygen.data_folders import data_folder

Schema = dict[str, Any]

ANY_NAME = "NAME"
ANY_INDEX = "N"

_URL = re.compile(r"[a-z]+://[-\w./]+", re.ASCII)


@dataclass(frozen=True)
class Key:
    """The documentation of one spec key."""

    path: str  # dotted, with NAME for a name that the user picks and N for a place in a list
    kind: str
    description: str
    default: str | None
    example: Any

    @property
    def summary(self) -> str:
        """The description's first sentence."""
        return self.description.split(". ")[0].rstrip(".") + "."


def schema_text() -> str:
    return (data_folder("schemas") / "cluster.schema.json").read_text(encoding="utf-8")


@cache
def spec_schema() -> Schema:
    """The schema with its references resolved, which also makes validation faster."""
    schema: Schema = json.loads(schema_text())
    definitions = schema.pop("$defs")

    def resolve(part: Any) -> Any:
        if not isinstance(part, dict):
            return part
        shared = resolve(definitions[part["$ref"].rpartition("/")[2]]) if "$ref" in part else {}
        return shared | {key: resolve(value) for key, value in part.items() if key != "$ref"}

    return {key: resolve(value) for key, value in schema.items()}


def types(schema: Schema) -> list[str]:
    """The JSON types that a schema allows, apart from null, which every key accepts."""
    kinds = schema.get("type", [])
    return [kinds] if isinstance(kinds, str) else [kind for kind in kinds if kind != "null"]


def child(schema: Schema, step: str | int) -> Schema:
    """The schema of a key or list item; empty where the schema says nothing."""
    if isinstance(step, int):
        return schema.get("items") or {}
    return schema.get("properties", {}).get(step) or schema.get("additionalProperties") or {}


def kind_in_words(schema: Schema) -> str:
    if "enum" in schema:
        *others, last = filter(None, schema["enum"])
        return f"{', '.join(others)} or {last}"
    kinds = types(schema)
    if schema.get("format") == "quantity":
        return "a Kubernetes quantity"
    if "x-keeps-null" in schema:
        return "text, or a list of texts"
    if "x-values" in schema and "string" in kinds:
        return "a mapping or a path"
    if kinds == ["object", "boolean"]:
        return "a mapping, or false"
    if "integer" in kinds:
        return "a whole number or auto" if "string" in kinds else "a whole number"
    return {"object": "a mapping", "array": "a list", "boolean": "true or false", "string": "text"}[kinds[0]]


def flow(value: Any) -> str:
    """Format a value as YAML in flow style, on one line."""
    if isinstance(value, str):
        text = yaml.safe_dump([value], default_flow_style=True, width=sys.maxsize).strip()[1:-1]
        if text == value or _URL.fullmatch(value):
            return value
        return yaml.safe_dump(value, default_style='"', width=sys.maxsize, allow_unicode=True).strip()
    if isinstance(value, dict):
        return "{" + ", ".join(f"{flow(key)}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(flow(item) for item in value) + "]"
    return json.dumps(value)


def keys() -> Iterator[Key]:
    """Every documented key, parents first."""
    return _keys_under(spec_schema(), ())


def _keys_under(schema: Schema, path: tuple[str, ...]) -> Iterator[Key]:
    children = {
        **schema.get("properties", {}),
        ANY_NAME: schema.get("additionalProperties"),
        ANY_INDEX: schema.get("items"),
    }
    for name, part in children.items():
        if part and "description" in part:
            default = flow(part["default"]) if "default" in part else part.get("x-default")
            kind = kind_in_words(part)
            if "minimum" in part and part["minimum"] < part["maximum"]:
                kind += f", from {part['minimum']} to {part['maximum']}"
            yield Key(".".join((*path, name)), kind, part["description"], default, part["examples"][0])
            yield from _keys_under(part, (*path, name))
