"""Reads a machine's report, and says what it means given the instance's state and the time."""

from __future__ import annotations

import re
import time
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Any, Literal

from trustygen.agent.base.redact import redact
from trustygen.cluster.gce.compute import Compute, metadata_of
from trustygen.cluster.gce.compute_errors import ComputeError
from trustygen.cluster.gce.machine_metadata import kube_env_of
from trustygen.cluster.status import machine_codes as codes
from trustygen.cluster.status.report import Report, parse_report
from trustygen.errors import MachineError
from trustygen.findings import Code, Finding

Outcome = Literal["ready", "pending", "failed"]

MACHINE_MISSING = Code(
    "machine-missing",
    cause="The spec wants a machine that does not exist, and that nothing is creating.",
    cure="Run `trustygen up`.",
)
MACHINE_UNKNOWN = Code(
    "machine-unknown",
    cause="Compute Engine did not answer for a machine or for its zone, so nothing is known of it. It may be running.",
    cure="The message gives the reason. Ask again later.",
)

UNKNOWN = "unknown"  # the state of a machine that could not be asked
FIRST_REPORT_SECONDS = 600
_MISSED_HEARTBEATS, _CLOCK_SLACK_SECONDS = 3, 10
_MISSED_BACKUPS = 2
_ETCD_WARNING_FRACTION = 0.8  # of the quota
_STOPPED = {"STOPPING", "STOPPED", "TERMINATED", "SUSPENDING", "SUSPENDED"}
_CONSOLE_TAIL_BYTES = 128 * 1024
_REPORT_PREFIX = "trustygen| "
_BOOT_MARK = re.compile(r"trustygen ([0-9a-f-]{36}): |Linux version \d|SeaBIOS|BdsDxe: loading")


@dataclass(frozen=True)
class MachineStatus:
    name: str
    outcome: Outcome
    state: str  # the report's, or: missing, unknown, absent, stopped, starting, rebooting, silent, unready
    step: str | None = None
    code: str | None = None
    message: str = ""
    age: float | None = None  # of the report, in seconds
    report: Report | None = None  # never an earlier boot's

    @classmethod
    def missing(cls, name: str, message: str) -> MachineStatus:
        return _failed(name, "missing", MACHINE_MISSING, message)

    @classmethod
    def unknown(cls, name: str, cause: str) -> MachineStatus:
        return cls(name, "pending", UNKNOWN, code=MACHINE_UNKNOWN.name, message=cause)

    @property
    def doing(self) -> str:
        return ": ".join(part for part in (self.state, self.step, self.message) if part)

    @property
    def awaits_cluster(self) -> bool:
        """Whether the machine itself is well, and only its Node is not Ready or its API takes no writes."""
        readiness = self.report and self.report.readiness
        return bool(readiness and self.step == readiness.step and self.state in ("unready", "failed"))

    @property
    def at_gate(self) -> MachineStatus:
        """The status by the machine's own gate, whatever other machines do."""
        if not self.awaits_cluster:
            return self
        return replace(self, outcome="ready", state="ready", step="gate", code=None, message="")

    @property
    def backup_age(self) -> float | None:
        """Seconds since its newest backup, or since it began to try for one. None if it takes none."""
        report = self.report
        return max(0, report.time + (self.age or 0) - report.backup.time) if report and report.backup else None

    def findings(self) -> list[Finding]:
        if self.state == UNKNOWN:
            return [MACHINE_UNKNOWN.error(f"{self.name}: {self.message}", hint="ask again later")]
        notices = self.report.warnings if self.report else ()
        found = [codes.known(code).warning(f"{self.name}: {message}") for code, message in notices]
        backup, age = self.report and self.report.backup, self.backup_age
        if backup and age is not None and age > _MISSED_BACKUPS * backup.every:
            message = f"{self.name}: no backup has reached the bucket for {age / 60:,.0f} minutes"
            found.append(codes.BACKUP_OVERDUE.warning(message, hint=codes.BACKUP_OVERDUE.cure))
        if self.outcome == "failed":
            code = MACHINE_MISSING if self.state == "missing" else codes.known(self.code)
            place = f"{self.name}: {self.step}" if self.step else self.name
            found.append(code.error(f"{place}: {self.message}", hint=code.cure))
        return found

    def as_json(self) -> dict[str, Any]:
        result = asdict(self)
        if self.report:
            result["report"]["warnings"] = [notice._asdict() for notice in self.report.warnings]
        return result


