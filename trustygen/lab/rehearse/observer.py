"""Follows the machines' reports: milestones while things go well, and a job's log when they do not."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass

from trustygen.agent.base.redact import redact
from trustygen.cluster.status.machine import MachineStatus
from trustygen.lab.rehearse.sandbox import SandboxClient
from trustygen.progress import SILENT, Progress

_LOG_LINES = 40


@dataclass(frozen=True)
class JobLog:
    machine: str
    job: str
    source: str
    lines: tuple[str, ...]


class Observer:
    """Records machines' statuses and milestones, as the `on_change` of wait_for_machines."""

    def __init__(self, progress: Progress = SILENT) -> None:
        self.statuses: dict[str, MachineStatus] = {}
        self._passed: dict[str, float] = {}
        self._progress = progress
        self._started = time.time()

    @property
    def milestones(self) -> dict[str, float]:
        """The seconds from this observer's creation to each milestone, earliest first."""
        return dict(sorted(self._passed.items(), key=lambda item: item[1]))

    def passed(self, name: str, when: float | None = None) -> None:
        if name not in self._passed:
            self._passed[name] = round(max(0.0, (time.time() if when is None else when) - self._started), 1)
            self._progress.note(f"{self._passed[name]:6.1f}s  {name}")

    def __call__(self, status: MachineStatus) -> None:
        self.statuses[status.name] = status
        if report := status.report:
            # Reports come in batches, so each step is timed by the machine's own clock.
            booted = report.time - report.uptime
            ends = sorted((step.ended, step.name) for step in report.steps if step.state == "done" and step.ended)
            for ended, step in ends:
                if booted + ended > self._started - 1:
                    self.passed(f"{status.name}/{step}", min(booted + ended, time.time()))
        if status.outcome == "ready":
            self.passed(f"{status.name}/ready")

    def logs(self, sandbox: SandboxClient) -> Iterator[JobLog]:
        """The logs of the jobs that failed, or else of the jobs that unready machines are waiting for."""
        unready = [status for status in self.statuses.values() if status.outcome != "ready"]
        for status in [status for status in unready if status.outcome == "failed"] or unready:
            yield _log_of(sandbox, status)


def _log_of(sandbox: SandboxClient, status: MachineStatus) -> JobLog:
    job = status.step or ("cloud-init" if status.report is None else "kubelet")
    if status.report and sandbox.look(status.name).pid:
        # A static pod and the gate have no log of their own.
        for path in (f"/var/log/{name}.log" for name in (job, "kubelet") if re.fullmatch(r"[\w-]+", name)):
            if text := sandbox.run(status.name, ["tail", "-n", str(_LOG_LINES), path]).stdout:
                return JobLog(status.name, job, path, _last_lines(text.decode(errors="replace")))
    return JobLog(status.name, job, "the serial console", _last_lines(sandbox.console(status.name)[-20000:]))


def _last_lines(text: str) -> tuple[str, ...]:
    return tuple(line[:500] for line in redact(text).splitlines()[-_LOG_LINES:])
