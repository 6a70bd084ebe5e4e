"""Gives back the room that etcd's database no longer uses, and lifts its quota's alarm once there is room again.

The API servers compact the history every five minutes, which frees pages but does not shrink the file.
"""

from ..base.machine import ETCD_LINES, Machine
from ..base.system import log, read_text, try_lock, write_file
from ..clients.web import Unreachable
from . import etcd, turn
from .member import Member, Status

_LEAST_GAIN = 100 * 2**20
_ROOMY = 0.9  # of the quota
_PAUSE_SECONDS, _BUSY_SECONDS = 600, 10
_DEFRAGMENT_SECONDS = 600
_ALONE_SECONDS = 10


def is_worth_defragmenting(status: Status, quota: int) -> bool:
    gain = status.size - status.used
    if status.size >= _ROOMY * quota:
        return status.is_full or gain >= (1 - _ROOMY) * quota
    return gain >= max(_LEAST_GAIN, status.size // 2)


def size_fields(machine: Machine, status: Status) -> "list[str]":
    """For the report: MiB of the database, in use and of the quota, and the alarm."""
    sizes = (status.size, status.used, machine.number("ETCD_QUOTA"))
    return [str(-(-size // 2**20)) for size in sizes] + ["full" if status.is_full else "-"]


class Keeper:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._local = machine, Member(machine)
        self._next_try = 0.0

    def run_alone(self) -> None:
        """The monitor's thread on the only master. On one of three, Membership calls `tend`."""
        while True:
            self._machine.clock.sleep(_ALONE_SECONDS)
            try:
                self.work_alone()
            except (OSError, Unreachable) as error:
                log("cannot tend etcd's database: {}".format(error))

    def work_alone(self) -> None:
        machine, status = self._machine, self._local.status()
        line = " ".join(["database"] + size_fields(machine, status)) if status else ""
        if read_text(machine.path(ETCD_LINES)) != line:
            write_file(machine.path(ETCD_LINES), line)
        lock = try_lock(machine.path(etcd.LOCK)) if status else None
        if status and lock:  # else an update, a backup or a restore is under way
            with lock:
                self.tend(status)

    def tend(self, status: Status) -> None:
        """Raises Unreachable."""
        machine, quota = self._machine, self._machine.number("ETCD_QUOTA")
        if is_worth_defragmenting(status, quota) and machine.clock.uptime() >= self._next_try:
            self._defragment(status)
        else:
            self.lift_alarms(status)

    def _defragment(self, status: Status) -> None:
        """The member answers nothing meanwhile."""
        machine = self._machine
        try:
            taken = turn.take(machine, 0, turn.why_needed)
        except Unreachable:
            self._next_try = machine.clock.uptime() + _BUSY_SECONDS
            return
        with taken:
            self._next_try = machine.clock.uptime() + _PAUSE_SECONDS
            if status.is_full:  # the API servers compact through a write, which the alarm refuses
                self._local.compact(status.revision, _DEFRAGMENT_SECONDS)
            turn.step_back(machine)
            log("defragmenting etcd, which uses {} of {} MiB".format(status.used >> 20, status.size >> 20))
            self._local.call("maintenance/defragment", _DEFRAGMENT_SECONDS)

    def lift_alarms(self, status: "Status | None") -> None:
        """If there is room: this member's own, and those of members that have left. Raises Unreachable."""
        if not (status and status.is_full and status.size < _ROOMY * self._machine.number("ETCD_QUOTA")):
            return
        others = {entry.id for entry in self._local.entries()} - {status.id}
        for alarm in self._local.call("maintenance/alarm", action="GET").get("alarms", ()):
            if alarm["alarm"] == "NOSPACE" and alarm.get("memberID") not in others:
                log("etcd has room again")
                self._local.call("maintenance/alarm", action="DEACTIVATE", **alarm)
