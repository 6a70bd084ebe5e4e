"""Machines' reports as lines of text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from trustygen.cluster.status.machine import MachineStatus
from trustygen.cluster.status.report import JobReport, PodReport, Report
from trustygen.wording import abridged

LARGE = 10  # more machines of one kind than this are summed up


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells]


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for size, unit in ((86400, "d"), (3600, "h"), (60, "m")):
        if seconds >= 2 * size:
            return f"{int(seconds // size)}{unit}"
    return f"{int(seconds)}s"


def timeline(report: Report) -> list[str]:
    """Each step's start and length, in seconds from the first one's start."""
    steps = sorted(report.steps, key=lambda step: (step.started or 0, step.ended or report.uptime))
    origin = min((step.started for step in steps if step.started is not None), default=0)
    rows = [("STEP", "START", "TOOK", "STATE")]
    for step in steps:
        start = origin if step.started is None else step.started
        end = report.uptime if step.ended is None else step.ended
        rows.append((step.name, f"{start - origin:.0f}s", f"{max(0, end - start):.0f}s", step.state))
    return table(rows)


def overview(statuses: Collection[MachineStatus], user_tasks: Collection[str] = ()) -> list[str]:
    """A row per machine; in a large pool, a row for all that are in the same state. Then pods, add-ons and jobs."""
    alike: dict[tuple[str | None, ...], list[MachineStatus]] = {}
    for status in statuses:
        report = status.report
        group: tuple[str | None, ...] = (report.role, report.pool, report.release_id) if report else ()
        group = (status.message,) if status.state == "missing" else group
        alike.setdefault((*group, status.state, status.step, status.code), []).append(status)
    rows = [("MACHINE", "STATE", "STEP", "AGE", "RELEASE", "MESSAGE")]
    details: list[str] = []
    for same in alike.values():
        summed = len(same) > LARGE
        for status in same[:1] if summed else same:
            name = f"{status.name} and {len(same) - 1} more" if summed else status.name
            age = max((other.age or 0) for other in same) if summed and status.report else status.age
            release = (status.report and status.report.release_id) or "-"
            rows.append((name, status.state, status.step or "-", duration(age), release[:12], status.message))
            if status.at_gate.outcome != "ready" and status.report and status.report.pods:
                details += ["", f"static pods on {status.name}:"]
                details += [f"  {line}" for pod in status.report.pods for line in pod_lines(pod)]
    details += ["", *table(members)] if (members := _etcd_rows(statuses)) else []
    details += [*_addon_lines(statuses), *_job_lines(statuses, user_tasks), *_backup_lines(statuses)]
    return [*table(rows), *details, "", tally(statuses)]


def _etcd_rows(statuses: Iterable[MachineStatus]) -> list[tuple[str, ...]]:
    """A row for each member of etcd that any master lists, as it reports itself. Empty for one master."""
    current = (status.report.etcd for status in statuses if status.report and status.state != "silent")
    own = {report.name: report for report in current if report}
    if not own:
        return []
    learners = {name for report in own.values() for name in report.learners}
    rows: list[tuple[str, ...]] = [("ETCD MEMBER", "ROLE", "DATABASE", "IN USE", "QUOTA")]
    for name in sorted({*own, *learners, *(name for report in own.values() for name in report.voters)}):
        if report := own.get(name):
            sizes = (f"{size} MiB" for size in (report.size_mib, report.used_mib, report.quota_mib))
            rows.append((name, "leader" if report.leader == name else "follower", *sizes))
        else:
            rows.append((name, "learner" if name in learners else "not serving", "-", "-", "-"))
    return rows


def _backup_lines(statuses: Iterable[MachineStatus]) -> Iterator[str]:
    """Show the newest backup that any master knows of."""
    known = [(status, status.report.backup) for status in statuses if status.report and status.report.backup]
    for status, backup in sorted(known, key=lambda pair: (not pair[1].newest, pair[0].backup_age))[:1]:
        newest = f"{backup.newest}, {duration(status.backup_age)} old" if backup.newest else "none yet"
        yield from ("", f"newest backup: {newest}")


def _addon_lines(statuses: Iterable[MachineStatus]) -> list[str]:
    """A master that is not well may have counted its pods long ago, so it is heard last, and without them."""
    masters = [(status, status.report.addons) for status in statuses if status.report and status.report.addons]
    current = [addon for status, addons in masters if status.at_gate.outcome == "ready" for addon in addons]
    earlier = (
        replace(addon, pods_ready=0, pods_wanted=0, pods_message="") for _, addons in masters for addon in addons
    )
    rows = []
    for addon in dict.fromkeys(current or earlier):
        pods = f"{addon.pods_ready}/{addon.pods_wanted}" if addon.pods_wanted else "-"
        rows.append((addon.name, addon.state, pods, "; ".join(filter(None, (addon.message, addon.pods_message)))))
    return ["", *table([("ADD-ON", "STATE", "PODS", "MESSAGE"), *rows])] if rows else []


def _job_lines(statuses: Iterable[MachineStatus], user_tasks: Collection[str]) -> list[str]:
    """A row for each of the user's jobs in each state, with the most restarts and the first message."""
    alike: dict[tuple[str, str], list[tuple[str, JobReport]]] = {}
    for status in statuses:
        if report := status.report:
            tasks = (
                JobReport(step.name, step.state, 0, step.message) for step in report.steps if step.name in user_tasks
            )
            for job in (*tasks, *report.jobs):
                alike.setdefault((job.name, job.state), []).append((status.name, job))
    rows = [
        (
            name,
            state,
            abridged([machine for machine, _ in same], 2),
            max(job.restarts for _, job in same),
            same[0][1].message,
        )
        for (name, state), same in sorted(alike.items())
    ]
    return ["", *table([("JOB", "STATE", "MACHINES", "RESTARTS", "MESSAGE"), *rows])] if rows else []


