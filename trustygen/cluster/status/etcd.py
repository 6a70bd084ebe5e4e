"""What the masters report of their etcd, as a table and as findings."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from trustygen.cluster.status import machine_codes as codes
from trustygen.cluster.status.machine import MachineStatus
from trustygen.cluster.status.report import EtcdReport
from trustygen.findings import Finding

_WARNING_FRACTION = 0.8  # of the quota


def member_rows(statuses: Iterable[MachineStatus]) -> list[tuple[str, ...]]:
    """A row for each member that any master lists, by its own account where it gives one. Empty for one master."""
    own = _reports(statuses)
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
    elif largest.used_mib >= _WARNING_FRACTION * largest.quota_mib:
        yield codes.ETCD_QUOTA_FILLING.warning(f"etcd nears its quota: {size}", hint=codes.ETCD_QUOTA_FILLING.cure)


def _reports(statuses: Iterable[MachineStatus]) -> dict[str, EtcdReport]:
    current = (status.report.etcd for status in statuses if status.report and status.state != "silent")
    return {report.name: report for report in current if report}
