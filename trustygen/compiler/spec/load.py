"""Reads spec files and --set, layered in order, into a Cluster, and reports every problem in one run."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from trustygen.compiler.nested import KeyPath
from trustygen.compiler.spec.convert import to_cluster
from trustygen.compiler.spec.credentials import check_settings
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.spec.parse import parse
from trustygen.compiler.spec.schema import Schema, child, spec_schema, types
from trustygen.compiler.spec.source import MAX_DEPTH, Node, Source, Span, read_text
from trustygen.compiler.spec.validate import BAD_VALUE, validate
from trustygen.compiler.spec.values import Values, key_name
from trustygen.errors import InputError, collecting, require_format
from trustygen.findings import Code, Finding, Origin, in_reading_order

EMPTY_LAYER = Code(
    "empty-layer",
    cause="One of several spec files is empty, as after a failed download. Its settings would be dropped unseen.",
    cure="Put its content back. If it is meant to set nothing, write {} or a comment in it.",
)
BAD_SET = Code(
    "bad-set",
    cause="A --set is not KEY=VALUE, or its key names a list item that does not exist.",
    cure='Write it as in `pools.web.size=5`, `files.0.mode=0600`, `pillar."a.b"=c` or `master.names=[a, b]`.',
)

DEFAULT_SPEC = Path("cluster.yaml")
SPEC_FORMAT = 1

# Without one of these the checks would judge a cluster that the user never meant. None stands for any name.
_DECISIVE: tuple[tuple[str | None, ...], ...] = (
    *((key,) for key in ("os", "runtime", "kubernetes", "manifests", "pillar", "grains", "artifacts")),
    *(("network", key) for key in ("nodes", "pods", "services", "pod_prefix", "mode", "cni")),
    ("master", "external"),
    ("master", "machine_type"),
    ("pools", None, "machine_type"),
    ("pools", None, "labels"),
)

_STEP = re.compile(r"""\s*(?:\["([^"]*)"\]|\[(\d+)\]|"([^"]*)"|((?:\\.|[^.=\[\\"])+))\s*""")


def read_spec(
    files: Sequence[str | os.PathLike[str]] = (), overrides: Sequence[str] = ()
) -> tuple[Cluster | None, list[Finding]]:
    """Layer `files` (default: cluster.yaml, where present), then `overrides`, each KEY=VALUE.

    With errors among the findings there may still be a Cluster, without the bad values: it is good only for
    finding more problems.
    """
    paths = [Path(file) for file in files] or ([DEFAULT_SPEC] if os.path.lexists(DEFAULT_SPEC) else [])
    findings: list[Finding] = []
    root = _layered(paths, overrides, findings)
    if root is None:
        return None, in_reading_order(findings)
    values = Values(root, findings)
    lost_entries = bool(findings)  # to a duplicate key or a stray comma
    try:
        meant = validate(values)
    except InputError as error:
        return None, in_reading_order([*findings, *error.findings])
    cluster = to_cluster(values, meant, paths[0].parent if paths else Path())
    findings += check_settings(values)
    misleading = lost_entries or any(_is_decisive(path) for path in values.rejected | meant)
    return None if misleading else cluster, in_reading_order(findings)


def _layered(paths: list[Path], overrides: Sequence[str], findings: list[Finding]) -> Node | None:
    """Merge the spec files and the overrides. None if one of them could not be parsed."""
    root = Node({}, Source(str(DEFAULT_SPEC), "", Path()), Span(0, 0))
    failures: list[Finding] = []
    for path in paths:
        with collecting(failures):
            # One empty file alone is like no file, from which the default cluster builds.
            if (document := _read_file(path, findings, is_layer=len(paths) > 1)) is not None:
                root = merge(root, document, spec_schema())
    for number, text in enumerate(() if failures else overrides, start=1):
        with collecting(failures):
            root = apply_override(root, text, number, findings)
    findings += failures
    return None if failures else root


def _read_file(path: Path, findings: list[Finding], *, is_layer: bool) -> Node | None:
    text = read_text(path)
    if is_layer and not text.strip():
        raise InputError(EMPTY_LAYER.error("this layer is empty", Origin(str(path), 1), EMPTY_LAYER.cure))
    document = parse(Source(str(path), text, path.parent), findings)
    if document is None:
        return None
    if not isinstance(document.value, dict):
        # Its text is not shown: it may be a secret, given by mistake.
        kind = "a list" if isinstance(document.value, list) else "a single value"
        message = f"a spec must be a mapping of keys to values, not {kind}"
        raise InputError(BAD_VALUE.error(message, Origin(str(path), 1), "write KEY: VALUE, with a colon and a space"))
    declared = document.value.get("format")
    if declared and re.fullmatch(r"[0-9]{1,9}", version := str(declared.value)):
        require_format("this spec", int(version), SPEC_FORMAT, declared.origin)
    return document


def _is_decisive(path: KeyPath) -> bool:
    """Whether `path` is, contains or lies under a key without which the checks would mislead."""
    return any(all(want in (None, step) for want, step in zip(key, path, strict=False)) for key in _DECISIVE)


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
    steps, value_start = _split_override(source)

    def assign(node: Node | None, schema: Schema, steps: list[_Step], key_span: Span) -> Node:
        if not steps:
            value = _override_value(source, value_start, schema, findings)._replace(key_span=key_span)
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


def _split_override(source: Source) -> tuple[list[_Step], int]:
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


def _override_value(source: Source, start: int, schema: Schema, findings: list[Finding]) -> Node:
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
