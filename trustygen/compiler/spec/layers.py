"""Merges spec files and --set overrides, in order."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from trustygen.compiler.spec.files import MAX_DEPTH
from trustygen.compiler.spec.parse import parse
from trustygen.compiler.spec.schema import Schema, child, spec_schema, types
from trustygen.compiler.spec.source import Node, Source, Span
from trustygen.compiler.spec.values import key_name
from trustygen.errors import InputError
from trustygen.findings import Code, Finding

BAD_SET = Code(
    "bad-set",
    cause="A --set is not KEY=VALUE, or its key names a list item that does not exist.",
    cure='Write it as in `pools.web.size=5`, `files.0.mode=0600`, `pillar."a.b"=c` or `master.names=[a, b]`.',
)

_STEP = re.compile(r"""\s*(?:\["([^"]*)"\]|\[(\d+)\]|"([^"]*)"|((?:\\.|[^.=\[\\"])+))\s*""")


class _Step(NamedTuple):
    name: str
    span: Span


def merge(lower: Node, upper: Node, schema: Schema) -> Node:
    """Merge mappings recursively; other values replace. A key with no value leaves a mapping unchanged."""
    if not isinstance(lower.value, dict):
        return upper
    if not isinstance(upper.value, dict):
        return lower if upper.is_blank else upper
    spellings = {key_name(key, schema): key for key in upper.value}
    merged = {}
    for key, node in lower.value.items():
        name = key_name(key, schema)
        if (upper_key := spellings.pop(name, None)) is None:
            merged[key] = node
        else:
            merged[upper_key] = merge(node, upper.value[upper_key], child(schema, name))
    return lower._replace(value=merged | {key: node for key, node in upper.value.items() if key not in merged})


def apply_override(root: Node, text: str, number: int, findings: list[Finding]) -> Node:
    """Return `root` with one --set applied. Findings show the nth of them as `--set:n`."""
    source = Source("--set", text, Path(), first_line=number)
    steps, value_start = _split(source)

    def assign(node: Node | None, schema: Schema, steps: list[_Step], key_span: Span) -> Node:
        if not steps:
            value = _value(source, value_start, schema, findings)._replace(key_span=key_span)
            return value if node is None else merge(node, value, schema)
        current = node.value if node else None
        if isinstance(current, list) or "array" in types(schema):
            items = list(current) if isinstance(current, list) else [node] if node and not node.is_null else []
            index = _index(source, steps[0], len(items))
            item = assign(items[index] if index < len(items) else None, child(schema, 0), steps[1:], steps[0].span)
            items[index : index + 1] = [item]
            return node._replace(value=items, plain=False) if node else Node(items, source, key_span)
        if node and isinstance(current, str) and "x-shorthand" in schema and not node.is_null:
            current = {schema["x-shorthand"]: node}
        step, *rest = _joined(steps) if _holds_plain_values(schema) else steps
        entries = dict(current) if isinstance(current, dict) else {}
        name = key_name(step.name, schema)
        key = next((key for key in entries if key_name(key, schema) == name), step.name)
        entries[key] = assign(entries.get(key), child(schema, name), rest, step.span)
        return node._replace(value=entries, plain=False) if node else Node(entries, source, key_span)

    return assign(root, spec_schema(), steps, steps[0].span)


def _split(source: Source) -> tuple[list[_Step], int]:
    """Parse the KEY of KEY=VALUE into path steps. Also returns the column where VALUE starts."""
    text, position = source.text, 0
    steps: list[_Step] = []
    while len(steps) < MAX_DEPTH and (match := _STEP.match(text, position)):
        name = re.sub(r"\\(.)", r"\1", match[4].strip()) if match[4] else match[1] or match[2] or match[3] or ""
        steps.append(_Step(name, Span(0, position, match.end() - position)))
        position = match.end()
        if text.startswith("=", position):
            return steps, position + 1
        position += text.startswith(".", position)
    origin = source.origin(Span(0, position))
    raise InputError(BAD_SET.error("--set takes KEY=VALUE", origin, "for example: --set pools.default.size=5"))


def _holds_plain_values(schema: Schema) -> bool:
    """Whether a mapping has only scalar values, as labels and flags do, so its keys may hold dots."""
    values = schema.get("additionalProperties")
    return isinstance(values, dict) and "object" not in types(values)


def _joined(steps: list[_Step]) -> list[_Step]:
    first, last = steps[0].span, steps[-1].span
    span = Span(0, first.column, last.column + last.length - first.column)
    return [_Step(".".join(step.name for step in steps), span)]


def _index(source: Source, step: _Step, length: int) -> int:
    if re.fullmatch(r"[0-9]{1,9}", step.name) and int(step.name) <= length:
        return int(step.name)
    message = f"there is no item {step.name} here: the list has {length}, counted from 0"
    raise InputError(BAD_SET.error(message, source.origin(step.span), f"{length} adds an item at its end"))


def _value(source: Source, start: int, schema: Schema, findings: list[Finding]) -> Node:
    """Parse the VALUE of a --set: literal text, unless it is quoted or is a list or mapping that the key allows."""
    text = source.text[start:]
    kinds = types(schema) or ["array", "object"]
    opener = text.lstrip()[:1]
    is_quoted = opener in ("'", '"') and len(text.strip()) > 1 and text.rstrip().endswith(opener)
    if is_quoted or (opener == "[" and "array" in kinds) or (opener == "{" and "object" in kinds):
        node = parse(source, findings, start)
        if node is not None:
            return node
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise InputError(BAD_SET.error("this value is not UTF-8 text", source.origin(Span(0, start))))
    return Node(text, source, Span(0, start, len(text)), plain=bool(text))
