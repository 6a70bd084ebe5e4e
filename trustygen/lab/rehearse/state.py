"""A rehearsal's state folder. The rehearsal counts as running while a process holds that folder's lock."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path

from trustygen.artifacts.cache import cache_folder, locked
from trustygen.artifacts.system_programs import find_tool
from trustygen.atomic import opened_folder
from trustygen.errors import InputError, OperationError
from trustygen.findings import Code
from trustygen.lab.rehearse import cgroups
from trustygen.lab.rehearse.tools import SANDBOX_FAILED, run_tool

REHEARSAL_RUNNING = Code(
    "rehearsal-running",
    cause="This folder already has a rehearsal, running or kept.",
    cure="End it with `trustygen rehearse down`, or work from another folder.",
)
CGROUP_LIST = "cgroups"  # in a machine's folder; written before they are made


def state_folder(folder: Path) -> Path:
    return cache_folder() / "rehearsals" / hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:12]


def machine_folder(state: Path, name: str) -> Path:
    return state / "machines" / name


def disk_folder(state: Path) -> Path:
    return state / "disks"


def base_disk(state: Path) -> Path:
    """The raw image below every virtual machine's boot disk."""
    return state / "base.img"


def is_alive(state: Path) -> bool:
    try:
        with opened_folder(state) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def require_none(folder: Path) -> None:
    if is_alive(state_folder(folder)):
        hint = "end it with `trustygen rehearse down`"
        raise InputError(REHEARSAL_RUNNING.error(f"{folder} already has a rehearsal", hint=hint))


def claim(folder: Path) -> int:
    """Make the folder's state folder, and return the descriptor that holds its lock."""
    state = state_folder(folder)
    sweep()
    with locked(state.parent):
        require_none(folder)
        state.mkdir(mode=0o700, exist_ok=True)
        descriptor = os.open(state, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        return descriptor


def sweep() -> None:
    """Remove what killed rehearsals have left, whichever folder they belonged to."""
    home = cache_folder() / "rehearsals"
    if not home.is_dir():
        return
    with locked(home):
        dead = [state for state in home.iterdir() if state.is_dir() and not is_alive(state)]
        for state in dead:
            remove(state)


def remove(state: Path) -> None:
    """Remove a rehearsal's cgroups, loop devices and files. Its mounts and links ended with their namespaces."""
    for listing in state.glob(f"machines/*/{CGROUP_LIST}"):
        if not cgroups.remove([Path(line) for line in listing.read_text().splitlines()]):
            raise OperationError(SANDBOX_FAILED.error(f"the cgroups that {listing} lists are still in use"))
    images = [*disk_folder(state).glob("*.img"), *state.glob("machines/*/disk.img")]  # the second: left by 0.1.0
    for disk in images if find_tool("losetup") else ():
        for device in run_tool("losetup", "--noheadings", "--output", "NAME", "--associated", disk).split():
            with suppress(OperationError):  # it was already on its way out
                run_tool("losetup", "--detach", device)
    shutil.rmtree(state, ignore_errors=True)
