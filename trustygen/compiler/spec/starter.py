"""The spec that `init` writes."""

from __future__ import annotations

import os
import re
import secrets
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trustygen.atomic import write_file
from trustygen.compiler.spec.load import SPEC_FORMAT, apply_override
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.spec.schema import Schema, child, flow, spec_schema
from trustygen.compiler.spec.source import Node, Source, Span
from trustygen.compiler.spec.values import Values
from trustygen.errors import InputError
from trustygen.findings import Code

SPEC_EXISTS = Code(
    "spec-exists",
    cause="`init` was asked to write a file that is already there.",
    cure="Name another file with -c, or pass --force to replace it.",
)

_HEADER = "# A cluster for trustygen. Every key is optional; `trustygen explain KEY` describes one.\n"
# Each key's comment, and lines to show commented out where it has no value.
_SECTIONS = {
    "format": ("", ""),
    "name": ("The names of the machines start with it.", ""),
    "os": ("trusty has upstart and Docker; jammy, noble, bookworm and trixie have systemd and containerd.", ""),
    "kubernetes": ("A minor alone means its pinned patch.", ""),
    "encrypt_secrets": (
        "Secrets are encrypted in etcd, with a key in the secrets folder. It cannot be turned off later.",
        "",
    ),
    "prune_addons": ("What leaves `addons` is deleted from the cluster, but never a Namespace, a CRD or a volume.", ""),
    "gce": (
        "up makes the bucket if it is missing. trusty and Debian need your own image.",
        "",
    ),
    "master": (
        "Each hour an encrypted backup of etcd goes to gce.bucket.",
        "backup: {every: 1h, keep: 48}",
    ),
    "pools": ("Groups of like nodes. Each can also have labels and taints.", ""),
    "components": (
        "Requests, flags and feature gates, checked against the Kubernetes version.",
        "kube-proxy:\n  cpurequest: 100m\nkubelet:\n  flags:\n    max-pods: 64",
    ),
}
_GCE_SAMPLES = {
    "project": "my-project",
    "zone": "us-central1-b",
    "image": "projects/my-project/global/images/my-image",
    "api_networks": "[203.0.113.7/32]  # where your kubectl calls from",
}


def usable_settings(settings: Mapping[str, str], overrides: Sequence[str]) -> dict[str, str]:
    """Those of these keys of `gce` that the overrides leave open, and whose values the spec can take."""
    given = _as_data(overrides, Path()).get("gce") or {}
    taken = {*given, *(["zone"] if "zones" in given else [])}
    gce = child(spec_schema(), "gce")
    return {k: v for k, v in settings.items() if k not in taken and re.fullmatch(child(gce, k)["pattern"], v)}


def starter_spec(cluster: Cluster, overrides: Sequence[str], folder: Path) -> str:
    """A commented spec, to be saved in `folder`, for the `cluster` that `overrides` alone describe."""
    values: dict[str, Any] = {"format": SPEC_FORMAT, "name": cluster.name, "os": cluster.os.name}
    values |= {"kubernetes": cluster.kubernetes.series, "prune_addons": True}
    values |= {"encrypt_secrets": True} if cluster.can_back_up else {}  # both need a modern master of our own
    values |= _as_data(overrides, folder)
    values["gce"] = values.get("gce", {}) | ({} if cluster.gce.bucket else {"bucket": _free_bucket(cluster)})
    values["pools"] = {
        name: {"machine_type": pool.machine_type, "size": pool.size} | values.get("pools", {}).get(name, {})
        for name, pool in cluster.pools.items()
    }
    blocks = []
    sections = {
        key: texts
        for key, texts in _SECTIONS.items()
        if key not in ("master", "encrypt_secrets") or cluster.can_back_up
    }
    for key in dict.fromkeys((*sections, *values)):
        comment, sample = sections.get(key, ("", ""))
        unset = textwrap.indent(f"{key}:\n{textwrap.indent(sample, '  ')}\n", "# ") if sample else ""
        blocks.append((f"# {comment}\n" if comment else "") + (_block(key, values[key]) if key in values else unset))
        if key == "gce":
            blocks[-1] += "".join(
                f"#   {name}: {_GCE_SAMPLES[name]}\n" for name in _GCE_SAMPLES if _lacks(cluster, name)
            )
    return _HEADER + "\n".join(blocks)


def keys_that_up_needs(cluster: Cluster) -> list[str]:
    return [f"gce.{name}" for name in ("project", "zone", "image") if _lacks(cluster, name)]


def _lacks(cluster: Cluster, key: str) -> bool:
    return not (getattr(cluster.gce, key) or (key == "image" and cluster.os.default_image))


def _free_bucket(cluster: Cluster) -> str:
    """All projects share one space of names, in which a name that can be guessed can be taken first."""
    start = "trustygen" if "goog" in cluster.name else cluster.name[:40].rstrip("-")  # Google keeps such names
    return f"gs://{start}-{secrets.token_hex(6)}"


def write_starter(path: Path, text: str, *, force: bool = False) -> None:
    if os.path.lexists(path) and not force:
        raise InputError(
            SPEC_EXISTS.error(f"{path} already exists; it is unchanged", hint="pass --force to replace it")
        )
    write_file(path, text.encode())


def _as_data(overrides: Sequence[str], folder: Path) -> dict[str, Any]:
    given = Node({}, Source("--set", "", Path()), Span(0, 0))
    for number, text in enumerate(overrides, start=1):
        given = apply_override(given, text, number, [])
    return dict(_with_paths_from(folder, Values(given, []).data, spec_schema()))


def _with_paths_from(folder: Path, value: Any, schema: Schema) -> Any:
    """Rebase the paths of --set, which are relative to the current folder, on the folder of the spec."""
    if isinstance(value, dict):
        return {key: _with_paths_from(folder, item, child(schema, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_paths_from(folder, item, child(schema, 0)) for item in value]
    is_relative = "x-local-path" in schema and not value.startswith(("/", "~")) and "://" not in value
    return os.path.relpath(value, folder) if is_relative else value


def _block(key: str, value: object) -> str:
    if not isinstance(value, dict) or not value:
        return f"{flow(key)}: {flow(value)}\n"
    return f"{flow(key)}:\n" + textwrap.indent("".join(_block(*entry) for entry in value.items()), "  ")
