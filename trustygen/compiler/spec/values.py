"""Gives each scalar the type that the schema names, and remembers where every value came from."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

from trustygen.compiler.nested import KeyPath
from trustygen.compiler.spec.formats import FORMATS, BadFormat
from trustygen.compiler.spec.parse import duplicate_key
from trustygen.compiler.spec.schema import Schema, child, spec_schema, types
from trustygen.compiler.spec.source import Node
from trustygen.findings import Finding, Origin

_BOOLEANS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)
_INTEGER = re.compile(r"([+-]?[0-9]{1,18})(\.0)?")

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?")


class Values:
    """The layered spec as plain data. A value that does not fit its type stays as typed, for validation to report."""

    def __init__(self, root: Node, findings: list[Finding]) -> None:
        self.findings = findings
        self.nodes: dict[KeyPath, Node] = {}
        self.rejected: set[KeyPath] = set()
        self.data = self._typed(root, spec_schema(), ())

    def reject(self, path: KeyPath, *findings: Finding) -> None:
        """Record findings about a value, and treat it as absent. Inside a list, the whole item is dropped."""
        self.findings += findings
        indexes = [position for position, step in enumerate(path) if isinstance(step, int)]
        self.rejected.add(path[: indexes[0] + 1] if indexes else path)

    def origin(self, *path: str | int) -> Origin | None:
        node = self.nodes.get(path)
        return node.origin if node else None

    def locate(self, path: KeyPath) -> Origin | None:
        """The source position of a path in the Cluster, whose list indexes skip the rejected items."""
        typed: KeyPath = ()
        for step in path:
            if isinstance(step, int):
                for gone in sorted(int(p[-1]) for p in self.rejected if p[:-1] == typed and isinstance(p[-1], int)):
                    step += gone <= step
            typed = (*typed, step)
        return None if typed in self.rejected else self.origin(*typed)

    def with_defaults(self) -> dict[str, Any]:
        """The data with every key of the schema present. A rejected item of a list leaves None in its place."""
        return dict(self._with_defaults(self.data, spec_schema(), ()))

    def _with_defaults(self, value: Any, schema: Schema, path: KeyPath) -> Any:
        if value is None or path in self.rejected:
            is_section = "properties" in schema and "x-default" not in schema and not isinstance(path[-1], int)
            value = schema.get("default", {} if is_section else None)
        if isinstance(value, list):
            return [self._with_defaults(item, child(schema, 0), (*path, index)) for index, item in enumerate(value)]
        if not isinstance(value, dict) or "x-values" in schema:
            return value
        own_names = [name for name in value if child(schema, name) and (*path, name) not in self.rejected]
        names = dict.fromkeys((*schema.get("properties", ()), *own_names))
        return {name: self._with_defaults(value.get(name), child(schema, name), (*path, name)) for name in names}

    def _typed(self, node: Node, schema: Schema, path: KeyPath) -> Any:
        self.nodes[path] = node
        value, kinds = node.value, types(schema)
        if "x-values" in schema and isinstance(value, dict):
            self._remember(node, path)
            return _free_value(node, schema["x-values"])
        if isinstance(value, dict):
            return self._mapping(value, schema, path)
        if isinstance(value, list):
            return [self._typed(item, child(schema, 0), (*path, index)) for index, item in enumerate(value)]
        if node.is_null:
            return None
        if "array" in kinds and "string" in kinds:
            return [self._typed(node, child(schema, 0), (*path, 0))]
        if key := schema.get("x-shorthand"):
            return self._mapping({key: node}, schema, path)
        if kinds == ["object", "boolean"] and (is_on := _BOOLEANS.get(value.strip().lower())) is not None:
            return {} if is_on else False
        return _scalar(value, schema)

    def _mapping(self, entries: dict[str, Node], schema: Schema, path: KeyPath) -> dict[str, Any]:
        named: dict[str, Node] = {}
        for key, node in entries.items():
            name = key_name(key, schema)
            if name in named:
                self.findings.append(duplicate_key(name, named[name], node))
            named.setdefault(name, node)
        data = {}
        for name, node in named.items():
            part = child(schema, name)
            if not node.is_null or not part or "x-keeps-null" in part:
                data[name] = self._typed(node, part, (*path, name))
            elif node.is_blank and "properties" not in schema:  # a pool or a label that is only named
                self.nodes[(*path, name)] = node
                data[name] = {} if "properties" in part else part.get("default")
        return data

    def _remember(self, node: Node, path: KeyPath) -> None:
        self.nodes[path] = node
        if not isinstance(node.value, str):
            for step, item in node.value.items() if isinstance(node.value, dict) else enumerate(node.value):
                self._remember(item, (*path, step))


def key_name(key: str, mapping: Schema) -> str:
    """The canonical spelling of a key, such as max-pods for --max_pods."""
    return key if not mapping or "x-values" in mapping else str(_scalar(key, mapping.get("propertyNames", {})))


def _scalar(text: str, schema: Schema) -> Any:
    if schema.get("x-verbatim"):
        return text
    text, kinds = text.strip(), types(schema)
    if "integer" in kinds and (match := _INTEGER.fullmatch(text)):
        return int(match[1])
    if kinds == ["boolean"]:
        return _BOOLEANS.get(text.lower(), text)
    if text.lower() in schema.get("enum", ()):
        return text.lower()
    if "format" in schema:
        with suppress(BadFormat):
            return FORMATS[schema["format"]](text)
    return text


def _free_value(node: Node, kind: str) -> Any:
    """Convert a node to plain data. Scalars that would print differently, such as 1.20 and 007, stay text.

    `settings` are read by a program and never printed, so there True and 0.90 are converted too. Helm's values
    have all of YAML's booleans, since its templates take the text `no` for true.
    """
    value = node.value
    if isinstance(value, dict):
        return {key: _free_value(item, kind) for key, item in value.items()}
    if isinstance(value, list):
        return [_free_value(item, kind) for item in value]
    if not node.plain:
        return value
    if node.is_null:
        return None
    if kind == "helm" and value.lower() in _BOOLEANS:
        return _BOOLEANS[value.lower()]
    settings = kind == "settings"
    if (word := value.lower() if settings else value) in ("true", "false"):
        return word == "true"
    if _NUMBER.fullmatch(value):
        number = float(value) if "." in value else int(value)
        return number if settings or str(number) == value else value
    return value
