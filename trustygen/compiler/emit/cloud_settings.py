"""The spec's keys that shape a group's cloud resources. No release holds them, so a build records them for `diff`."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

from trustygen.compiler.spec.groups import Group, InstanceOptions
from trustygen.compiler.spec.model import Cluster

_IN_THE_RELEASE = ("name", "host", "components", "backup", "labels", "taints", "kubernetes")
_SPEC_KEYS = {key: f"instance.{key}" for key in ("labels", "tags", "metadata")}


def cloud_settings(cluster: Cluster, group: Group) -> dict[str, str]:
    """The group's cloud settings as text, by their dotted keys."""
    own = cluster.master if group.is_master else cluster.pool_of(group)
    return dict(
        [
            ("name", cluster.name),
            ("os", cluster.os.name),
            ("cloud_provider", cluster.cloud_provider),
            ("kubernetes", "external" if cluster.master.external else str(cluster.kubernetes)),
            *_entries("gce", cluster.gce),
            *_entries("network", cluster.network),
            *_entries(".".join(group.spec_path), own),
        ]
    )


def _entries(prefix: str, section: Any) -> Iterator[tuple[str, str]]:
    for name in (field.name for field in fields(section)):
        value = getattr(section, name)
        if isinstance(value, InstanceOptions):
            # Values of metadata are never shown, and a digest still tells a change.
            digests = {key: hashlib.sha256(text.encode()).hexdigest()[:8] for key, text in value.metadata.items()}
            options = vars(value) | {"metadata": digests}
            yield from ((f"{prefix}.{_SPEC_KEYS.get(key, key)}", _text(item)) for key, item in options.items())
        elif name not in _IN_THE_RELEASE:
            yield f"{prefix}.{name}", "auto" if name == "size" and value is None else _text(value)


def _text(value: object) -> str:
    if isinstance(value, Mapping):
        value = tuple(f"{key}={item}" for key, item in sorted(value.items()))
    if isinstance(value, tuple):
        return ", ".join(map(str, value)) or "none"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
