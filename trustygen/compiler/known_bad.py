"""Versions of etcd and the runtimes that lose data or open the host, from schemas/known-bad.json."""

from __future__ import annotations

import re
from typing import NamedTuple

from trustygen.data_folders import schema_table

_TABLE = "known-bad.json"
RELEASE = r"[0-9]{1,3}\.[0-9]{1,3}\.[0-9]{1,3}"


class Fault(NamedTuple):
    program: str
    id: str
    effect: str
    fixed: list[str]  # the first mended release of each series, oldest first
    source: str

    @property
    def ranges(self) -> list[tuple[str, str]]:
        """The releases that have the fault: from each first version up to, but not including, the second."""
        next_series = (f"{major}.{minor + 1}" for major, minor, _ in map(ordinal, self.fixed))
        return list(zip(("0", *next_series), self.fixed, strict=False))

    def fix_for(self, version: str) -> str | None:
        """The nearest mended release, or None if `version` does not have the fault."""
        return next((end for start, end in self.ranges if ordinal(start) <= ordinal(version) < ordinal(end)), None)


def ordinal(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def faults_of(*programs: str) -> list[Fault]:
    return [Fault(**entry) for entry in schema_table(_TABLE)["faults"] if entry["program"] in programs]


def etcd_version(image: str) -> str | None:
    """The release that an image's tag names, such as 3.5.4 for etcd:3.5.4-0."""
    match = re.search(rf":v?({RELEASE})(?![0-9])[^/]*$", image.partition("@")[0])
    return match[1] if match else None


def etcd_upgrades_from(version: str) -> str | None:
    """The oldest etcd whose data this one may take over, where a rule is known."""
    rule = schema_table(_TABLE)["upgrades"].get(version.rpartition(".")[0])
    return str(rule["from"]) if rule else None
