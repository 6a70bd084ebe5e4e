"""The report's warnings: what the monitor has lately done, and what will hurt later."""

import collections
import os

from ..base.machine import MASTER_DISK, Machine
from ..base.records import planned_restarts, starts
from ..base.system import read_text
from ..health.gate import Look


class Notices:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._events = {}  # type: dict[tuple[str, str], float]
        self.counts = collections.Counter()  # type: collections.Counter[str]
        self._pod_starts = {}  # type: dict[str, dict[str, int]]

    def add_event(self, code: str, message: str) -> None:
        """It is shown for monitor.flap_window seconds, and counted under its code."""
        self.counts[code] += 1
        self._events[code, message] = self._machine.clock.uptime()

    def pod_starts(self, step: str) -> "list[int]":
        """The uptime at which each run of a pod was first seen."""
        return sorted(self._pod_starts.get(step, {}).values())

    def current(self, look: Look) -> "list[tuple[str, str]]":
        """The code and message of each."""
        machine, now = self._machine, self._machine.clock.uptime()
        for state in (state for state in look.pods if state.run):
            self._pod_starts.setdefault(state.step, {}).setdefault(state.run, int(now))
        found = [("pod-unhealthy", state.warning) for state in look.pods if state.warning]
        if machine.paused_until:
            found.append(
                ("monitor-paused", "the monitor restarts nothing until {} s after boot".format(machine.paused_until))
            )
        window = machine.number("MONITOR_FLAP_WINDOW")
        found += sorted(event for event, moment in list(self._events.items()) if now - moment <= window)
        return found + self._swap() + self._flapping(now, window) + self._full_disks()

    def _swap(self) -> "list[tuple[str, str]]":
        rows = read_text(self._machine.path("/proc/swaps")).splitlines()[1:]
        message = "swap is on ({}), and kubelet refuses to start with it"
        return [("swap-on", message.format(row.split()[0])) for row in rows if self._machine["KEEP_SWAP"] != "true"]

    def _flapping(self, now: float, window: int) -> "list[tuple[str, str]]":
        machine, most = self._machine, self._machine.number("MONITOR_FLAP_RESTARTS")
        runs = {job.name: starts(machine, job.name) for job in machine.jobs if job.probe or job.is_users}
        runs.update((step.partition("/")[2], self.pod_starts(step)) for step in self._pod_starts)
        return [
            ("flapping", "{} has restarted {} times or more in {} s".format(name, most, window))
            for name, moments in sorted(runs.items())
            if sum(now - moment <= window for moment in moments[1:])
            >= most + sum(now - moment <= window for moment, _ in planned_restarts(machine, name))
        ]

    def _full_disks(self) -> "list[tuple[str, str]]":
        machine, found, seen = self._machine, [], set()
        for folder in ("/", "/var/log", machine["RUNTIME_ROOT"], machine["KUBELET_ROOT"], MASTER_DISK):
            try:
                device, usage = os.stat(machine.path(folder)).st_dev, os.statvfs(machine.path(folder))
            except OSError:
                continue
            used = usage.f_blocks - usage.f_bfree
            percent = 100 * used // max(1, used + usage.f_bavail)
            if device not in seen and percent >= machine.number("MONITOR_DISK_WARNING_PERCENT"):
                found.append(("disk-filling", "{} is {}% full".format(folder, percent)))
            seen.add(device)
        return found
