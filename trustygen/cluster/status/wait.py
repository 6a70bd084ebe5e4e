"""Looks at many machines, once or until their outcome is known."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping

from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.parallel import in_parallel
from trustygen.cluster.status.machine import MachineStatus, look_at, wanted_release
from trustygen.cluster.status.machine_codes import WAIT_TIMED_OUT
from trustygen.errors import DeadlineError, MachineError, OperationError
from trustygen.findings import Finding

_PARALLEL_REQUESTS = 8
_FINDINGS_PER_CODE = 5
# A machine that has long been without a master, or without a pod network, needs this long to notice their return.
READINESS_GRACE_SECONDS = 90.0

Releases = Mapping[str, str | None]


def look_at_all(
    compute: Compute, names: Collection[str], releases: Releases, earlier_boots: Collection[str] = ()
) -> dict[str, MachineStatus]:
    def look(name: str) -> tuple[str, MachineStatus]:
        return name, look_at(compute, name, releases.get(name), earlier_boots)

    return dict(in_parallel(look, names, _PARALLEL_REQUESTS))


def look_at_each(compute: Compute, names: Collection[str]) -> dict[str, MachineStatus]:
    """Read each machine's status against the release in its metadata. One that cannot be asked is unknown."""

    def look(name: str) -> tuple[str, MachineStatus]:
        try:
            return name, look_at(compute, name, wanted_release(compute, name))
        except OperationError as error:
            return name, MachineStatus.unknown(name, str(error))

    return dict(in_parallel(look, names, _PARALLEL_REQUESTS))


def wait_for_machines(
    compute: Compute,
    names: Iterable[str],
    *,
    timeout: float,
    releases: Releases | None = None,
    earlier_boots: Collection[str] = (),
    on_change: Callable[[MachineStatus], None] | None = None,
    interval: float = 3.0,
    fail_fast: bool = True,
    gate_only: bool = False,
) -> dict[str, MachineStatus]:
    """Wait until every machine is ready on its release: by default, the one that its metadata names.

    Raises MachineError at the first failure, or without `fail_fast` only if one is left at the end, and
    DeadlineError when time runs out. Reports with a boot id in `earlier_boots` do not count. With `gate_only`,
    a machine's Node need not be Ready.
    """
    everyone = list(dict.fromkeys(names))
    if releases is None:
        releases = dict(in_parallel(lambda name: (name, wanted_release(compute, name)), everyone, _PARALLEL_REQUESTS))
    statuses: dict[str, MachineStatus] = {}

    def unready_after_asking(asked: list[str]) -> list[MachineStatus]:
        for name, found in look_at_all(compute, asked, releases, earlier_boots).items():
            status = found.at_gate if gate_only else found
            if on_change and (name not in statuses or _visible_state(statuses[name]) != _visible_state(status)):
                on_change(status)
            statuses[name] = status
        return [status for status in statuses.values() if status.outcome != "ready"]

    asking, booted_at = everyone, 0.0
    for waited in compute.report_polls(timeout, interval):
        unready = unready_after_asking(asking)
        # Those found ready earlier are left alone until the end, and then asked once more.
        if not unready and asking != everyone:
            unready = unready_after_asking(everyone)
        if not unready:
            return statuses
        asking = [status.name for status in unready]
        failed = [status for status in unready if status.outcome == "failed"]
        if any(status.at_gate.outcome == "pending" for status in unready):
            booted_at = waited
        may_recover = waited - booted_at < READINESS_GRACE_SECONDS and all(status.awaits_cluster for status in failed)
        if failed and fail_fast and not may_recover:
            break
    if failed:
        raise MachineError(*findings_of(failed))
    raise DeadlineError(*_few_of_each(_timed_out(status, timeout) for status in unready))


def findings_of(statuses: Iterable[MachineStatus]) -> list[Finding]:
    return _few_of_each(finding for status in statuses for finding in status.findings())


def _few_of_each(findings: Iterable[Finding]) -> list[Finding]:
    """The first few findings of each code, and a count of the rest."""
    by_code: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        by_code.setdefault((finding.severity, finding.code), []).append(finding)
    kept = []
    for same in by_code.values():
        kept += same[:_FINDINGS_PER_CODE]
        if rest := len(same[_FINDINGS_PER_CODE:]):
            kept.append(Finding(same[0].severity, same[0].code, f"and {rest} more of this kind"))
    return kept


def _timed_out(status: MachineStatus, timeout: float) -> Finding:
    message = f"{status.name} is not ready after {timeout:g} s: {status.doing}"
    return WAIT_TIMED_OUT.error(message, hint=WAIT_TIMED_OUT.cure)


def _visible_state(status: MachineStatus) -> tuple[object, ...]:
    """What a change is judged by: everything but times."""
    report = status.report
    details = (report.boot_id, report.release_id, report.steps, report.warnings, report.pods) if report else ()
    extras = (report.addons, report.jobs) if report else ()
    return *extras, status.outcome, status.state, status.step, status.code, status.message, *details
