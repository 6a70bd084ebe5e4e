"""Installs a kept release to the live paths, and withdraws what an earlier one had there."""

import glob
import os
import shutil

from ..base.machine import SCRIPTS, STATE, Machine
from ..base.releases import Release
from ..base.system import Failure, flush, read_bytes, read_text, remove, remove_tree, write_file
from ..clients.init_system import init_system

_INSTALLED = STATE + "/installed"  # every path that may be ours
_DELIVERED = STATE + "/delivered"  # the paths that cloud-init has just written
_ORIGINALS = STATE + "/originals"  # what the image had at the paths that a release has taken


def install(machine: Machine, release: Release) -> None:
    """Writing `current` is the switch. Whatever a power cut leaves undone after it, the next boot finishes."""
    _keep_originals(machine, release)
    wanted = release.paths()
    stale = sorted(_our_paths(machine) - wanted)
    _write_list(machine, wanted.union(stale))
    _switch_to(machine, release)
    written = [file.path for file in release.files() if put(machine, file.path, release.content(file.path), file.mode)]
    for path in stale:
        _withdraw(machine, path)
    if stale:
        os.sync()
    _write_list(machine, wanted)
    for path in stale:
        _remove_file(machine.path(_ORIGINALS + path))
    remove(machine.path(_DELIVERED))
    may_change_jobs = any(not path.startswith(SCRIPTS) for path in written + stale)
    init_system(machine).enable_jobs(machine, may_change_jobs)


def _keep_originals(machine: Machine, release: Release) -> None:
    """Copy whatever the release is about to replace, and is not ours already."""
    os.makedirs(machine.path(_ORIGINALS), 0o700, exist_ok=True)
    for path in sorted(release.paths() - _our_paths(machine)):
        copy = machine.path(_ORIGINALS + path)
        _remove_file(copy)
        if _is_file_or_link(machine.path(path)):
            _copy(machine.path(path), copy)


def prune(machine: Machine) -> None:
    """Keep the current release, the one before it, and what those two downloaded."""
    kept = [Release.named_in(machine, name) for name in ("current", "previous")]
    for folder in glob.glob(machine.path(STATE, "releases/*")):
        if os.path.basename(folder) not in [release.id for release in kept]:
            remove_tree(folder)
    digests = "".join(read_text(release.as_machine().settings_file("artifacts")) for release in kept)
    for folder in glob.glob(machine.path(STATE, "artifacts/*")):
        if ":" + folder.rpartition("-")[2] not in digests:
            remove_tree(folder)


def _our_paths(machine: Machine) -> "set[str]":
    lines = (line for path in (_INSTALLED, _DELIVERED) for line in read_text(machine.path(path)).split("\n"))
    return {line[line.index("/") :] for line in lines if "/" in line}


def _write_list(machine: Machine, paths: "set[str]") -> None:
    write_file(machine.path(_INSTALLED), "".join(path + "\n" for path in sorted(paths)))


def _switch_to(machine: Machine, release: Release) -> None:
    before = Release.named_in(machine, "current").id
    if before and before != release.id:
        write_file(machine.path(STATE, "previous"), before + "\n")
    if before != release.id:
        write_file(machine.path(STATE, "current"), release.id + "\n")


def put(machine: Machine, path: str, content: "bytes | None", mode: int) -> bool:
    """Whether the file had to be written."""
    live = machine.path(path)
    if content is None:
        raise Failure("release-corrupt", "the kept release has lost " + path)
    if read_bytes(live) == content and os.stat(live).st_mode & 0o7777 == mode:
        return False
    try:
        write_file(live, content, mode)
    except OSError as error:
        raise Failure("file-unwritable", "cannot write {}: {}".format(path, error.strerror)) from error
    return True


def _withdraw(machine: Machine, path: str) -> None:
    """Put back what was there before us, or else remove the file."""
    original = machine.path(_ORIGINALS + path)
    if _is_file_or_link(original):
        _copy(original, machine.path(path))
    else:
        _remove_file(machine.path(path))


def _copy(source: str, target: str) -> None:
    """Whole or not at all, with its owner and mode. A link stays a link."""
    folder, status = os.path.dirname(target), os.lstat(source)
    draft = folder + "/.draft.original"
    os.makedirs(folder, exist_ok=True)
    remove(draft)
    shutil.copy2(source, draft, follow_symlinks=False)
    os.lchown(draft, status.st_uid, status.st_gid)
    if not os.path.islink(draft):
        os.chmod(draft, status.st_mode)  # a change of owner drops the setuid bit
        flush(draft)
    os.replace(draft, target)
    flush(folder)


def _is_file_or_link(path: str) -> bool:
    return os.path.isfile(path) or os.path.islink(path)


def _remove_file(path: str) -> None:
    if _is_file_or_link(path):
        remove(path)
