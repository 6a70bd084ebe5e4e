"""The request of `trustygen backup` in a master's metadata, which no other command may set off."""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from trustygen.agent.backup import request as protocol
from trustygen.cluster.gce.compute import Compute, metadata_of
from trustygen.cluster.status.discover import find_master_name
from trustygen.cluster.status.machine import MachineStatus, look_at
from trustygen.cluster.status.report import BackupAnswer
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError, require_format
from trustygen.findings import Code
from trustygen.progress import Progress

RESTORE_UNFINISHED = Code(
    "restore-unfinished",
    cause="A restore was asked of the master, and its command did not see the end.",
    cure="Wait until `trustygen status` shows the master ready, or run `trustygen backup restore` again.",
)

LIFETIME_SECONDS = 3600


@dataclass(frozen=True)
class Request:
    action: str
    backup: str = ""
    rebuilds: bool = False  # whether the master was made for it, so that the rest of `up` has to follow
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    project: str | None = None  # whose folder has the backup. None: the master's; empty: that of trustygen 0.2
    expires: float = field(default_factory=lambda: int(time.time()) + LIFETIME_SECONDS)  # no restore begins later

    @property
    def metadata(self) -> dict[str, str]:
        made_for = {protocol.MADE_FOR_KEY: self.id} if self.rebuilds else {}
        return {protocol.KEY: json.dumps({"format": protocol.FORMAT, **asdict(self)}), **made_for}

    @classmethod
    def read(cls, metadata: Mapping[str, str]) -> Request | None:
        try:
            values = json.loads(metadata[protocol.KEY])
            require_format(protocol.KEY, int(values.pop("format")), protocol.FORMAT)
            return cls(**values | {"expires": float(values.get("expires", 0))})
        except (KeyError, ValueError, TypeError, AttributeError):
            return None

    def send(self, compute: Compute, master: str) -> None:
        compute.add_metadata(master, self.metadata)

    def withdraw(self, compute: Compute, master: str) -> None:
        """Remove the request. A master that was made for it keeps that mark, so that it founds no empty cluster."""

        def edit(live: Mapping[str, object]) -> dict[str, str]:
            metadata = metadata_of(live)
            if (found := Request.read(metadata)) and found.id == self.id:
                metadata |= self.metadata
                del metadata[protocol.KEY]
            return metadata

        if compute.instance_id(master):
            compute.edit_metadata(master, edit)

    def answer_in(self, status: MachineStatus) -> BackupAnswer | None:
        answer = status.report.backup_answer if status.report else None
        return answer if answer and answer.request == self.id else None

    def is_under_way(self, status: MachineStatus) -> bool:
        """Whether the master is carrying out the request, or is booting to do so."""
        if answer := self.answer_in(status):
            return answer.state in (protocol.RUNNING, protocol.SWAPPED) and status.outcome != "failed"
        takes_requests = status.outcome == "ready" and bool(status.report and status.report.backup)
        return time.time() < self.expires and (takes_requests or status.outcome == "pending")


def remove_restore_mark(compute: Compute, master: str) -> None:
    """Remove the metadata key that has a new master wait for its restore."""
    compute.edit_metadata(
        master, lambda live: {key: value for key, value in metadata_of(live).items() if key != protocol.MADE_FOR_KEY}
    )


def withdraw_stale_restore(compute: Compute, master: str, progress: Progress, *, dry_run: bool = False) -> None:
    """Withdraw a restore that has ended or is stuck, which mending the master would set off.

    Raises InputError while one is under way.
    """
    metadata = metadata_of(compute.find_instance(master, fields="metadata") or {})
    request = Request.read(metadata)
    if request and request.action == protocol.RESTORE:
        status = look_at(compute, master)
        if request.is_under_way(status):
            message = f"the restore of {request.backup} has not finished"
            raise InputError(RESTORE_UNFINISHED.error(message, hint=RESTORE_UNFINISHED.cure))
        if dry_run:
            return
        request.withdraw(compute, master)
        if not ((answer := request.answer_in(status)) and answer.state == protocol.DONE):
            progress.note(f"withdrew the request to restore {request.backup}, which {master} has not carried out")
    elif protocol.MADE_FOR_KEY in metadata and not dry_run and look_at(compute, master).outcome == "ready":
        remove_restore_mark(compute, master)


def withdraw_cluster_restore(compute: Compute, cluster: Cluster, progress: Progress, *, dry_run: bool = False) -> None:
    """Withdraw a stale restore from the first master, which is the one that restores."""
    for master in filter(None, (find_master_name(compute, cluster, group) for group in cluster.masters[:1])):
        withdraw_stale_restore(compute, master, progress, dry_run=dry_run)
