"""Proves that the master disk is blank, before it is formatted."""

import mmap
import os

from .system import Failure

_BLOCK = 4 << 20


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
