"""Reads spec files and --set into a Cluster, reporting every problem in one run."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from trustygen.compiler.nested import KeyPath
from trustygen.compiler.spec.convert import to_cluster
from trustygen.compiler.spec.credentials import check_settings
from trustygen.compiler.spec.files import read_text
from trustygen.compiler.spec.layers import apply_override, merge
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.spec.parse import parse
from trustygen.compiler.spec.schema import spec_schema
from trustygen.compiler.spec.source import Node, Source, Span
from trustygen.compiler.spec.validate import BAD_VALUE, validate
from trustygen.compiler.spec.values import Values
from trustygen.errors import InputError, collecting, require_format
from trustygen.findings import Code, Finding, Origin, in_reading_order

DEFAULT_SPEC = Path("cluster.yaml")
SPEC_FORMAT = 1

EMPTY_LAYER = Code(
    "empty-layer",
    cause="One of several spec files is empty, as after a failed download. Its settings would be dropped unseen.",
    cure="Put its content back. If it is meant to set nothing, write {} or a comment in it.",
)

# Without one of these the checks would judge a cluster that the user never meant. None stands for any name.
_DECISIVE: tuple[tuple[str | None, ...], ...] = (
    *((key,) for key in ("os", "runtime", "kubernetes", "manifests", "pillar", "grains", "artifacts")),
    *(("network", key) for key in ("nodes", "pods", "services", "pod_prefix", "mode", "cni")),
    ("master", "external"),
    ("master", "machine_type"),
    ("pools", None, "machine_type"),
    ("pools", None, "labels"),
)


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
        message = f"a spec must be a mapping of keys to values, not {document.shown}"
        raise InputError(BAD_VALUE.error(message, document.origin, "write KEY: VALUE, with a colon and a space"))
    declared = document.value.get("format")
    if declared and re.fullmatch(r"[0-9]{1,9}", version := str(declared.value)):
        require_format("this spec", int(version), SPEC_FORMAT, declared.origin)
    return document


def _is_decisive(path: KeyPath) -> bool:
    """Whether `path` is, contains or lies under a key without which the checks would mislead."""
    return any(all(want in (None, step) for want, step in zip(key, path, strict=False)) for key in _DECISIVE)
