"""What `trustygen backup` asks of the master through its metadata, and the record of the answer."""

import json
import os

from ..base.machine import MASTER_DISK, RUN, Machine
from ..base.system import read_text, remove, write_file
from ..clients import metadata
from ..datastore import etcd

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

KEY = "trustygen-backup"
# On a master that was made for a restore, until that is done. It outlasts the request, and sets nothing off.
MADE_FOR_KEY = "trustygen-made-for-restore"
FORMAT = 1
BACK_UP, RESTORE = "backup", "restore"
RUNNING, SWAPPED, DONE, FAILED = "running", "swapped", "done", "failed"
# On the disk with the data, so that no reboot or new instance repeats a restore.
_ANSWER = MASTER_DISK + "/backup-request"
_UNSAVED_ANSWER = RUN + "/backup-request"


def pending(machine: Machine) -> "dict[str, Any] | None":
    """The request that has not had its final answer. Raises Unreachable."""
    body = metadata.get(machine, "instance/attributes/" + KEY)
    if body is None and not (last_answer(machine)[0] or os.path.exists(machine.path(etcd.DATABASE))):
        # One that has expired: it fails, and so keeps this blank master from founding an empty cluster.
        is_made_for_restore = metadata.get(machine, "instance/attributes/" + MADE_FOR_KEY)
        return {"id": "withdrawn", "action": RESTORE} if is_made_for_restore else None
    try:
        request = dict(json.loads(body or "{}"))
        is_known = request["format"] == FORMAT and request["action"] in (BACK_UP, RESTORE) and request["id"].isalnum()
    except (AttributeError, KeyError, TypeError, ValueError):
        return None
    return request if is_known and state_of(machine, request) not in (DONE, FAILED) else None


def last_answer(machine: Machine) -> "list[str]":
    """The request's id, its state, a code and a message."""
    return (read_text(machine.path(_UNSAVED_ANSWER)) or read_text(machine.path(_ANSWER))).strip().split(" ", 3)


def state_of(machine: Machine, request: "dict[str, Any]") -> str:
    found = last_answer(machine)
    return found[1] if found[0] == request["id"] else ""


def answer(machine: Machine, request: "dict[str, Any]", state: str, code: str = "-", message: str = "") -> None:
    line = " ".join([request["id"], state, code] + message.split()) + "\n"
    if state == FAILED:  # a full disk may be the cause, and room on it must not set the request off again
        write_file(machine.path(_UNSAVED_ANSWER), line)
    write_file(machine.path(_ANSWER), line)
    remove(machine.path(_UNSAVED_ANSWER))


def note_restore(machine: Machine, request: "dict[str, Any] | None") -> None:
    """While a restore is asked for, a master without data boots on, and starts no empty etcd."""
    if request and request["action"] == RESTORE:
        write_file(machine.path(etcd.RESTORE_ASKED), "")
        etcd.expect_data(machine)
    else:
        remove(machine.path(etcd.RESTORE_ASKED))


def expect_restore(machine: Machine) -> None:
    """At boot: a blank master that has been asked to restore must not found an empty cluster first."""
    if machine["BACKUP_EVERY"] and not os.path.exists(machine.path(etcd.DATABASE)):
        note_restore(machine, pending(machine))
