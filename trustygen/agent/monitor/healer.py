"""Restarts what runs but does not answer, and starts what the init system has not."""

import os
import signal
import threading

from ..base import processes
from ..base.machine import Job, Machine
from ..base.records import Record, may_start, starts
from ..base.system import log
from ..clients.init_system import InitSystem
from ..clients.runtime import Runtime
from ..clients.web import HEALTHY, TIMED_OUT, Unreachable, probe
from ..health.gate import Gate, Look
from ..health.pods import PodState
from ..health.verdicts import OK, Part
from .notices import Notices
from .services import Services

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_STOPPED_SECONDS = 2  # for this long a daemon may be stopped by a signal
_PROD_SECONDS = 1
_OVERDUE_SECONDS = 15  # for this long the init system is left to start a job by itself


class _Run:
    """One run of a daemon or container."""

    def __init__(self, identity: str, born: float) -> None:
        self.identity, self.born = identity, born
        self.was_healthy = False
        self.failures = []  # type: list[float]


class Healer:
    def __init__(
        self, machine: Machine, init: InitSystem, runtime: Runtime, services: Services, notices: Notices
    ) -> None:
        self._machine, self._init, self._runtime = machine, init, runtime
        self._services, self._notices = services, notices
        self._runs = {}  # type: dict[str, _Run]
        self._backoff = {}  # type: dict[str, tuple[float, int]]
        self._since = {}  # type: dict[str, float]

    def heal(self, look: Look, gate: Gate) -> None:
        for part in look.daemons:
            if self._is_failing(part):
                self._heal_daemon(part, gate)
        for state in look.pods:
            if self._is_failing(state):
                self._heal_pod(state)
        for job in self._machine.jobs:
            if not job.probe and self._has_lasted(job.name, self._is_overdue(job), _OVERDUE_SECONDS):
                self.restart(job.name, "it was not running", self._starter(job))

    def kill_stopped_daemons(self) -> None:
        """Cheap enough for every second, and needs no probe to time out."""
        for job in (job for job in self._machine.jobs if job.probe):
            pid = self._services.pid(job.name)
            is_stopped = pid is not None and processes.state_of(pid) == "T"
            if self._has_lasted(job.name, is_stopped, _STOPPED_SECONDS) and pid:
                self._kill(job.name, pid)

    def restart(self, step: str, reason: str, action: "Callable[[], object]") -> bool:
        """Run `action` in the background. False if restarts are paused, or this part's last one was too recent."""
        machine, now = self._machine, self._machine.clock.uptime()
        last, pause = self._backoff.get(step, (now, 0))
        if machine.paused_until or machine.is_updating or now - last < pause:
            return False
        is_repeat = pause and now - last < pause + machine.number("MONITOR_FLAP_WINDOW")
        pause = pause * 2 if is_repeat else machine.number("MONITOR_KILL_AFTER") + machine.number("MONITOR_INTERVAL")
        self._backoff[step] = (now, min(pause, machine.number("MONITOR_MAX_BACKOFF")))
        if step in self._runs:
            self._runs[step].failures = []
        log("restarting {}: {}".format(step, reason))
        self._notices.add_event("restarted", "the monitor restarted {}: {}".format(step, reason))
        # A runtime may take minutes to start, and the heartbeat must go on.
        threading.Thread(target=_logging_errors, args=(action,), name="restart", daemon=True).start()
        return True

    def _is_failing(self, part: Part) -> bool:
        """Count a failed probe, at most one per interval."""
        now = self._machine.clock.uptime()
        if not part.run:
            return False
        if part.step not in self._runs or self._runs[part.step].identity != part.run:
            self._runs[part.step] = _Run(part.run, now)
        run = self._runs[part.step]
        run.was_healthy |= part.verdict.state == OK
        if part.health == HEALTHY:
            run.failures = []
        elif not run.failures or now - run.failures[-1] >= self._machine.number("MONITOR_INTERVAL"):
            run.failures.append(now)
        return bool(run.failures)

    def _heal_daemon(self, part: Part, gate: Gate) -> None:
        name, pid = part.step, self._services.pid(part.step)
        if pid and self._may_be_starting(part):
            return
        activity = processes.IDLE
        if pid and part.health == TIMED_OUT:
            activity = processes.activity(pid, lambda: gate.probe(self._machine.job(name), _PROD_SECONDS))
        if pid and activity == processes.FROZEN:
            self._kill(name, pid)
        elif self._has_failed_enough(part, self._machine.number("MONITOR_FAILURES"), activity):
            self.restart(name, "it had stopped answering", lambda: self._init.restart(name))

    def _heal_pod(self, state: PodState) -> None:
        # Twice as many: restarting an etcd or an API server that is only overloaded makes matters worse.
        enough = 2 * self._machine.number("MONITOR_FAILURES")
        if self._may_be_starting(state) or len(self._runs[state.step].failures) < enough:
            return
        activity = processes.activity(self._runtime.pid(state.run), lambda: probe(state.pod.probe, _PROD_SECONDS))
        if self._has_failed_enough(state, enough, activity):
            grace = self._machine.number("MONITOR_KILL_AFTER")
            self.restart(state.step, "it had stopped answering", lambda: self._runtime.stop(state.run, grace))

    def _may_be_starting(self, part: Part) -> bool:
        run = self._runs[part.step]
        if run.was_healthy or not self._is_within_allowance(run.born):
            return False
        run.failures = []
        return True

    def _has_failed_enough(self, part: Part, count: int, activity: str) -> bool:
        """A process that is working, or short of processor time, gets as long as one that starts."""
        failures = self._runs[part.step].failures
        return len(failures) >= count and not (activity == processes.BUSY and self._is_within_allowance(failures[0]))

    def _is_within_allowance(self, since: float) -> bool:
        return self._machine.clock.uptime() - since < self._machine.number("MONITOR_STARTUP_ALLOWANCE")

    def _kill(self, name: str, pid: int) -> None:
        """A frozen process cannot act on SIGTERM. The init system starts the next one."""
        self.restart(name, "it was frozen", lambda: os.kill(pid, signal.SIGKILL))

    def _is_overdue(self, job: Job) -> bool:
        """A service that was stopped; or a user's job that came with a release after its start event had passed."""
        if starts(self._machine, job.name):
            return job.is_service and not self._services.pid(job.name)
        return job.is_users and not Record(self._machine, job.name).state and may_start(self._machine, job)

    def _starter(self, job: Job) -> "Callable[[], None]":
        return lambda: self._init.start(job.name)

    def _has_lasted(self, key: str, holds: bool, seconds: float) -> bool:
        now = self._machine.clock.uptime()
        if not holds:
            self._since.pop(key, None)
        return holds and now - self._since.setdefault(key, now) >= seconds


def _logging_errors(action: "Callable[[], object]") -> None:
    try:
        action()
    except (OSError, Unreachable) as error:
        log("the restart failed: {}".format(error))