def wanted_release(compute: Compute, name: str) -> str | None:
    """The release that the instance's metadata names."""
    kube_env = kube_env_of(metadata_of(compute.find_instance(name) or {}))
    return (kube_env.release_id or None) if kube_env else None


def look_at(
    compute: Compute, name: str, release: str | None = None, earlier_boots: Collection[str] = ()
) -> MachineStatus:
    """Read a machine's status. With `release`, it is ready only on that release."""
    fields = "status,creationTimestamp,lastStartTimestamp"
    instance = compute.find_instance(name, fields)
    if instance is None:
        return MachineStatus(name, "pending", "absent", message="the instance does not exist")
    if instance.get("status") in _STOPPED:
        return _failed(name, "stopped", codes.MACHINE_STOPPED, f"the instance is {instance['status']}")
    if instance.get("status") != "RUNNING":
        return MachineStatus(name, "pending", "starting", message=f"the instance is {instance.get('status')}")
    try:
        report = read_report(compute, name)
    except MachineError as error:
        return _failed(name, "failed", codes.REPORT_UNREADABLE, str(error))

    started = _timestamp(instance.get("lastStartTimestamp") or instance.get("creationTimestamp"))
    if report is None:
        return _without_report(compute, name, "starting", "no report yet", started)

    def is_current(found: Report) -> bool:
        return found.time >= int(started or 0) and found.boot_id not in earlier_boots and found.state != "stopping"

    status = interpret(name, report, release, time.time())
    if is_current(report) and status.outcome == "pending":
        return status
    # A verdict must be this boot's. And a boot that finds the metadata server down has only the console.
    console = _console_tail(compute, name)
    for found in (report, report_on_console(console)):
        if found and found.time >= report.time and is_current(found) and not has_booted_since(console, found.boot_id):
            return interpret(name, found, release, time.time())
    since = max(started or 0, report.time)
    return _without_report(compute, name, "rebooting", "the last report is an earlier boot's", since)


def interpret(name: str, report: Report, release: str | None, now: float) -> MachineStatus:
    """The status that a report of the current boot implies."""
    age = max(0.0, round(now - report.time, 1))

    def status(outcome: Outcome, state: str, step: str | None, code: str | None, message: str) -> MachineStatus:
        return MachineStatus(name, outcome, state, step, code, message, age, report)

    is_stale = age > _MISSED_HEARTBEATS * report.heartbeat + _CLOCK_SLACK_SECONDS
    is_behind = release is not None and report.release_id not in (release, None)
    if release and (update := report.failed_update(release)) and (is_behind or not is_stale):
        return status("failed", "failed", update.name, update.code, update.message)
    # A failure of the old release may be what the new one is there to mend.
    if report.state == "failed" and (not is_behind or is_stale or report.step == "kube-release"):
        return status("failed", "failed", report.step, codes.known(report.code).name, report.message)
    if is_stale:
        message = f"the heartbeat has stopped; the machine was {report.state} when it last reported"
        return status("failed", "silent", report.step, codes.HEARTBEAT_STOPPED.name, message)
    if is_behind and report.state != "booting":
        return status("pending", "updating", "kube-update", None, f"from release {report.release_id} to {release}")
    if report.state == "ready" and (readiness := report.readiness) and readiness.state != "ok":
        if readiness.state == "failed":
            return status("failed", "failed", readiness.step, codes.known(readiness.code).name, readiness.message)
        return status("pending", "unready", readiness.step, None, readiness.message)
    return status("ready" if report.state == "ready" else "pending", report.state, report.step, None, report.message)


