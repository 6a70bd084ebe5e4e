"""Asks the master for a backup or a restore through its metadata, and reads the answer in its report."""

from __future__ import annotations

from trustygen.agent.backup import request as protocol
from trustygen.cluster.deploy.backup_request import Request, withdraw_cluster_restore
from trustygen.cluster.deploy.master import find_master
from trustygen.cluster.fleet.lock import Lock
from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.iam import PROPAGATION_SECONDS
from trustygen.cluster.gce.storage import Storage
from trustygen.cluster.status import machine_codes
from trustygen.cluster.status.machine import MACHINE_MISSING, MachineStatus, look_at
from trustygen.cluster.status.report import BackupAnswer
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import DeadlineError, InputError, MachineError
from trustygen.findings import Code, Finding
from trustygen.progress import Progress

BACKUPS_OFF = Code(
    "backups-off",
    cause="The spec, or the release that the master runs, takes no backups.",
    cure="Remove `backup: false` under master, and run `trustygen up` or `trustygen inject`.",
)

# A failure in the report may be the very one that the request is about to mend.
GRACE_SECONDS = 90.0
_SEE_STATUS = "see `trustygen status`"


class RequestStillRunning(DeadlineError):
    """Time ran out while the master was carrying out the request."""


def await_answer(request: Request, compute: Compute, master: str, timeout: float, progress: Progress) -> BackupAnswer:
    """Wait until the master has carried out the request. Raises MachineError if it fails, or cannot begin."""
    said = ""
    for waited in compute.report_polls(timeout):
        status = look_at(compute, master)
        answer = request.answer_in(status)
        if answer and answer.state == protocol.DONE:
            return answer
        if answer and answer.state == protocol.FAILED:
            code = machine_codes.known(answer.code)
            raise MachineError(code.error(f"{master}: {answer.message}", hint=code.cure))
        # A master that was made for the request may have a new account, whose grants take minutes.
        grace = (
            PROPAGATION_SECONDS if request.rebuilds and status.code in machine_codes.AWAITING_GRANT else GRACE_SECONDS
        )
        if waited >= min(grace, timeout) and not answer and (obstacles := _obstacles(status)):
            raise MachineError(*obstacles)
        doing = answer.message if answer else status.doing
        if doing != said and (answer or status.outcome == "pending"):
            progress.note(f"{master}: {(said := doing)}")
    message = f"{master} has not finished the {request.action} after {timeout:g} s ({doing})"
    if answer and request.is_under_way(status):
        raise RequestStillRunning(machine_codes.WAIT_TIMED_OUT.error(f"{message}, and goes on", hint=_SEE_STATUS))
    message += ", and the request is withdrawn"
    raise DeadlineError(machine_codes.WAIT_TIMED_OUT.error(message, hint=_SEE_STATUS))


def _obstacles(status: MachineStatus) -> list[Finding]:
    if status.outcome != "pending" and status.report and not status.report.backup:
        return [_runs_without_backups(status.name)]
    return status.findings() if status.outcome == "failed" else []


def _runs_without_backups(master: str) -> Finding:
    return BACKUPS_OFF.error(f"{master} runs a release that takes no backups", hint="run `trustygen up` first")


def require_backups(cluster: Cluster) -> None:
    if not cluster.backup:
        hint = "remove `backup: false` under master" if cluster.can_back_up else None
        message = f"the spec of {cluster.name} takes no backups"
        raise InputError(BACKUPS_OFF.error(message, cluster.origin("master", "backup"), hint))


def back_up_now(
    cluster: Cluster, compute: Compute, storage: Storage, *, timeout: float, dry_run: bool, progress: Progress
) -> str | None:
    """The new backup's id; None in a dry run."""
    master = find_master(compute, cluster)
    if master is None or not master.is_running:
        hint = "run `trustygen up`; or, if its disk is gone too, `trustygen backup restore latest`"
        raise MachineError(MACHINE_MISSING.error(f"{cluster.name} has no running master", hint=hint))
    name, report = master.name, master.report
    if report and report.state == "ready" and not report.backup:
        raise InputError(_runs_without_backups(name))
    if dry_run:
        withdraw_cluster_restore(compute, cluster, progress, dry_run=True)
        return None
    request = Request(protocol.BACK_UP)
    with Lock(storage, cluster.name, "backup now", compute.project).held():
        withdraw_cluster_restore(compute, cluster, progress)
        request.send(compute, name)
        try:
            return await_answer(request, compute, name, timeout, progress).message
        finally:
            request.withdraw(compute, name)
