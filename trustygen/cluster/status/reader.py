"""Fetches a machine's report through the Compute API."""

from __future__ import annotations

import re
import time

from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.compute_errors import ComputeError
from trustygen.cluster.status.report import Report, parse_report
from trustygen.errors import MachineError

NAMESPACE, KEY = "trustygen", "report"
_CONSOLE_TAIL_BYTES = 128 * 1024
_REPORT_PREFIX = "trustygen| "
_BOOT_MARK = re.compile(r"trustygen ([0-9a-f-]{36}): |Linux version \d|SeaBIOS|BdsDxe: loading")


def read_report(compute: Compute, name: str) -> Report | None:
    """The machine's last report, which may be an earlier boot's. Raises MachineError if it is unreadable.

    A machine that cannot write its guest attribute prints the report on its serial console.
    """
    try:
        text = compute.guest_attributes(name, NAMESPACE).get(KEY)
    except ComputeError as error:
        if error.is_transient:
            raise
        return report_on_console(compute.serial_port(name, -_CONSOLE_TAIL_BYTES)[0])
    report = parse_report(text) if text else None
    if report and time.time() - report.time < report.heartbeat + 15:
        return report
    reports = [found for found in (report, report_on_console(console_tail(compute, name))) if found]
    return max(reports, key=lambda found: found.time, default=None)


def console_tail(compute: Compute, name: str) -> str:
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