def tally(statuses: Iterable[MachineStatus]) -> str:
    counts = Counter(status.outcome for status in statuses)
    others = "".join(f", {counts[outcome]} {outcome}" for outcome in ("pending", "failed") if counts[outcome])
    return f"{counts['ready']} of {counts.total()} machines ready{others}"


def pod_lines(pod: PodReport) -> Iterator[str]:
    yield _pod_summary(pod)
    if pod.refusal:
        yield f"  refused by kubelet: {pod.refusal}"
    for container in pod.containers:
        yield from (f"  {container.name} | {line}" for line in container.log)


def _pod_summary(pod: PodReport) -> str:
    containers = "".join(
        f"; {container.name} {container.state}, {container.restarts} restarts"
        + ("" if container.exit_code is None else f", last exit code {container.exit_code}")
        for container in pod.containers
    )
    return f"{pod.name}: {pod.phase}, {'healthy' if pod.verdict == 'ok' else 'not healthy'}{containers}"


class ChangePrinter:
    """An `on_change` for wait_for_machines, which does not repeat a line.

    It follows the first LARGE machines closely. Of the others it shows the first few failures, and a count.
    """

    def __init__(self, emit: Callable[[str], None]) -> None:
        self._emit = emit
        self._said: dict[str, dict[str, str]] = {}
        self._latest: dict[str, MachineStatus] = {}
        self._ready: set[str] = set()
        self._ready_when_counted = 0

    def __call__(self, status: MachineStatus) -> None:
        self._latest[status.name] = status
        (self._ready.add if status.outcome == "ready" else self._ready.discard)(status.name)
        room = 2 * LARGE if status.outcome == "failed" else LARGE
        if status.name in self._said or len(self._said) < room:
            self._show(status)
        elif len(self._ready) - self._ready_when_counted >= max(LARGE, len(self._latest) // 10):
            self._ready_when_counted = len(self._ready)
            self._emit(f"{len(self._ready)} machines are ready")

    def _show(self, status: MachineStatus) -> None:
        said = self._said.setdefault(status.name, {})

        def say(topic: str, line: str, more: Iterable[str] = ()) -> None:
            if said.get(topic) != line:
                said[topic] = line
                for text in (line, *more):
                    self._emit(f"{status.name}: {text}")

        say("state", (replace(status, step=None) if status.outcome == "ready" else status).doing)
        if status.report is None:
            return
        for code, message in status.report.warnings:
            say(f"warning {code} {message}", f"warning: {message}")
        for addon in status.report.addons:
            if addon.state == "failed":
                say(f"addon {addon.name}", f"add-on {addon.name} failed: {addon.message}")
        for job in status.report.jobs:
            if job.state == "failed":
                say(f"job {job.name}", f"job {job.name} failed: {job.message}")
        for pod in status.report.pods if status.at_gate.outcome != "ready" else ():
            if pod.containers or pod.refusal:
                summary, *more = pod_lines(pod)
                ended = any(container.state == "exited" for container in pod.containers)
                say(f"pod {pod.name}", f"  {summary}", [f"  {line}" for line in more if ended or pod.refusal])
