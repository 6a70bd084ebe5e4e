"""Looks up the documentation of a spec key."""

from __future__ import annotations

import re

from trustygen.compiler.spec.schema import ANY_INDEX, ANY_NAME, Key, child, keys, spec_schema
from trustygen.compiler.spec.validate import UNKNOWN_KEY
from trustygen.errors import InputError
from trustygen.findings import nearest


def find_key(typed: str) -> Key:
    """Find a key by its full path (pools.web.size), its path without names (pools.size) or its end (size)."""
    steps = [step for step in re.split(r"[.\[\]]", typed.strip().lower()) if step]
    by_path = {key.path: key for key in keys()}
    if found := by_path.get(_documented_path(steps)):
        return found
    ending = "." + ".".join(steps)
    alike = [key for path, key in by_path.items() if path.endswith(ending)]
    if len({key.description for key in alike}) == 1:
        return alike[0]
    guess = nearest(typed, by_path) or nearest(typed, (path.rpartition(".")[2] for path in by_path))
    if alike:
        message, hint = f"several keys end in {typed}", f"name one of {', '.join(key.path for key in alike)}"
    else:
        message = f"the spec has no key {typed!r}"
        hint = f"did you mean {guess}?" if guess else "`trustygen explain` lists the keys"
    raise InputError(UNKNOWN_KEY.error(message, hint=hint))


def keys_under(path: str) -> list[Key]:
    """The keys directly under `path`, or under each of its entries."""
    parents = (path, f"{path}.{ANY_NAME}", f"{path}.{ANY_INDEX}")
    splits = ((key, *key.path.rpartition(".")[::2]) for key in keys())
    return [key for key, parent, name in splits if parent in parents and name not in (ANY_NAME, ANY_INDEX)]


def _documented_path(steps: list[str]) -> str:
    schema, path = spec_schema(), []
    for position, step in enumerate(steps):
        if step in schema.get("properties", ()):
            schema = child(schema, step)
            path.append(step)
            continue
        entry, placeholder = (child(schema, 0), ANY_INDEX) if "items" in schema else (child(schema, step), ANY_NAME)
        if "properties" not in entry:
            # One label, flag or variable is documented by the key that holds it.
            return ".".join(path) if entry or "x-values" in schema else ""
        schema = entry
        path.append(placeholder)
        if step in entry["properties"] and position == len(steps) - 1:
            path.append(step)
        elif placeholder == ANY_INDEX and not (step.isdigit() or step == ANY_INDEX.lower()):
            return ""
    return ".".join(path)
