"""The CPUs and memory of Compute Engine's machine types, worked out from their names."""

from __future__ import annotations

import re
from typing import NamedTuple

from trustygen.findings import nearest

_MIB, _GIB = 2**20, 2**30

# The guest of a shared-core type sees whole CPUs, and kubelet counts those.
_SHARED_CORE = {"e2-micro": (2, 1), "e2-small": (2, 2), "e2-medium": (2, 4), "f1-micro": (1, 0.6), "g1-small": (1, 1.7)}
_GIB_PER_CPU: dict[str, dict[str, float]] = {
    "n1": {"highcpu": 0.9, "standard": 3.75, "highmem": 6.5},
    "c4": {"highcpu": 2, "standard": 3.75, "highmem": 7.75},
    **{family: {"highcpu": 1, "standard": 4, "highmem": 8} for family in ("e2", "n2", "n2d")},
    **{family: {"highcpu": 2, "standard": 4, "highmem": 8} for family in ("c2d", "c3", "c3d", "n4")},
    **{family: {"standard": 4} for family in ("c2", "g2", "t2d")},
}
_ARM_FAMILIES = ("t2a", "c4a", "n4a", "a4x")
LEAST_MEMORY_PER_CPU = int(0.9 * _GIB)  # of any type that is not shared-core


class Size(NamedTuple):
    cpus: int
    memory: int | None  # bytes, of which the kernel keeps a little; None: a family that the table lacks


def is_arm(name: str) -> bool:
    return name.partition("-")[0] in _ARM_FAMILIES


def meant_machine_type(name: str) -> str | None:
    """What a name stands for that nearly is one of a family in the table. Other families may be newer than it."""
    if (size := machine_size(name)) and size.memory:
        return None
    parts = re.fullmatch(r"([a-z0-9]+)-([a-z]+)-?(\d{1,4})", name)
    if parts and (kind := nearest(parts[2], _GIB_PER_CPU.get(parts[1], ()))):
        return f"{parts[1]}-{kind}-{parts[3]}"
    return None if size or not name.startswith(("e2", "f1", "g1")) else nearest(name, _SHARED_CORE)


def machine_size(name: str) -> Size | None:
    if name in _SHARED_CORE:
        cpus, gib = _SHARED_CORE[name]
        return Size(cpus, int(gib * _GIB))
    if custom := re.fullmatch(r"(?:[a-z0-9]+-)?custom-(\d{1,4}|micro|small|medium)-(\d{1,8})(?:-ext)?", name):
        return Size(int(custom[1]) if custom[1].isdigit() else 2, int(custom[2]) * _MIB)
    if predefined := re.fullmatch(r"([a-z0-9]+)-([a-z]+)-(\d{1,4})(?:-[a-z]+)*", name):
        cpus, per_cpu = int(predefined[3]), _GIB_PER_CPU.get(predefined[1], {}).get(predefined[2])
        return Size(cpus, int(cpus * per_cpu * _GIB) if per_cpu else None)
    return None
