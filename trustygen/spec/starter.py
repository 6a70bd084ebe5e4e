"""The spec that `init` writes."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Sequence
from pathlib import Path

from trustygen.atomic import write_file
from trustygen.errors import InputError
from trustygen.findings import Code, Finding, has_errors
from trustygen.spec.layers import apply_override, merge
from trustygen.spec.load import read_spec
from trustygen.spec.parse import parse
from trustygen.spec.schema import flow
from trustygen.spec.source import Node, Source, Span
from trustygen.spec.values import Values

SPEC_EXISTS = Code(
    "spec-exists",
    cause="`init` was asked to write a file that is already there.",
    cure="Name another file with -c, or pass --force to replace it.",
)

_HEADER = "# A cluster for trustygen. Every key is optional; `trustygen explain KEY` describes one.\n"
_VALUES = """
format: 1
pools: {default: {machine_type: e2-standard-2, size: 3}}
"""
# Each key's comment, and lines to show commented out where it has no value.
_SECTIONS = {
    "format": ("", ""),
    "name": ("The names of the machines start with it.", ""),
    "os": ("trusty has upstart and Docker; jammy, noble and bookworm have systemd and containerd.", ""),
    "kubernetes": ("A minor alone means its pinned patch.", ""),
    "gce": (
        "build needs none of these; stage, inject and up do. trusty and bookworm need your own image.",
        "project: my-project\nzone: us-central1-b\nbucket: gs://my-bucket/releases\n"
        "image: projects/my-project/global/images/my-image",
    ),
    "pools": ("Groups of like nodes. Each can also have labels and taints.", ""),
    "components": (
        "Requests, flags and feature gates, checked against the Kubernetes version.",
        "kube-proxy:\n  cpurequest: 100m\nkubelet:\n  flags:\n    max-pods: 64",
    ),
}


def starter_spec(overrides: Sequence[str] = ()) -> str:
    """A commented spec that holds `overrides`, each KEY=VALUE."""
    cluster, findings = read_spec([os.devnull], overrides)
    if cluster is None or has_errors(findings):
        raise InputError(*findings)
    base = f"{_VALUES}name: {cluster.name}\nos: {cluster.os.name}\nkubernetes: {cluster.kubernetes.series}\n"
    values = _as_data(base, overrides)
    blocks = []
    for key in dict.fromkeys((*_SECTIONS, *values)):
        comment, sample = _SECTIONS.get(key, ("", ""))
        unset = textwrap.indent(f"{key}:\n{textwrap.indent(sample, '  ')}\n", "# ") if sample else ""
        blocks.append((f"# {comment}\n" if comment else "") + (_block(key, values[key]) if key in values else unset))
    return _HEADER + "\n".join(blocks)


def write_starter(path: Path, text: str, *, force: bool = False) -> None:
    if os.path.lexists(path) and not force:
        raise InputError(
            SPEC_EXISTS.error(f"{path} already exists; it is unchanged", hint="pass --force to replace it")
        )
    write_file(path, text.encode())


def _as_data(base: str, overrides: Sequence[str]) -> dict[str, object]:
    reported: list[Finding] = []
    source = Source("init", base, Path())
    given = Node({}, source, Span(0, 0))
    for number, text in enumerate(overrides, start=1):
        given = apply_override(given, text, number, number, reported)
    values = Values(merge(parse(source, reported) or given, given), reported).data
    own_pools = Values(given, reported).data.get("pools")
    # As in any spec, naming a pool replaces the one called default.
    if own_pools and "default" not in own_pools:
        values["pools"] = own_pools
    return dict(values)


def _block(key: str, value: object) -> str:
    if not isinstance(value, dict) or not value:
        return f"{flow(key)}: {flow(value)}\n"
    return f"{flow(key)}:\n" + textwrap.indent("".join(_block(*entry) for entry in value.items()), "  ")
