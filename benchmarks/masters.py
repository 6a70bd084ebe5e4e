"""Times the scenarios of three masters, restores and rotations. As root: python -m benchmarks.masters [PYTEST OPTIONS]

The boot tests play the scenarios. This only holds a clock beside them, and a missed goal is not an error.
"""

import itertools
import os
import sys
import time
from collections import defaultdict

import pytest

from tests.boot.fleet import BootedFleet
from tests.boot.writer import Writer

SCENARIOS = [f"tests/boot/test_{name}.py" for name in ("masters", "growing", "backups", "identity", "keys_over_time")]
LONGEST_PAUSE = 15


class Timing:
    """A pytest plugin that notes when each write is acknowledged, and how long each restore takes."""

    def __init__(self):
        self.rows = []

    @pytest.fixture(autouse=True)
    def timed(self, request, monkeypatch):
        acknowledge, attempt, writes = Writer.acknowledge, BootedFleet.attempt, defaultdict(list)

        def note(what, seconds, remark=""):
            self.rows.append(f"| {request.node.name} | {what} | {seconds:.1f} s{remark} | {os.getloadavg()[0]:.0f} |")

        def timed_acknowledge(writer, number):
            writes[writer.label].append(time.monotonic())
            acknowledge(writer, number)

        def timed_attempt(fleet, *arguments):
            began = time.monotonic()
            report = attempt(fleet, *arguments)
            if arguments[:2] == ("backup", "restore"):
                note("restore", time.monotonic() - began)
            return report

        monkeypatch.setattr(Writer, "acknowledge", timed_acknowledge)
        monkeypatch.setattr(BootedFleet, "attempt", timed_attempt)
        yield
        writes.pop("fenced", None)  # a restore stops all writes on purpose
        for label, times in writes.items():
            gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
            pause = max(gaps, default=0)
            note(f"the whole of: {label}", sum(gaps), f", with {sum(gap > 2 for gap in gaps)} pauses over 2 s")
            note(f"longest pause: {label}", pause, ", **a miss**" if pause >= LONGEST_PAUSE else "")


def main():
    timing = Timing()
    status = pytest.main(["-q", "-m", "boot", *SCENARIOS, *sys.argv[1:]], plugins=[timing])
    print("\n| Scenario | What | Time | Load |\n|---|---|---|---|", *timing.rows, sep="\n")
    sys.exit(status)


if __name__ == "__main__":
    main()
