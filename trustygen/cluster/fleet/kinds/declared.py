"""Records which of a master's labels and metadata keys the spec gave, so that only those are ever removed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from trustygen.cluster.gce.compute import metadata_of
from trustygen.cluster.gce.machine_metadata import DECLARED_KEY
from trustygen.compiler.spec.groups import Group


def record_of(group: Group) -> dict[str, str]:
    """The metadata entry, with words such as `labels/team`. Empty if the spec gives none."""
    words = [f"{kind}/{key}" for kind in ("labels", "metadata") for key in getattr(group.options, kind)]
    return {DECLARED_KEY: " ".join(words)} if words else {}


def is_outdated(instance: Mapping[str, Any], group: Group) -> bool:
    return metadata_of(instance).get(DECLARED_KEY) != record_of(group).get(DECLARED_KEY)


def withdrawn(instance: Mapping[str, Any], group: Group, kind: Literal["labels", "metadata"]) -> list[str]:
    """The keys that an earlier spec gave the instance, and this one does not."""
    words = (word.partition("/") for word in metadata_of(instance).get(DECLARED_KEY, "").split())
    return [key for owner, _, key in words if owner == kind and key not in getattr(group.options, kind)]
