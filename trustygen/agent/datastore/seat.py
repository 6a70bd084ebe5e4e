"""This master's place in an etcd of three, as noted on its disk. A master that has always been alone has no note."""

import binascii
import json
import os
import re
import tempfile
import time

from ..base.machine import MASTER_DISK, RUN, Machine
from ..base.system import Failure, flush, log, read_text, write_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FORMAT = 1
NOTE = MASTER_DISK + "/etcd-seat"
MEMBER = MASTER_DISK + "/etcd/member"
REPLACED = MASTER_DISK + "/replaced"
LEADING = RUN + "/monitor/etcd-leader"
STARTING, SETTLED, DISCARDING, VACANT = "starting", "settled", "discarding", "vacant"
_FLAG = '(?<="--{}=)[^"]*'


class Seat:
    def __init__(self, **note: "Any") -> None:
        # Only while STARTING may etcd run without data. Empty: there is no note.
        self.state = str(note.get("state", ""))
        # When the data was founded or restored. Of two clusters, the later era stands.
        self.era = int(note.get("era", 0))
        self.cluster, self.member = str(note.get("cluster", "")), str(note.get("member", ""))  # etcd's ids
        self.voters = int(note.get("voters", 1))
        self.fenced_by = str(note.get("fenced_by", ""))  # the master for whose restore etcd is stopped
        self.flags = dict(note.get("flags", {}))  # type: dict[str, str]

    @classmethod
    def read(cls, machine: Machine) -> "Seat":
        try:
            note = json.loads(read_text(machine.path(NOTE)) or "{}")
            if note.get("format", FORMAT) > FORMAT:
                raise Failure("master-disk-foreign", "a newer trustygen has written " + NOTE)
            return cls(**note)
        except (AttributeError, TypeError, ValueError):
            return cls(state=SETTLED)  # etcd tells the rest again

    def write(self, machine: Machine) -> None:
        text = json.dumps(dict(vars(self), format=FORMAT), sort_keys=True) + "\n"
        if read_text(machine.path(NOTE)) != text:
            write_file(machine.path(NOTE), text)


def has_data(machine: Machine) -> bool:
    return all(os.path.exists(machine.path(MEMBER, part)) for part in ("wal", "snap/db"))


def leads(machine: Machine) -> bool:
    """Whether this master does what one does for all: it is alone, or its etcd is the leader."""
    return not machine["MASTERS"] or os.path.exists(machine.path(LEADING))


def manifest_for(machine: Machine, manifest: "bytes | None") -> "bytes | None":
    """etcd's manifest with this master's flags for its first start. None while etcd must not run."""
    seat = Seat.read(machine)
    is_stopped = seat.state == DISCARDING or seat.fenced_by
    if manifest is None or is_stopped or not (seat.state == STARTING or has_data(machine)):
        return None
    for flag, value in dict({"initial-cluster-state": "existing"}, **seat.flags).items():
        manifest = re.sub(_FLAG.format(flag).encode(), value.encode(), manifest)
    return manifest


def check_at_start(machine: Machine) -> None:
    seat = Seat.read(machine)
    if seat.voters > 1 and has_data(machine) and not machine["MASTERS"]:
        message = "this release is for one master, and etcd's data is of {}: shrink the cluster while this master runs"
        raise Failure("etcd-has-peers", message.format(seat.voters))
    if seat.state == SETTLED and seat.flags and not machine.is_updating:
        seat.flags = {}  # only now, as that would have restarted a running etcd
        seat.write(machine)


def new_token() -> str:
    """etcd derives its ids from this, so that members of an earlier cluster cannot pass for a new one's."""
    return binascii.hexlify(os.urandom(8)).decode()


def begin_era(machine: Machine, others_era: int) -> None:
    """Call it before this master's data is made the cluster's. The other masters then give theirs up."""
    former = Seat.read(machine)
    if machine["MASTERS"] or former.state:
        Seat(state=SETTLED, era=max(int(machine.clock.time()), former.era + 1, others_era + 1)).write(machine)


def set_data_aside(machine: Machine) -> None:
    """etcd must not be running."""
    if os.path.exists(machine.path(MEMBER)):
        os.makedirs(machine.path(REPLACED), 0o700, exist_ok=True)
        kept = tempfile.mkdtemp(prefix=time.strftime("%Y%m%dT%H%M%SZ-", time.gmtime()), dir=machine.path(REPLACED))
        os.rename(machine.path(MEMBER), kept + "/member")
        flush(kept)
        log("the former data is in " + kept)
