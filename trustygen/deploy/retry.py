"""Has a machine try again an update that it has refused or rolled back."""

from __future__ import annotations

import time
import uuid

from trustygen.gce.compute import Compute, metadata_of
from trustygen.gce.machine_metadata import RETRY_KEY
from trustygen.progress import Progress
from trustygen.status.reader import read_report
from trustygen.status.report import Step

POLL_SECONDS = 3.0
NOTICE_SECONDS = 90.0


def retry_update(compute: Compute, name: str, failure: Step, progress: Progress) -> None:
    """Returns once `failure` has left the machine's report, so that the next one is about the new try."""
    with progress.task(f"asking {name} to try its update again"):
        compute.edit_metadata(name, lambda live: metadata_of(live) | {RETRY_KEY: uuid.uuid4().hex})
        deadline = time.monotonic() + NOTICE_SECONDS
        while (report := read_report(compute, name)) and failure in report.steps:
            if time.monotonic() >= deadline:
                progress.note(f"{name} has not taken up the request; a reboot also makes it try again")
                return
            time.sleep(max(POLL_SECONDS, compute.guest_read_seconds))
