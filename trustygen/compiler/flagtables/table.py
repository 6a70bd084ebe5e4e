"""One component's flags at one version, and the file that holds a version's tables."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from trustygen.errors import InputError, require_format
from trustygen.findings import Code, Origin

BAD_FLAG_TABLE = Code(
    "bad-flag-table",
    cause="A file in flag-tables/ is damaged.",
    cure="Delete it and run `trustygen learn` again.",
)

FORMAT = 1
KUBERNETES_COMPONENTS = ("kubelet", "kube-proxy", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
COMPONENTS = (*KUBERNETES_COMPONENTS, "etcd")

# A gate's state. A binary does not show the default of a gate that its help leaves out, unless it is locked.
ON, OFF, SETTABLE = "on", "off", "settable"
LOCKED_ON, LOCKED_OFF = "locked-on", "locked-off"
LOCKED_VALUES = {LOCKED_ON: True, LOCKED_OFF: False}

Kind = Literal["flag", "feature gate", "admission plugin"]


@dataclass(frozen=True, eq=False)
class Table:
    """One component's flags and gates at one version. Tables compare by identity, so that one can key a cache."""

    component: str
    series: str  # 1.23; for etcd, its own: 3.5
    source: str
    complete: bool  # False: a name that is not here may exist all the same
    flags: Mapping[str, str]  # name -> one of values.TYPES
    deprecated: Mapping[str, list[str]] = field(default_factory=dict)  # name -> its successors
    gates: Mapping[str, str] = field(default_factory=dict)  # name -> state
    plugins: tuple[str, ...] = ()  # admission plugins
    unsure: frozenset[str] = frozenset()  # flags, gates and plugins on which the sources do not agree
    since_patch: Mapping[str, int] = field(default_factory=dict)  # names that a patch release brought
    exact_spelling: bool = False  # True: `_` in a flag's name is not the same as `-`
    words: Mapping[str, list[str]] = field(default_factory=dict)  # flag -> the only words that it takes
    file_versions: Mapping[str, list[str]] = field(default_factory=dict)  # flag -> API versions of the file it names

    def names(self, kind: Kind) -> Collection[str]:
        return self.flags if kind == "flag" else self.gates if kind == "feature gate" else self.plugins


def file_name(component: str, series: str) -> str:
    return f"{series}.json" if component in KUBERNETES_COMPONENTS else f"{component}-{series}.json"


def dump_tables(tables: Mapping[str, Table]) -> bytes:
    """The file of one version. Gates that all its components share are written once."""
    first, *others = tables.values()
    shared = {name: state for name, state in first.gates.items() if all(t.gates.get(name) == state for t in others)}
    components = {}
    for component, table in tables.items():
        optional = {
            "deprecated": dict(table.deprecated),
            "gates": {name: state for name, state in table.gates.items() if name not in shared},
            "admission_plugins": sorted(table.plugins),
            "unsure": sorted(table.unsure),
            "since_patch": dict(table.since_patch),
            "exact_spelling": table.exact_spelling,
            "words": dict(table.words),
            "file_versions": dict(table.file_versions),
        }
        components[component] = {
            "source": table.source,
            "complete": table.complete,
            "flags": dict(table.flags),
            **{key: value for key, value in optional.items() if value},
        }
    content = {"format": FORMAT, "version": first.series, "components": components, "gates": shared}
    return (json.dumps(content, indent=1, sort_keys=True) + "\n").encode()


def load_tables(path: Path) -> dict[str, Table]:
    try:
        content = json.loads(path.read_bytes())
        require_format("this table", content["format"], FORMAT, Origin(str(path)))
        return {name: _table(name, entry, content) for name, entry in content["components"].items()}
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else getattr(error, "strerror", None) or error
        hint = "delete it, and run `trustygen learn` again"
        raise InputError(BAD_FLAG_TABLE.error(f"this is no flag table: {reason}", Origin(str(path)), hint)) from error


def _lists(entry: Any, key: str) -> dict[str, list[str]]:
    return {name: [str(item) for item in items] for name, items in entry.get(key, {}).items()}


def _table(component: str, entry: Any, content: Any) -> Table:
    table = Table(
        component,
        content["version"],
        entry["source"],
        bool(entry["complete"]),
        entry["flags"],
        _lists(entry, "deprecated"),
        {**content["gates"], **entry.get("gates", {})},
        tuple(entry.get("admission_plugins", ())),
        frozenset(entry.get("unsure", ())),
        {name: int(patch) for name, patch in entry.get("since_patch", {}).items()},
        bool(entry.get("exact_spelling")),
        _lists(entry, "words"),
        _lists(entry, "file_versions"),
    )
    texts = (table.series, table.source, *table.flags.values(), *table.gates.values(), *table.plugins)
    if not all(isinstance(text, str) for text in texts):
        raise TypeError(f"a value under {component} is not text")
    return table
