"""A first boot flushes its programs and images only once, when kubelet no longer waits for the disk."""

import glob
import os

from ..base.machine import RUN, STATE, Machine
from ..base.records import Record, starts
from ..base.system import flush, lock, remove, remove_tree, write_file

LOADED = STATE + "/images"  # a file for each image, which names the archive that it came from
LOADING = STATE + "/images-loading"  # a file for each load that has begun, and whose layers may not be on the disk
POSTPONED_LOCK = RUN + "/locks/postponed-image"
_UNFLUSHED = STATE + "/unflushed"  # until the flush, this file stands for all that the boot has installed
_BEGUN = RUN + "/first-boot"
_SECONDS_AFTER_JOINING = 3  # for the first pods to start
_SECONDS_WITHOUT_JOINING = 30


def is_unflushed(machine: Machine) -> bool:
    return os.path.exists(machine.path(_UNFLUSHED))


def begin(machine: Machine) -> None:
    """What an earlier boot has not flushed may have empty files. It is fetched and loaded again."""
    artifacts = machine.path(STATE, "artifacts")
    if os.path.exists(machine.path(_BEGUN)) or (os.path.isdir(artifacts) and not is_unflushed(machine)):
        return
    remove_tree(artifacts)
    remove_tree(machine.path(LOADED))
    write_file(machine.path(_UNFLUSHED), "")
    write_file(machine.path(_BEGUN), "")


def finish(machine: Machine) -> None:
    if not is_unflushed(machine):
        return
    with lock(machine.path(RUN, "locks/kube-images")), lock(machine.path(POSTPONED_LOCK)):
        os.sync()
        for mark in glob.glob(machine.path(LOADED, "*")):
            remove(machine.path(LOADING, os.path.basename(mark)))
        remove(machine.path(_UNFLUSHED))
        flush(machine.path(STATE))


def finish_when_due(machine: Machine) -> None:
    while is_unflushed(machine):
        join, kubelet, now = Record(machine, "kube-join"), starts(machine, "kubelet"), machine.clock.uptime()
        has_joined = join.state == "done" and now >= int(join.time) + _SECONDS_AFTER_JOINING
        if has_joined or (kubelet and now >= kubelet[0] + _SECONDS_WITHOUT_JOINING):
            finish(machine)
        machine.clock.sleep(1)
