"""The master disk: it is proven blank before it is formatted, and its file system grows with it."""

import mmap
import os

from ..base.machine import MASTER_DISK, Machine
from ..base.system import Failure, read_text, run
from ..health.notices import Notices

_BLOCK = 4 << 20
_SIZE_SECONDS, _RETRY_SECONDS = 5, 60


def require_blank(device: str) -> None:
    """No signature proves nothing: an encrypted volume has none. Only zeros from end to end do."""
    try:
        is_blank = _holds_only_zeros(device)
    except OSError as error:
        raise Failure("master-disk-failed", "cannot read the master disk: {}".format(error.strerror)) from error
    if not is_blank:
        raise Failure("master-disk-foreign", "the master disk holds data of no known kind, and is left as it is")


def _holds_only_zeros(device: str) -> bool:
    """Read past the page cache, which holds what the boot has just downloaded. That takes an aligned buffer."""
    descriptor, buffer, zeros = os.open(device, os.O_RDONLY | os.O_DIRECT), mmap.mmap(-1, _BLOCK), bytes(_BLOCK)
    try:
        sizes = iter(lambda: os.readv(descriptor, [buffer]), 0)
        return all(buffer[:size] == zeros[:size] for size in sizes) and os.lseek(descriptor, 0, os.SEEK_CUR) > 0
    finally:
        os.close(descriptor)


def follow_size(machine: Machine, notices: Notices) -> None:
    """Compute Engine enlarges a disk while it is attached, and tells only the kernel."""
    filled = ""
    while True:
        try:
            filled = grow(machine, filled)
        except Failure as failure:
            notices.add_event(failure.code, failure.message)
            machine.clock.sleep(_RETRY_SECONDS)
        machine.clock.sleep(_SIZE_SECONDS)


def grow(machine: Machine, filled: str) -> str:
    """Returns the disk's size. Unless that is `filled`, the mounted file system first grows to it."""
    for row in (line.split() for line in read_text("/proc/self/mountinfo").splitlines()):
        if row[4] != machine.path(MASTER_DISK):
            continue
        size, device = read_text("/sys/dev/block/{}/size".format(row[2])), row[row.index("-") + 2]
        grown = run(["resize2fs", device]) if size != filled else None
        if grown and not grown.ok:
            raise Failure("disk-not-grown", "the master disk is larger than its file system: " + grown.errors.strip())
        return size
    return ""
