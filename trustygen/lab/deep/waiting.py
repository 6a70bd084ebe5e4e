"""Waits for a component by a clock that stands still while the sandboxes are waiting for a processor."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Sequence

from trustygen.lab.deep.failure import Failure, exit_message, repeated_error, tidy
from trustygen.lab.deep.sandbox import ClosedError, Process, Sandbox

LIMIT = 20.0  # several times what any component needs

_WALL_LIMIT = 600.0
_POLL, _TICK = 0.1, 0.5
_TIMED_OUT = re.compile(r"(?i)timed? ?out|deadline exceeded|leaderelection lost|failed to renew lease")
_KILLED = -9


class Clock:
    """Counts the seconds in which no program of the sandboxes was kept from running."""

    def __init__(self, sandboxes: Sequence[Sandbox]) -> None:
        self._sandboxes = sandboxes
        self._started = self._read_at = time.monotonic()
        self._starved: float | None = None
        self._seconds = 0.0

    @property
    def wall(self) -> float:
        return time.monotonic() - self._started

    def seconds(self) -> float:
        now = time.monotonic()
        if now - self._read_at >= _TICK:
            starved = sum(sandbox.seconds_starved() for sandbox in tuple(self._sandboxes))
            if self._starved is not None and starved >= self._starved:  # it falls when a program ends
                self._seconds += max(0.0, now - self._read_at - (starved - self._starved))
            self._read_at, self._starved = now, starved
        return self._seconds


def wait_for(
    process: Process,
    complaint: Callable[[], str | None],
    sandboxes: Sequence[Sandbox],
    limit: float = LIMIT,
    about: str = "",
) -> Failure | None:
    """Wait until `complaint` has none. A failure if the process ends first, or `limit` passes.

    Only logged errors that match the pattern `about` count as the reason for a stall.
    """
    clock = Clock(sandboxes)
    while True:
        if sandboxes[0].closed:
            raise ClosedError
        if not (problem := complaint()):
            return None
        if (status := process.status(wait=min(_TICK, _POLL + clock.wall / 50))) is not None:
            words = exit_message(process.log()) or f"it ends with status {status}"
            starved = clock.wall > 5 and clock.seconds() < 0.7 * clock.wall
            if status == _KILLED:
                return Failure("overload", "it was killed, perhaps for want of memory")
            return Failure("overload" if starved and _TIMED_OUT.search(words) else "exit", words)
        if clock.seconds() >= limit:
            error = repeated_error(process.log(), about)
            return (
                Failure("stall", f"{tidy(problem)}; it logs: {error}") if error else Failure("silence", tidy(problem))
            )
        if clock.wall >= _WALL_LIMIT:
            return Failure("overload", tidy(problem))


def survives(process: Process, seconds: float, sandboxes: Sequence[Sandbox]) -> Failure | None:
    """Watch a process for `seconds`, since some mistakes end a component just after its first answer."""
    clock = Clock(sandboxes)
    return wait_for(process, lambda: "it has just started" if clock.seconds() < seconds else None, sandboxes)
