"""Says in which version a missing name was added or removed."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from trustygen.compiler.flagtables.catalog import Catalog, series_key
from trustygen.compiler.flagtables.notes import note_on
from trustygen.compiler.flagtables.table import KUBERNETES_COMPONENTS, LOCKED_ON, Kind, Table
from trustygen.findings import nearest


class Absence(NamedTuple):
    certain: bool
    hint: str | None


def spelt(kind: Kind, name: str) -> str:
    return f"--{name}" if kind == "flag" and not name.startswith("-") else name


@lru_cache(maxsize=256)
def explain_absence(catalog: Catalog, table: Table, kind: Kind, name: str) -> Absence:
    if kind == "flag" and name.startswith("-"):
        return Absence(True, f"one dash starts a list of one-letter flags; write -{name}")
    if kind == "flag" and (other_spelling := name.replace("-", "_")) in table.flags:
        return Absence(True, f"this version spells it --{other_spelling}")
    history = catalog.history(table.component)
    now = series_key(table.series)
    holders = [version for version, other in history.items() if name in other.names(kind) and name not in other.unsure]
    if earlier := [version for version in holders if version < now]:
        last = earlier[-1]
        gone = next(version for version, other in history.items() if version > last and name not in other.names(kind))
        return Absence(True, _removal(table, kind, name, _between(last, gone), history[last]))
    if holders:
        first = holders[0]
        without = max(
            version for version, other in history.items() if version < first and name not in other.names(kind)
        )
        return Absence(True, f"it was added {_between(without, first)}")
    if removal := removal_without_table(table.component, table.series, name):
        return Absence(True, removal)
    if advice := note_on(table.component, name).advice:
        return Absence(table.complete, advice)
    return Absence(table.complete, _guess(catalog, table, kind, name))


def removal_without_table(component: str, series: str, name: str) -> str | None:
    note = note_on(component, name)
    if note.removed is None or series_key(series) < series_key(note.removed):
        return None
    return f"it was removed in {note.removed}; {note.advice or 'delete the line'}"


def _between(before: tuple[int, ...], by: tuple[int, ...]) -> str:
    """The version, or range of versions, of a change made after `before` and no later than `by`."""
    earliest, latest = f"{before[0]}.{before[1] + 1}", f"{by[0]}.{by[1]}"
    return f"in {latest}" if earliest == latest else f"between {earliest} and {latest}"


def _removal(table: Table, kind: Kind, name: str, when: str, last: Table) -> str:
    note = note_on(table.component, name)
    successors = [*last.deprecated.get(name, ()), name.removeprefix("experimental-")]
    if kind == "flag" and (usable := [f"--{other}" for other in dict.fromkeys(successors) if other in table.flags]):
        advice = f"use {' or '.join(usable)}"
    elif kind == "feature gate" and last.gates[name] == LOCKED_ON:
        advice = "the feature is always on, so delete the line"
    else:
        advice = "delete it" if kind == "admission plugin" else "delete the line"
    reason = f", {note.reason}" if note.reason and kind == "flag" else ""
    return f"it was removed {when}{reason}; {note.advice if note.advice and kind != 'feature gate' else advice}"


def _guess(catalog: Catalog, table: Table, kind: Kind, name: str) -> str | None:
    if table.component in KUBERNETES_COMPONENTS:
        others = (catalog.table(component, table.series) for component in KUBERNETES_COMPONENTS)
        if owners := [other.component for other in others if other and name in other.names(kind)]:
            return f"it belongs to {' and '.join(owners)}"
    similar = nearest(name, table.names(kind))
    return f"did you mean {spelt(kind, similar)}?" if similar else None
