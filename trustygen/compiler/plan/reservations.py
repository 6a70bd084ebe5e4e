"""The CPU and memory that kubelet keeps from pods: what the spec reserves, and our default for the rest.

A machine works the default out from its real size, which may not be the spec's: see agent/boot/reservation.py.
"""

from __future__ import annotations

from collections.abc import Mapping
from fractions import Fraction

from trustygen.compiler.plan.model import Daemon
from trustygen.compiler.spec.formats import parse_quantity
from trustygen.compiler.spec.model import Component

RESERVATION_FACT = "RESERVATION"

_MIB = 2**20
RESERVATIONS = (("kube-reserved", "kubeReserved"), ("system-reserved", "systemReserved"))
# kubelet's own. It forgets all of them as soon as one threshold is given.
_MEMORY_THRESHOLD = {"memory.available": "100Mi"}
_DISK_THRESHOLDS = {
    "nodefs.available": "10%",
    "nodefs.inodesFree": "5%",
    "imagefs.available": "15%",
    "imagefs.inodesFree": "5%",
}


def reservation_flag(user: Component) -> dict[str, str]:
    """The flag for our reservation, and its fact. A flag hides its key, so we take one that the user has left alone."""
    is_dropped = any(user.flags.get(flag) == () or user.config.get(key, {}) is None for flag, key in RESERVATIONS)
    if is_dropped or user.flags.get("config") or user.flags.get("config-dir"):  # those files may hold a reservation
        return {}
    for flag, key in RESERVATIONS:
        if not any(name.startswith((flag, key)) for name in (*user.flags, *user.config)):
            return {flag: RESERVATION_FACT}
    return {}


def eviction_config(user: Component) -> dict[str, dict[str, str]]:
    """kubelet's thresholds for memory and for disks, unless the user has set one of that kind."""
    given = user.config.get("evictionHard")
    if user.flags.get("eviction-hard") or given == {}:
        return {}
    signals = [str(name) for name, amount in given.items() if amount is not None] if isinstance(given, Mapping) else []
    memory = {} if given and _pins_memory(Daemon("kubelet", user.flags, user.config)) else _MEMORY_THRESHOLD
    disks = {} if any("fs." in signal for signal in signals) else _DISK_THRESHOLDS
    return {"evictionHard": {**memory, **disks}}


def reserved_by_default(kubelet: Daemon) -> list[str]:
    """The resources of which the machine reserves a share by itself."""
    if RESERVATION_FACT not in kubelet.fact_flags.values():
        return []
    taken = {resource for names in RESERVATIONS for resource in kubelet.pairs(*names) or {}}
    # That policy sets whole cores aside, and which ones is for the user to say.
    if _reserved_cpus(kubelet) or kubelet.setting("cpu-manager-policy", ("cpuManagerPolicy",), "") == "static":
        taken.add("cpu")
    if _pins_memory(kubelet):
        taken.add("memory")
    return [resource for resource in ("cpu", "memory") if resource not in taken]


def reserved(kubelet: Daemon, resource: str, capacity: Fraction | int) -> Fraction:
    """All that is reserved of a resource, in CPUs or bytes, on a machine that has `capacity` of it."""
    if resource in reserved_by_default(kubelet):
        if resource == "cpu":
            return Fraction(50 + 10 * capacity, 1000)
        mib = capacity // _MIB
        return Fraction(min(mib * 15 // 100, 512 + mib * 4 // 100) * _MIB)
    if resource == "cpu" and (cpus := _reserved_cpus(kubelet)):
        return Fraction(cpus)
    return sum((amount_of((kubelet.pairs(*names) or {}).get(resource)) for names in RESERVATIONS), Fraction(0))


def hard_thresholds(kubelet: Daemon) -> dict[str, str]:
    """The hard eviction thresholds in force."""
    given = kubelet.pairs("eviction-hard", "evictionHard", "<")
    return {**_MEMORY_THRESHOLD, **_DISK_THRESHOLDS} if given is None else given


def withheld(kubelet: Daemon, resource: str, capacity: Fraction | int) -> Fraction:
    """A Node's capacity less its allocatable: the reservations, and of memory also the eviction threshold."""
    total = reserved(kubelet, resource, capacity)
    threshold = hard_thresholds(kubelet).get("memory.available", "0")
    if resource == "memory" and threshold != "100%":  # which turns the threshold off
        total += capacity * amount_of(threshold[:-1]) / 100 if threshold.endswith("%") else amount_of(threshold)
    return total


def amount_of(value: object) -> Fraction:
    """Parse a quantity. An invalid one counts as zero, since the flag checks report it."""
    return parse_quantity(str(value)) or Fraction(0)


def _pins_memory(kubelet: Daemon) -> bool:
    """Whether the memory manager is on. It exits unless reservedMemory equals all that is withheld."""
    return kubelet.setting("memory-manager-policy", ("memoryManagerPolicy",), "") == "Static"


def _reserved_cpus(kubelet: Daemon) -> int:
    cpu_set = kubelet.setting("reserved-cpus", ("reservedSystemCPUs",), "")
    ranges = [part.strip().split("-") for part in cpu_set.split(",")]
    valid = all(end.isdecimal() and len(end) < 6 for ends in ranges for end in ends)
    return len({cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1)}) if valid else 0
