"""Follows the main process of each service, asking the init system only when that process has changed."""

from ..base.machine import Job, Machine
from ..base.processes import state_of
from ..base.records import starts
from ..clients.init_system import InitSystem
from ..health import logs
from ..health.gate import CRASH_LOOP_STARTS, STABLE_SECONDS, log_of


class ServiceState:
    def __init__(self, name: str, state: str, restarts: int, message: str = "") -> None:
        self.name, self.state, self.restarts, self.message = name, state, restarts, message


class Services:
    def __init__(self, machine: Machine, init: InitSystem) -> None:
        self._machine, self._init = machine, init
        self._pids = {}  # type: dict[str, tuple[int, int]]
        self._last_stable_run = {}  # type: dict[str, int]

    def pid(self, name: str) -> "int | None":
        run = len(starts(self._machine, name))
        known_run, pid = self._pids.get(name, (0, 0))
        if run and (known_run != run or not state_of(pid)):
            pid = self._init.main_pid(name) or 0
            self._pids[name] = (run, pid)
        return pid if run and pid else None

    def users(self) -> "list[ServiceState]":
        return [self._judge(job) for job in self._machine.jobs if job.is_users and job.is_service]

    def _judge(self, job: Job) -> ServiceState:
        runs = starts(self._machine, job.name)
        if not runs:
            return ServiceState(job.name, "waiting", 0, "it waits for " + ", ".join(job.after))
        if self.pid(job.name) and self._machine.clock.uptime() - runs[-1] >= STABLE_SECONDS:
            self._last_stable_run[job.name] = len(runs)
            return ServiceState(job.name, "running", len(runs) - 1)
        if len(runs) - self._last_stable_run.get(job.name, 0) < CRASH_LOOP_STARTS:
            return ServiceState(job.name, "waiting", len(runs) - 1, "it is starting")
        cause = logs.cause_of_exit(log_of(self._machine, job))
        return ServiceState(job.name, "failed", len(runs) - 1, "it keeps exiting: " + cause)
