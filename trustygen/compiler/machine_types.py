"""The CPUs and memory of Compute Engine's machine types, from a recorded copy of Google's list."""

from __future__ import annotations

import re
from typing import NamedTuple

from trustygen.data_folders import schema_table
from trustygen.findings import nearest

_MIB, _GIB = 2**20, 2**30
_CUSTOM = re.compile(r"(?:[a-z0-9]+-)?custom-(\d{1,4}|micro|small|medium)-(\d{1,8})(?:-ext)?")
_ARM_SERIES = ("t2a", "c4a", "n4a", "a4x")
LEAST_MEMORY_PER_CPU = int(0.9 * _GIB)  # of any type that is not shared-core


class Size(NamedTuple):
    cpus: int  # the guest of a shared-core type sees whole CPUs, and kubelet counts those
    memory: int | None  # bytes, of which the kernel keeps a little; None: a type that the list lacks


def is_arm(name: str) -> bool:
    return name.partition("-")[0] in _ARM_SERIES


def nearest_machine_type(name: str) -> str | None:
    """The nearest listed type of the same series, if `name` is neither listed nor custom."""
    if name in _listed() or _CUSTOM.fullmatch(name):
        return None
    series = name.partition("-")[0]
    return nearest(name, [other for other in _listed() if other.startswith(f"{series}-")])


def machine_size(name: str) -> Size | None:
    if listed := _listed().get(name):
        return Size(int(listed[0]), int(listed[1] * _GIB))
    if custom := _CUSTOM.fullmatch(name):
        return Size(int(custom[1]) if custom[1].isdigit() else 2, int(custom[2]) * _MIB)
    if predefined := re.fullmatch(r"[a-z0-9]+-[a-z]+-(\d{1,4})(?:-[a-z]+)*", name):
        return Size(int(predefined[1]), None)
    return None


def _listed() -> dict[str, list[float]]:
    listed: dict[str, list[float]] = schema_table("machine_types.json")["cpus_and_gib"]
    return listed
