"""How many machines this host can run, and a spec's pools cut down to that."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from trustygen.compiler.spec.model import Cluster
from trustygen.lab.rehearse.vm.qemu import MEMORY_MB
from trustygen.wording import abridged, counted

_MACHINES_PER_PROCESSOR = 3
_MEMORY_PER_MACHINE = 1 << 30
_DISK_PER_MACHINE = 2 << 30


def machines_that_fit(folder: Path, *, virtual: bool = False) -> int:
    """How many machines the host's processors, memory and free space at `folder` allow."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(
        len(os.sched_getaffinity(0)) * (1 if virtual else _MACHINES_PER_PROCESSOR),
        memory // (MEMORY_MB << 20 if virtual else _MEMORY_PER_MACHINE),
        shutil.disk_usage(folder).free // _DISK_PER_MACHINE,
    )


def distribute(wanted: Mapping[str, int], limit: int) -> dict[str, int]:
    """Give the pools a node each in turn, until they have what they want or `limit` nodes are given."""
    sizes, left = dict.fromkeys(wanted, 0), limit
    while left > 0 and (short := [name for name in wanted if sizes[name] < wanted[name]][:left]):
        for name in short:
            sizes[name] += 1
        left -= len(short)
    return sizes


def scaled_down(cluster: Cluster, max_machines: int | None) -> tuple[Cluster, tuple[str, ...]]:
    """The cluster with no more machines than that, and a sentence if it had more. Masters and one node always stay."""
    if max_machines is None:
        return cluster, ()
    wanted = {name: pool.initial_size for name, pool in cluster.pools.items()}
    sizes = distribute(wanted, max(1, max_machines - len(cluster.masters)))
    cut = {name: size for name, size in sizes.items() if size != wanted[name]}
    if not cut:
        return cluster, ()
    pools = {name: replace(pool, size=cut[name]) if name in cut else pool for name, pool in cluster.pools.items()}
    listing = abridged([f"{name} has {size} of {counted(wanted[name], 'node')}" for name, size in cut.items()], 5)
    sentence = f"the pools are scaled down to fit {counted(max_machines, 'machine')} (see --max-machines): {listing}"
    return replace(cluster, pools=pools), (sentence,)
