"""Finds a component's tables: its flags, learned by the user or shipped, and its configuration keys."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from trustygen.compiler.flagtables.table import Table, file_name, load_tables
from trustygen.compiler.known_bad import ordinal
from trustygen.data_folders import data_folder, schema_table

LEARNED_FOLDER = "flag-tables"  # beside the spec

EACH = "*"  # in a path: any item of a list, or any key of a map


def shipped_folder() -> Path:
    return data_folder("schemas") / "flags"


class Catalog:
    """The tables in some folders, the first of which wins. Each file is read on first use."""

    def __init__(self, *folders: Path) -> None:
        self._folders = folders
        self._files: dict[Path, dict[str, Table]] = {}

    def table(self, component: str, series: str) -> Table | None:
        for folder in self._folders:
            path = folder / file_name(component, series)
            if path not in self._files:
                self._files[path] = load_tables(path) if path.exists() else {}
            if component in self._files[path]:
                return self._files[path][component]
        return None

    def history(self, component: str) -> dict[tuple[int, ...], Table]:
        """Every table of the component by version, oldest first. This reads every file."""
        pattern = re.compile(file_name(component, r"(\d+\.\d+)"))
        names = (path.name for folder in self._folders for path in folder.glob("*.json"))
        versions = sorted({match[1] for name in names if (match := pattern.fullmatch(name))}, key=ordinal)
        return {ordinal(series): table for series in versions if (table := self.table(component, series))}


def catalog_for(spec_folder: Path) -> Catalog:
    """The catalog for a spec, cached until its learned tables change."""
    learned = spec_folder / LEARNED_FOLDER
    files = [(path, path.stat()) for path in learned.glob("*.json") if path.exists()] if learned.is_dir() else []
    return _catalog(learned if files else None, frozenset((p, s.st_ino, s.st_mtime_ns, s.st_size) for p, s in files))


@lru_cache(maxsize=8)
def _catalog(learned: Path | None, state: object) -> Catalog:
    return Catalog(learned, shipped_folder()) if learned else Catalog(shipped_folder())


class Key(NamedTuple):
    type: str  # object, map, list, string, bool, integer, number, duration or any
    since: int  # the first and last minor that has it
    until: int


class ConfigKeys(NamedTuple):
    oldest: int
    newest: int
    keys: Mapping[tuple[str, ...], Key]


@cache
def config_keys(component: str) -> ConfigKeys:
    content = schema_table(f"flags/config/{component}.json")
    keys = {tuple(path.split("/")): Key(*entry) for path, entry in content["keys"].items()}
    return ConfigKeys(content["oldest"], content["newest"], keys)


def runtime_options(runtime: str) -> Mapping[str, list[str]]:
    """The `flags`, and for Docker the `keys`, of all releases together, as a machine may use its image's own."""
    options: Mapping[str, list[str]] = schema_table("flags/config/runtimes.json")[runtime]
    return options
