"""The monitor's thread for backups: it follows the schedule, and answers `trustygen backup`."""

import contextlib
import os
import traceback

from ..base import records
from ..base.machine import BACKUP_LINES, RESTORING, Machine
from ..base.system import Failure, log, read_text, remove, write_file
from ..clients.init_system import InitSystem
from ..clients.kube import Api
from ..clients.runtime import Runtime
from ..clients.web import Unreachable
from ..datastore import etcd, seat, snapshots
from . import archive, history, request, saving
from .archive import BackupId
from .bucket import Bucket, Forbidden
from .restore import Restore

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_POLL_SECONDS = 2
_RETRY_SECONDS = 300
_FOLLOWING_SECONDS = 30  # between a master's looks for the backup that the leader owes
_JUMP_SECONDS = 5


class Worker:
    def __init__(self, machine: Machine, init: InitSystem, runtime: Runtime) -> None:
        self._machine, self._init, self._runtime = machine, init, runtime
        # The uptime at which the newest backup was taken, or else this worker started. The clock may jump.
        self._since = machine.clock.uptime()
        self._shown_since = 0
        self._newest = None  # type: BackupId | None
        self._has_listed = False
        self._is_owed = False  # whether a backup is due whatever the schedule says
        self._retry_at = 0.0
        self._pause = 0  # since the last failure
        self._problem = ""

    def run(self) -> None:
        while True:
            try:
                self.work()
            except Unreachable:
                pass  # the metadata server or the API is away, which the report says
            except Exception:
                log("backups: " + traceback.format_exc())
                self._machine.clock.sleep(10 * _POLL_SECONDS)
            self._machine.clock.sleep(_POLL_SECONDS)

    def work(self) -> None:
        machine = self._machine
        self._publish()
        if records.is_installing(machine) or not records.starts(machine, "kubelet") or machine.is_updating:
            return
        try:
            asked = request.pending(machine)
        except Unreachable:
            asked = None  # the schedule goes on
        else:
            request.note_restore(machine, asked)
        self._is_owed = self._is_owed or saving.lacks_backup_since_rotation(machine)
        with etcd.locked(machine):
            if asked:
                self._answer(asked)
            elif self._is_due():
                self._follow_schedule()
        self._publish()

    def _is_due(self) -> bool:
        machine = self._machine
        is_late = self._is_owed or not self._newest
        is_late = is_late or machine.clock.uptime() - self._since >= machine.number("BACKUP_EVERY")
        return is_late and machine.clock.uptime() >= self._retry_at

    def _follow_schedule(self) -> None:
        machine = self._machine
        try:
            etcd.check_identity(machine, Api.as_admin(machine))
        except Failure:
            return  # the report has etcd-data-lost
        try:
            if not self._has_listed or machine["MASTERS"]:  # another master may have sent one
                with contextlib.suppress(Failure, Unreachable):  # the snapshot on the disk is taken all the same
                    self._learn_newest()
            if not (seat.leads(machine) or self._is_owed):
                self._problem, self._retry_at = "", machine.clock.uptime() + _FOLLOWING_SECONDS
                snapshots.take_if_due(machine)
            elif self._is_due():
                self._back_up()
        except Exception as error:
            self._problem = _as_failure(error, "backup-failed").message
            # A refusal may last for good, and each try pushes an older snapshot off the disk.
            longer = 2 * self._pause if isinstance(error, Forbidden) else 0
            self._pause = min(max(_RETRY_SECONDS, longer), machine.number("BACKUP_EVERY"))
            self._retry_at = machine.clock.uptime() + self._pause

    def _learn_newest(self) -> None:
        machine = self._machine
        saving.send_upgrade_snapshot(machine)  # of an upgrade at boot
        listing, lineage = Bucket(machine).listing(), saving.lineage_of(machine)
        for newest in [entry for entry in history.regular(listing.entries) if entry.id.lineage == lineage][-1:]:
            if not (self._newest and self._newest.text == newest.id.text):
                self._newest, self._since = newest.id, machine.clock.uptime() - max(0, listing.now - newest.time)
        self._has_listed = True

    def _back_up(self) -> BackupId:
        began, follows_restore = self._machine.clock.uptime(), self._is_owed
        newest = saving.back_up(self._machine)
        self._newest, self._since, self._is_owed, self._problem = newest, began, False, ""
        self._pause = 0
        try:
            if not follows_restore:
                saving.remove_old(self._machine, newest)
        except (Failure, Unreachable) as error:
            self._problem = "old backups remain: {}".format(error)
        return newest

    def _answer(self, asked: "dict[str, Any]") -> None:
        machine, is_restore = self._machine, asked["action"] == request.RESTORE
        try:
            if is_restore:
                outcome = self._restore(asked)
            else:
                self._tell(asked, request.RUNNING, "taking a backup")
                self._check_data()
                outcome = ("-", self._back_up().text)
            request.answer(machine, asked, request.DONE, *outcome)
        except Exception as error:
            failure = _as_failure(error, "restore-failed" if is_restore else "backup-failed")
            request.answer(machine, asked, request.FAILED, failure.code, failure.message)
        finally:
            request.note_restore(machine, None)
            remove(machine.path(RESTORING))

    def _check_data(self) -> None:
        """A backup that was asked for needs only etcd: the API may be the very thing that is broken."""
        etcd.check_data_exists(self._machine)
        try:
            etcd.check_identity(self._machine, Api.as_admin(self._machine))
        except Unreachable:
            if not etcd.known_cluster_id(self._machine):
                raise

    def _restore(self, asked: "dict[str, Any]") -> "tuple[str, str]":
        """A warning's code and message, if there is one."""
        machine, restore, warning = self._machine, Restore(self._machine, self._init, self._runtime), ("-", "")
        write_file(machine.path(RESTORING), "")
        try:
            if request.state_of(machine, asked) != request.SWAPPED:
                self._init.start("kubelet")  # an interrupted swap has left it stopped
                self._check_still_wanted(asked)
                self._tell(asked, request.RUNNING, "fetching and unpacking the backup")
                backup = BackupId(asked["backup"])
                restore.prepare(backup, asked.get("project"))
                self._tell(asked, request.RUNNING, "replacing etcd's data")
                self._keep_what_is_replaced(backup)
                restore.fence()
                if request.pending(machine) != asked:
                    raise Failure("restore-failed", "the request has been withdrawn; etcd's data is as it was")
                restore.swap()
                if not restore.has_raised_revision:
                    warning = ("restore-stale-clients", "the backup's revision could not be raised")
            self._tell(asked, request.SWAPPED, "starting the control plane")
            self._newest, self._since, self._is_owed, self._retry_at = None, machine.clock.uptime(), True, 0
            restore.finish()
        finally:
            restore.clean_up()
            self._init.start("kubelet")
        return warning

    def _check_still_wanted(self, asked: "dict[str, Any]") -> None:
        """A request that has waited long, or is of trustygen 0.2, is from a command that has given up."""
        if "expires" not in asked or Bucket(self._machine).listing().now > asked["expires"]:
            message = "the request is over an hour old, or is an older trustygen's; nothing was replaced"
            raise Failure("restore-failed", message)

    def _keep_what_is_replaced(self, restored: BackupId) -> None:
        """Only if that is possible. The disk keeps the data either way."""
        try:
            Bucket(self._machine).record_restore(restored)
            if os.path.exists(self._machine.path(etcd.DATABASE)):
                saving.back_up(self._machine, archive.REPLACED)
        except (Failure, OSError, Unreachable) as error:
            log("no backup of the data that is replaced: {}".format(error))

    def _tell(self, asked: "dict[str, Any]", state: str, doing: str) -> None:
        log(doing)
        request.answer(self._machine, asked, state, "-", doing)
        self._publish()

    def _publish(self) -> None:
        machine, newest, answer = self._machine, self._newest, request.last_answer(self._machine)
        # By the clock as it is now, as readers subtract this from the report's time.
        since = max(0, int(machine.clock.time() - (machine.clock.uptime() - self._since)))
        if abs(since - self._shown_since) > _JUMP_SECONDS:  # rounding alone must not change the report
            self._shown_since = since
        lines = ["backup {} {} {}".format(newest.text if newest else "-", self._shown_since, machine["BACKUP_EVERY"])]
        lines += ["backup-request " + " ".join(answer)] if answer[0] else []
        lines += ["warning backup-failed " + " ".join(self._problem.split())] if self._problem else []
        if read_text(machine.path(BACKUP_LINES)).splitlines() != lines:
            write_file(machine.path(BACKUP_LINES), "\n".join(lines))


def _as_failure(error: Exception, code: str) -> Failure:
    is_foreseen = isinstance(error, (Failure, OSError, Unreachable))
    log("{}: {}".format(code, error if is_foreseen else traceback.format_exc()))
    return error if isinstance(error, Failure) else Failure(code, str(error) or repr(error))
