"""The add-ons in the masters' reports. They do not count for a machine's state, so they hold up no rollout."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.status.machine import MachineStatus
from trustygen.cluster.status.machine_codes import ADDONS_FAILED, WAIT_TIMED_OUT
from trustygen.cluster.status.report import AddonReport
from trustygen.cluster.status.wait import look_at_all
from trustygen.errors import DeadlineError, MachineError
from trustygen.findings import Finding
from trustygen.progress import Progress


def addon_failures(statuses: Iterable[MachineStatus]) -> list[Finding]:
    return [
        ADDONS_FAILED.error(f"the add-on {addon.name} is not applied: {addon.message}", hint=ADDONS_FAILED.cure)
        for addon in _addons_in("failed", statuses)
    ]


def require_addons(statuses: Iterable[MachineStatus]) -> None:
    if failures := addon_failures(statuses):
        raise MachineError(*failures)


def await_addons(compute: Compute, masters: Collection[MachineStatus], timeout: float, progress: Progress) -> None:
    """Wait until no add-on is pending, from these statuses on. Raises MachineError if one has failed."""
    shown: set[AddonReport] = set()
    for waited in compute.report_polls(timeout):
        masters = look_at_all(compute, [status.name for status in masters], {}).values() if waited else masters
        require_addons(masters)
        if not (pending := _addons_in("pending", masters)):
            return
        for addon in (addon for addon in pending if addon.message and addon not in shown):
            shown.add(addon)
            progress.note(f"the add-on {addon.name} waits: {addon.message}")
    messages = (f"the add-on {addon.name} is not applied after {timeout:g} s: {addon.message}" for addon in pending)
    raise DeadlineError(*(WAIT_TIMED_OUT.error(message, hint=WAIT_TIMED_OUT.cure) for message in messages))


def _addons_in(state: str, statuses: Iterable[MachineStatus]) -> list[AddonReport]:
    """A master that has failed or is updating may report on an earlier release."""
    reports = (status.report for status in statuses if status.report and status.at_gate.outcome == "ready")
    return list({addon.name: addon for report in reports for addon in report.addons if addon.state == state}.values())
