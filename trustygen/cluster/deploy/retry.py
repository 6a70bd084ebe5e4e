"""Has a machine try again an update that it has refused or rolled back."""

from __future__ import annotations

import uuid

from trustygen.cluster.deploy.master import LiveMachine
from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.machine_metadata import RETRY_KEY, kube_env_of
from trustygen.cluster.status.reader import read_report
from trustygen.compiler.layout import SECRETS_KEY
from trustygen.progress import Progress

NOTICE_SECONDS = 90.0


def retry_failed_update(compute: Compute, name: str, release: str, secrets_value: str, progress: Progress) -> bool:
    """Whether the machine had failed at this very release and these secrets. Anything else it tries by itself.

    Returns once that failure has left its report, so that the next one is about the new try.
    """
    live = LiveMachine.read(compute, compute.instance(name))
    kube_env, offered = kube_env_of(live.metadata), live.metadata.get(SECRETS_KEY)
    has_same_secrets = offered == secrets_value if offered else live.has_stored(secrets_value)
    failure = live.report.failed_update(release) if live.report else None
    if not (failure and kube_env and kube_env.release_id == release and has_same_secrets):
        return False
    with progress.task(f"asking {name} to try its update again"):
        compute.add_metadata(name, {RETRY_KEY: uuid.uuid4().hex})
        for _ in compute.report_polls(NOTICE_SECONDS):
            if not ((report := read_report(compute, name)) and failure in report.steps):
                return True
        progress.note(f"{name} has not taken up the request; a reboot also makes it try again")
    return True
