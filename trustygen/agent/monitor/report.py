"""Composes the machine's report. docs/reference/formats.md gives its format; cluster/status/report.py reads it."""

from ..addons import addon_states
from ..base.machine import BACKUP_LINES, ETCD_LINES, RUN, STATE, Machine
from ..base.records import UPDATE_JOB, Record, starts
from ..base.system import read_text
from ..boot.first_boot import is_unflushed
from ..health import logs
from ..health.gate import Look
from ..health.pods import PodState
from ..health.verdicts import FAILED, WAITING, Part
from .services import ServiceState


class Report:
    """`state` is booting, ready, healing, failed, updating or stopping."""

    def __init__(self, machine: Machine, state: str, step: str = "-", code: str = "-", message: str = "") -> None:
        self._machine = machine
        self.summary = _line(state, step, code, message)
        self.state, self._code = state, code
        self.is_settled = state in ("ready", "failed")
        self.installed = installed(machine)
        self._details = [_step_line(machine, step) for step in _steps(machine)] + _addon_lines(machine)
        for path in (BACKUP_LINES, ETCD_LINES):
            self._details += read_text(machine.path(path)).splitlines()

    @classmethod
    def of_look(cls, machine: Machine, look: Look, has_passed: bool) -> "Report":
        """The first failure, or else the first wait, speaks for the machine."""
        steps = [step for step in _steps(machine) if step.name != UPDATE_JOB]
        part, step = look.first(FAILED), next((step for step in steps if step.state == "failed"), None)
        if part:
            return cls(machine, "failed", part.step, part.verdict.code, part.verdict.message)
        if step:
            return cls(machine, "failed", step.name, step.code, step.message)
        part = look.first(WAITING)
        if not part and is_unflushed(machine):
            return cls(machine, "booting", "gate", "-", "flushing what it has installed to the disk")
        if not part:
            return cls(machine, "ready", "gate")
        step = next((step for step in steps if step.state == "running" and machine.job(step.name).installs), None)
        if step and not has_passed:
            return cls(machine, "booting", step.name, "-", step.message)
        return cls(machine, "healing" if has_passed else "booting", part.step, "-", part.verdict.message)

    @property
    def news(self) -> str:
        """What a reader waits for. A change of it is sent before mere progress."""
        rows = [line.split(" ", 5) for line in self._details] if self.state != "booting" else []
        failed_update = [row[5] for row in rows if row[:3] == ["step", UPDATE_JOB, "failed"]]
        unapplied = sorted({row[2] for row in rows if row[0] == "addon"} - {addon_states.APPLIED})
        answered = [row[1] for row in rows if row[0] == "backup-request" and row[2] in ("done", "failed")]
        # etcd's cluster, voters and alarm.
        answered += [row[2] + row[4] + row[5].split()[-1] for row in rows if row[0] == "etcd"]
        answered += [row[4] for row in rows if row[0] == "database"]
        answered += [row[1] + row[3] for row in rows if row[0] == "readiness"]
        return _line(self.state, self._code, self.installed if rows else "", failed_update, unapplied, answered)

    def add_readiness(self, part: Part) -> None:
        verdict = part.verdict
        self._details.insert(0, _line("readiness", verdict.state, part.step, verdict.code, verdict.message))
        self.is_settled &= self.state == "failed" or verdict.state != WAITING

    def add_milestones(self, milestones: "list[tuple[str, int, int]]") -> None:
        self._details += [_line("step", name, "done", began, ended, "-") for name, began, ended in milestones]

    def add_warnings(self, warnings: "list[tuple[str, str]]") -> None:
        self._details += [_line("warning", code, message) for code, message in warnings]

    def add_services(self, services: "list[ServiceState]") -> None:
        self._details += [_line("job", job.name, job.state, job.restarts, job.message) for job in services]
        self.add_warnings([("job-failed", job.name + ": " + job.message) for job in services if job.state == "failed"])

    def add_pods(self, pods: "list[PodState]") -> None:
        for state in pods:
            self._details.append(_line("pod", state.pod.namespace, state.pod.name, state.phase, state.verdict.state))
            for found in state.containers:
                container, code = found.container, "-" if found.last_exit_code is None else found.last_exit_code
                self._details.append(_line("container", container.name, container.state, container.attempt, code))
                self._details += [_line("log", line[:400]) for line in logs.telling_lines(found.log)[-5:]]
            if state.refusal:
                self._details.append(_line("refusal", state.refusal))

    def body(self) -> "list[str]":
        """Every line between the time and the end."""
        machine = self._machine
        return [
            _line("boot", machine.boot_id),
            _line("release", self.installed[0]),
            _line("role", machine["ROLE"], machine["POOL"] or "-"),
            _line("kubernetes", machine["KUBERNETES_VERSION"]),
            _line("heartbeat", machine["MONITOR_HEARTBEAT"]),
            _line("stored", self.installed[1]),
            _line("state", self.summary),
        ] + self._details


def installed(machine: Machine) -> "list[str]":
    """The release's id, and the digest of the stored secrets."""
    return [read_text(machine.path(path)).strip() or "-" for path in (STATE + "/current", RUN + "/secrets-stored")]


def _steps(machine: Machine) -> "list[Record]":
    return [step for step in (Record(machine, job.name) for job in machine.jobs) if step.state]


def _step_line(machine: Machine, step: Record) -> str:
    began = starts(machine, step.name)[:1] if step.name != UPDATE_JOB else []
    ended = "-" if step.state == "running" else step.time
    return _line("step", step.name, step.state, began[0] if began else step.time, ended, step.code, step.message)


def _addon_lines(machine: Machine) -> "list[str]":
    rows, lines = addon_states.read_states(machine), []
    oldest = machine.clock.uptime() - machine.number("MONITOR_FLAP_WINDOW")
    for row in rows:
        lines.append(_line("addon", row["name"], row["state"], row["message"]))
        if any(row.get("pods", ())):
            lines.append(_line("addon-pods", row["name"], *row["pods"]))
        lines += [_line("warning", "addon-restored", text) for at, text in row.get("restored", ()) if at >= oldest]
    left = read_text(machine.path(addon_states.LEFT_BEHIND))
    return lines + (
        [_line("warning", "addon-left", "these left the spec, and are never pruned: " + left)] if left else []
    )


def _line(*fields: object) -> str:
    return " ".join(map(str, fields)).replace("\n", " ").rstrip()[:4000]
