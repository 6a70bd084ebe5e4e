"""The scheduled snapshots that every master keeps on its own disk."""

import glob
import os
import re
import shutil
import time

from ..base.machine import MASTER_DISK, RUN, Machine
from ..base.system import Failure, changed_at, log, read_text, remove, write_file
from ..clients.kube import Api
from . import etcd

FOLDER = MASTER_DISK + "/scheduled-snapshots"
_TAKEN_AT = RUN + "/monitor/snapshot-taken"  # an uptime
_SECONDS, _KEPT = 3600, 3
_ETCD_RESERVE = 2**28  # etcd stops when its disk is full


def require_room(machine: Machine, size: int) -> None:
    free, needed = shutil.disk_usage(machine.path(MASTER_DISK)).free, size + _ETCD_RESERVE
    if free < needed:
        message = "the master disk has {} MiB free, and a copy of etcd needs {}: raise master.disk_gb"
        raise Failure("backup-failed", message.format(free >> 20, needed >> 20))


def _number_of(path: str) -> int:
    """Names begin with a serial number, as the clock may jump. Those from trustygen 0.2 have none."""
    match = re.match(r"(\d+)-", os.path.basename(path))
    return int(match.group(1)) if match else 0


def _oldest_first(machine: Machine) -> "list[str]":
    return sorted(glob.glob(machine.path(FOLDER, "*.db")), key=lambda path: (_number_of(path), path))


def take(machine: Machine) -> str:
    """Returns its path."""
    folder = machine.path(FOLDER)
    os.makedirs(folder, 0o700, exist_ok=True)
    require_room(machine, os.path.getsize(machine.path(etcd.DATABASE)))
    earlier, stamp = _oldest_first(machine), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(machine.clock.time()))
    path = "{}/{:06}-{}.db".format(folder, max(map(_number_of, earlier), default=0) + 1, stamp)
    etcd.save_snapshot(machine, path)
    for old in earlier[: 1 - _KEPT]:
        remove(old)
    write_file(machine.path(_TAKEN_AT), str(machine.clock.uptime()))
    return path


def take_if_due(machine: Machine) -> None:
    """Only while etcd holds the cluster that it should: snapshots of an empty one must not displace good ones."""
    taken_at = read_text(machine.path(_TAKEN_AT))
    if taken_at:
        age = machine.clock.uptime() - float(taken_at)
    else:  # in an earlier boot, if ever
        age = abs(machine.clock.time() - max(map(changed_at, _oldest_first(machine)[-1:]), default=0))
    if age >= _SECONDS:
        etcd.check_identity(machine, Api.as_admin(machine))
        log("saved " + take(machine))
