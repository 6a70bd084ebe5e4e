"""Sends reports to a guest attribute and to the serial console."""

import os

from ..base.console import write_to_console
from ..base.machine import RUN, STATE, Machine
from ..base.redactor import Redactor
from ..base.system import log, read_text, write_file
from ..clients import metadata
from ..clients.web import Unreachable
from .report import Report

_ATTRIBUTE = "/instance/guest-attributes/trustygen/report"
# Compute Engine allows ten queries of guest attributes a minute, and `trustygen status` needs its share.
_MOST_A_MINUTE = 5
_MOST_A_MINUTE_FOR_PROGRESS = 2  # so that a change of state need not wait
_PROGRESS_GAP_SECONDS = 10
_RETRY_GAP_SECONDS = 7
_MOST_LINES = 400


class Publisher:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._redact = machine, Redactor(machine)
        # In a file, because the limit holds across restarts of the monitor.
        self._times_path = machine.path(RUN, "monitor/sent")
        self._announced = self._sent_news = ""
        self._sent_body = []  # type: list[str]
        self._shown_body = []  # type: list[str]
        self._shown_at = self._failed_at = float("-inf")

    def publish(self, report: Report) -> bool:
        """Send it if it is news or a heartbeat is due, and the rate limit allows. True if it was sent."""
        machine, now = self._machine, int(self._machine.clock.uptime())
        if report.summary != self._announced:
            self._announced = report.summary
            log(self._redact(report.summary))
            write_to_console(machine, ["trustygen {}: {}".format(machine.boot_id, self._redact(report.summary))])
        body = report.body()
        times = [int(word) for word in read_text(self._times_path).split()]
        recent = [moment for moment in times if now - moment <= 61]
        idle = now - times[-1] if times else float("inf")
        # A reader sees for itself that a machine is not yet on its release, but not that it renews its certificates.
        is_foreseen = report.state == "updating" and os.path.exists(machine.path(STATE, "trial"))
        is_news = report.news != self._sent_news and not is_foreseen
        if is_news or idle >= machine.number("MONITOR_HEARTBEAT"):
            # The last word of a boot may exceed our share: a reader must not take this boot's report for the next's.
            is_due = report.state == "stopping" or len(recent) < _MOST_A_MINUTE
        else:
            is_due = (
                body != self._sent_body and len(recent) < _MOST_A_MINUTE_FOR_PROGRESS and idle >= _PROGRESS_GAP_SECONDS
            )
        if not is_due or now - self._failed_at < _RETRY_GAP_SECONDS:
            return False
        head = ["trustygen-report 1", "time {} {}".format(int(machine.clock.time()), now)]
        lines = [self._redact(line) for line in head + body[:_MOST_LINES]] + ["end"]
        status = _put("".join(line + "\n" for line in lines))
        if status is not None and (status < 500 or status == 503):  # Google also throttles with 503
            write_file(self._times_path, " ".join(map(str, recent + [now])) + "\n")
        if status == 200:
            self._sent_news, self._sent_body = report.news, body
            return True
        # The metadata server is down, or guest attributes are forbidden: the console has to carry it all.
        self._sent_news, self._failed_at = "", now
        if body != self._shown_body or now - self._shown_at >= machine.number("MONITOR_HEARTBEAT"):
            self._shown_body, self._shown_at = body, now
            write_to_console(machine, ["trustygen| " + line for line in lines])
        return False


def _put(text: str) -> "int | None":
    """The HTTP status, if there was an answer."""
    try:
        return metadata.client().request("PUT", _ATTRIBUTE, text.encode(), 3)[0]
    except Unreachable:
        return None
