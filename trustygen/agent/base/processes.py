"""Tells a frozen process from a slow one, by what the kernel says of its threads."""

import glob
import re

from .system import read_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

FROZEN, BUSY, IDLE = "frozen", "busy", "idle"
_BUSY_TICKS = 10  # hundredths of a second of processor time


def state_of(pid: int) -> str:
    """The kernel's letter, such as T for stopped; empty if there is no such process."""
    return "".join(_stat(pid)[:1])


def activity(pid: int, prod: "Callable[[], object]") -> str:
    """What the process does while `prod` asks it for an answer.

    BUSY: it works, or waits for a processor or a disk. FROZEN: none of its threads even woke up.
    """
    states_before, switches_before, ticks_before = _sample(pid)
    prod()
    states, switches, ticks = _sample(pid)
    if (states_before | states) & {"R", "D"} or ticks - ticks_before >= _BUSY_TICKS:
        return BUSY
    return FROZEN if states and switches == switches_before else IDLE


def _sample(pid: int) -> "tuple[set[str], int, int]":
    text = "".join(map(read_text, glob.glob("/proc/{}/task/*/status".format(pid))))
    switches = sum(map(int, re.findall(r"ctxt_switches:\s+(\d+)", text)))
    return set(re.findall(r"(?m)^State:\s+(\w)", text)), switches, sum(map(int, _stat(pid)[11:13]))


def _stat(pid: int) -> "list[str]":
    """The fields after the program's name, which may hold anything."""
    return read_text("/proc/{}/stat".format(pid)).rpartition(")")[2].split()
