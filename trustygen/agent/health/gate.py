"""Judges whether this machine's runtime, kubelet and static pods are healthy. It never waits for another machine."""

from ..base.machine import Job, Machine
from ..base.records import is_installing, starts
from ..base.system import read_text
from ..clients.runtime import Runtime, RuntimeBroken
from ..clients.web import HEALTHY, TIMED_OUT, UNHEALTHY, Unreachable, probe
from . import logs
from .pods import PodJudge, PodState
from .verdicts import FAILED, OK, WAITING, Deadlines, Part, Verdict, failed

STABLE_SECONDS = 5  # a daemon may answer just before it exits
CRASH_LOOP_STARTS = 3


class Look:
    """The verdicts at one moment. A part is left out while something that it needs is down."""

    def __init__(self, installing: bool) -> None:
        self.installing = installing
        self.daemons = []  # type: list[Part]
        self.pods = []  # type: list[PodState]
        self.others = []  # type: list[Part]

    @property
    def parts(self) -> "list[Part]":
        return self.daemons + list(self.pods) + self.others

    def first(self, state: str) -> "Part | None":
        return next((part for part in self.parts if part.verdict.state == state), None)

    @property
    def passes(self) -> bool:
        return not (self.first(FAILED) or self.first(WAITING))

    def pod(self, component: str) -> "PodState | None":
        return next((state for state in self.pods if state.pod.component == component), None)


class Gate:
    """Remembers from one look to the next how long each part has been waited for, and how often it has crashed."""

    def __init__(self, machine: Machine, runtime: Runtime) -> None:
        self._machine, self._runtime = machine, runtime
        self._deadlines = Deadlines(machine.clock)
        self._pods = PodJudge(machine, runtime, self._deadlines)
        self._last_stable_run = {}  # type: dict[str, int]

    def look(self) -> Look:
        machine = self._machine
        machine.refresh()
        look = Look(is_installing(machine))
        runtime = self._judge_daemon(machine.job(machine["RUNTIME"]), "runtime")
        look.daemons.append(runtime)
        if runtime.verdict.state == OK:
            kubelet = self._judge_daemon(machine.job("kubelet"), "kubelet")
            look.daemons.append(kubelet)
            try:
                look.pods = self._pods.judge(kubelet.verdict.state == OK) if kubelet.run else []
            except Unreachable:
                runtime.verdict = self._wait(runtime.step, "runtime", "does not answer")
        else:
            self._last_stable_run.pop("kubelet", None)  # it exits while it has no runtime
        # The tasks that install have deadlines of their own, and these start when those end.
        self._deadlines.end_look(restart_all=look.installing)
        return look

    def probe(self, job: Job, timeout: float) -> str:
        """A daemon's health. Raises RuntimeBroken."""
        if job.probe != "runtime":
            return probe(job.probe, timeout) if job.probe else HEALTHY
        try:
            self._runtime.check(timeout)
        except RuntimeBroken:
            raise
        except Unreachable as error:
            return TIMED_OUT if error.timed_out else UNHEALTHY
        return HEALTHY

    def _judge_daemon(self, job: Job, kind: str) -> Part:
        machine, part = self._machine, Part(job.name)
        runs = starts(machine, job.name)
        if not runs:
            part.verdict = self._wait(job.name, kind, "has not started")
            return part
        part.run = str(len(runs))
        try:
            part.health = self.probe(job, machine.number("MONITOR_TIMEOUT"))
        except RuntimeBroken as error:
            part.verdict = failed("runtime-unusable", "{} runs, but {}".format(job.name, error))
            return part
        if part.health == HEALTHY and machine.clock.uptime() - runs[-1] >= STABLE_SECONDS:
            self._last_stable_run[job.name] = len(runs)
        if len(runs) - self._last_stable_run.setdefault(job.name, len(runs) - 1) >= CRASH_LOOP_STARTS:
            cause = logs.cause_of_exit(log_of(machine, job))
            part.verdict = failed(kind + "-crash-loop", "{} keeps exiting: {}".format(job.name, cause))
        elif part.health != HEALTHY:
            part.verdict = self._wait(job.name, kind, "does not answer")
            if part.verdict.state == FAILED:
                part.verdict.message += ": " + "".join(logs.telling_lines(log_of(machine, job))[-1:])
        return part

    def _wait(self, name: str, kind: str, problem: str) -> Verdict:
        seconds = self._machine.number("DEADLINE_" + kind.upper())
        return self._deadlines.wait(name, seconds, kind + "-down", "{} {}".format(name, problem))


def log_of(machine: Machine, job: Job) -> str:
    return read_text(machine.path(job.log), 200000)
