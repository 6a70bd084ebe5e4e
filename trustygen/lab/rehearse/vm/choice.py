"""Which machines are virtual, and what emulation changes in their build."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from trustygen.cluster.gce.machine_metadata import POOL_LABEL, ROLE_LABEL
from trustygen.compiler.spec.model import Cluster, Deadlines
from trustygen.errors import InputError
from trustygen.lab.rehearse.guest import NO_SUCH_MACHINE
from trustygen.lab.rehearse.settings import EMULATION_SLOWDOWN

ALL = "all"
_ROLES = ("master", "node")


def require_known(cluster: Cluster, chosen: Collection[str], *, fleet: bool) -> None:
    """Refuse a --vm that names no machine. A fleet's nodes have no names yet, so their pool stands in."""
    in_fleet = [*(master.resource_name for master in cluster.masters), *cluster.pools] if fleet else []
    known = [*_ROLES, *in_fleet, ALL]
    for name in chosen:
        if name not in known:
            raise InputError(NO_SUCH_MACHINE.error(f"--vm {name} names no machine", hint=f"give {', '.join(known)}"))


def is_virtual(chosen: Collection[str], name: str, labels: Mapping[str, str]) -> bool:
    return any(word in chosen for word in (ALL, name, labels.get(ROLE_LABEL), labels.get(POOL_LABEL)))


def are_all_virtual(chosen: Collection[str]) -> bool:
    return ALL in chosen or all(role in chosen for role in _ROLES)


def with_time_for_emulation(cluster: Cluster) -> Cluster:
    deadlines = Deadlines(**{name: seconds * EMULATION_SLOWDOWN for name, seconds in vars(cluster.deadlines).items()})
    monitor = replace(
        cluster.monitor,
        timeout=cluster.monitor.timeout * EMULATION_SLOWDOWN,
        startup_allowance=cluster.monitor.startup_allowance * EMULATION_SLOWDOWN,
    )
    return replace(cluster, deadlines=deadlines, monitor=monitor)