def quota_findings(statuses: Collection[MachineStatus]) -> Iterator[Finding]:
    """Report a database that is full or nearly so, unless a machine's own failure says it already."""
    current = [(status.name, status.report) for status in statuses if status.report and status.state != "silent"]
    databases = {name: report.database for name, report in current if report.database}
    if not databases or any(status.code == codes.ETCD_QUOTA_FULL.name for status in statuses):
        return
    name, largest = max(databases.items(), key=lambda item: item[1].size_mib)
    size = f"{name} has {largest.size_mib} MiB of its {largest.quota_mib}"
    if any(database.is_full for database in databases.values()):
        message = f"etcd has reached its quota and refuses all writes: {size}"
        yield codes.ETCD_QUOTA_FULL.error(message, hint=codes.ETCD_QUOTA_FULL.cure)
    elif largest.used_mib >= _ETCD_WARNING_FRACTION * largest.quota_mib:
        yield codes.ETCD_QUOTA_FILLING.warning(f"etcd nears its quota: {size}", hint=codes.ETCD_QUOTA_FILLING.cure)


def _failed(name: str, state: str, code: Code, message: str) -> MachineStatus:
    return MachineStatus(name, "failed", state, None, code.name, message)


def _without_report(compute: Compute, name: str, state: str, message: str, since: float | None) -> MachineStatus:
    if since is None or time.time() - since < FIRST_REPORT_SECONDS:
        return MachineStatus(name, "pending", state, message=message)
    message = f"this boot has reported nothing in {FIRST_REPORT_SECONDS // 60} minutes"
    if console := redact(_console_tail(compute, name)[-4000:]).strip():
        message += "; its console ends with: " + console.splitlines()[-1][:300]
    return _failed(name, "silent", codes.NO_REPORT, message)


def _timestamp(text: str | None) -> float | None:
    try:
        return datetime.fromisoformat((text or "").replace("Z", "+00:00")).timestamp()
    except ValueError:
        return None


def read_report(compute: Compute, name: str) -> Report | None:
    """The machine's last report, which may be an earlier boot's. Raises MachineError if it is unreadable.

    A machine that cannot write its guest attribute prints the report on its serial console.
    """
    try:
        text = compute.guest_attributes(name, "trustygen").get("report")
    except ComputeError as error:
        if error.is_transient:
            raise
        return report_on_console(compute.serial_port(name, -_CONSOLE_TAIL_BYTES)[0])
    report = parse_report(text) if text else None
    if report and time.time() - report.time < report.heartbeat + 15:
        return report
    reports = [found for found in (report, report_on_console(_console_tail(compute, name))) if found]
    return max(reports, key=lambda found: found.time, default=None)


def _console_tail(compute: Compute, name: str) -> str:
    """The end of the serial console; empty if it cannot be read, as for a stopped instance."""
    try:
        return compute.serial_port(name, -_CONSOLE_TAIL_BYTES)[0]
    except ComputeError:
        return ""


def report_on_console(console: str) -> Report | None:
    """The last whole report. Other programs' lines may stand between its own."""
    ours = "\n".join(line.partition(_REPORT_PREFIX)[2] for line in console.splitlines() if _REPORT_PREFIX in line)
    for block in reversed(re.split(r"(?m)^(?=trustygen-report )", ours)):
        try:
            return parse_report(block)
        except MachineError:
            continue
    return None


def has_booted_since(console: str, boot_id: str) -> bool:
    """Whether the console shows a boot after the given one. A reset leaves no other trace."""
    marks = [mark[1] for mark in _BOOT_MARK.finditer(console)]
    return boot_id in marks and marks[-1] != boot_id
