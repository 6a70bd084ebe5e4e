"""Compares a wanted body with a live one, field by field."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from trustygen.cluster.fleet.model import Difference, Remedy, Resource, Session
from trustygen.cluster.gce.compute_rest import last_part, relative


def differences(wanted: Mapping[str, Any], live: Any, remedy: Remedy, *keys: str) -> Iterator[Difference]:
    """Compare `keys`, or all wanted fields. Fields that only the live body has are ignored."""
    for key in keys or wanted:
        if key in wanted:
            yield from (Difference(text, remedy) for text in _walk(wanted[key], (live or {}).get(key), key))


def difference(name: str, live: Any, wanted: Any, remedy: Remedy) -> Iterator[Difference]:
    """Compare one value, and show it as `name`."""
    return (Difference(text, remedy) for text in _walk(wanted, live, name))


def overwrite(session: Session, resource: Resource) -> None:
    """The remedy for a kind whose whole body can be PUT."""
    session.compute.change("PUT", resource.path, resource.body)


def _walk(wanted: Any, live: Any, place: str) -> Iterator[str]:
    if isinstance(wanted, Mapping):
        for key, value in wanted.items():
            yield from _walk(value, (live or {}).get(key), f"{place}.{key}")
    elif isinstance(wanted, list) and len(wanted) == len(live or ()) and all(isinstance(x, Mapping) for x in wanted):
        for item, other in zip(wanted, live or (), strict=True):
            yield from _walk(item, other, place)
    elif _normalized(wanted) != _normalized(live):
        yield f"{place}: {_shown(live)} -> {_shown(wanted)}"


def _normalized(value: Any) -> Any:
    """The value in a form for comparing. Google answers with full links, may reorder lists, and omits what is empty."""
    if isinstance(value, list):
        return sorted(str(_normalized(item)) for item in value) or None
    return relative(str(value)) if value else None


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(_shown(item) for item in value) or "none"
    if isinstance(value, str):
        return last_part(value) if "projects/" in value else value
    return "none" if value is None else json.dumps(value, default=dict)
