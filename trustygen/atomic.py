"""Atomic writes of files and folders, and recovery from a writer that was killed."""

from __future__ import annotations

import ctypes
import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, SupportsBytes

from trustygen.errors import OperationError
from trustygen.findings import Code

CANNOT_WRITE = Code(
    "cannot-write",
    cause="A file or folder could not be written.",
    cure="Check the path, its permissions and the free space. What was there before is unchanged.",
)

_DRAFT_PREFIX = ".trustygen-"
_DRAFT_NAME = re.compile(r"\.trustygen-[a-z0-9_]{8}")
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into a plain error."""
    try:
        yield
    except OSError as error:
        raise OperationError(CANNOT_WRITE.error(f"cannot write {path}: {error.strerror or error}")) from error


@contextmanager
def new_file(path: Path, mode: int = 0o644) -> Iterator[BinaryIO]:
    """A stream whose content replaces `path` if the block raises nothing."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with _draft_in(path.parent) as draft:
            with (draft / "file").open("wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            (draft / "file").chmod(mode)
            (draft / "file").replace(path)


def write_file(path: Path, content: bytes, mode: int = 0o644) -> None:
    with new_file(path, mode) as stream:
        stream.write(content)


def write_files(
    folder: Path, files: Mapping[str, bytes | SupportsBytes], *, private: bool = False, remove: tuple[str, ...] = ()
) -> None:
    """Write all of `files` into `folder`, or none.

    A name may start with a subfolder, which is then replaced whole. `remove` names entries that go away in
    the same step. Everything else in `folder` stays. A killed process may leave entries missing, but never old ones
    beside new ones; `recover`, which every write calls, then undoes or completes its work.
    """
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True, mode=0o700 if private else 0o777)
        with _draft_in(folder) as draft:
            _fill(draft / "new", files, private)
            _swap(folder, draft, sorted({Path(name).parts[0] for name in files} | set(remove)))


def exchange_folder(folder: Path, files: Mapping[str, bytes | SupportsBytes]) -> bool:
    """Make `files` the whole content of an existing folder in one system call, which not even a kill can split.

    False, with nothing changed, where that cannot be done: off Linux, at a mount point, or in a read-only parent.
    """
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    folder = folder.resolve()
    try:
        status = folder.stat()
        if rename is None or Path.cwd().is_relative_to(folder) or not os.access(folder, os.W_OK):
            return False
        with _draft_in(folder.parent) as draft:
            whole = draft / "whole"
            whole.mkdir()
            os.chown(whole, status.st_uid, status.st_gid)
            shutil.copystat(folder, whole)
            _fill(whole, files, private=False)
            return bool(rename(_AT_FDCWD, bytes(whole), _AT_FDCWD, bytes(folder), _RENAME_EXCHANGE) == 0)
    except OSError:
        return False


def recover(folder: Path) -> None:
    """Undo or complete the writes of killed processes in `folder`, and delete their drafts."""
    for draft in folder.glob(f"{_DRAFT_PREFIX}*"):
        if _DRAFT_NAME.fullmatch(draft.name) and not draft.is_symlink():
            with suppress(OSError), opened_folder(draft) as descriptor:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)  # fails while its writer lives
                if os.fstat(descriptor).st_uid == os.geteuid():
                    _settle(draft)


@contextmanager
def opened_folder(folder: Path) -> Iterator[int]:
    """A descriptor of a folder. A lock that is taken on it ends with the block."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _draft_in(folder: Path) -> Iterator[Path]:
    """A private scratch folder, locked while it is in use."""
    recover(folder)
    while True:
        draft = Path(tempfile.mkdtemp(prefix=_DRAFT_PREFIX, dir=folder))
        with ExitStack() as stack:
            # On a file system without locks, `recover` cannot take one either.
            with suppress(OSError):
                fcntl.flock(stack.enter_context(opened_folder(draft)), fcntl.LOCK_EX)
            if draft.exists():  # else another process took it for abandoned before it was locked
                stack.callback(_settle, draft)
                yield draft
                return


def _settle(draft: Path) -> None:
    """Roll a draft back if it is uncommitted, else finish installing it. Then delete the draft."""
    rest = draft / ("new" if (draft / "replaced").exists() else "old")
    for entry in sorted(rest.iterdir()) if rest.is_dir() else ():
        if not os.path.lexists(draft.parent / entry.name):
            entry.rename(draft.parent / entry.name)
    shutil.rmtree(draft, ignore_errors=True)


def _fill(folder: Path, files: Mapping[str, bytes | SupportsBytes], private: bool) -> None:
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True, mode=0o700 if private else 0o777)
        (folder / name).write_bytes(bytes(content))
        (folder / name).chmod(0o600 if private else 0o644)


def _swap(folder: Path, draft: Path, names: list[str]) -> None:
    """Move all old entries out, commit by renaming their folder, and move all new entries in."""
    new, old = draft / "new", draft / "old"
    old.mkdir()
    for name in names:
        if (folder / name).is_dir() and (new / name).is_file():
            raise IsADirectoryError(f"{name} is a folder")
    moves = [(folder / name, old / name) for name in names]
    moves += [(old, draft / "replaced"), *((new / name, folder / name) for name in names)]
    moved: list[tuple[Path, Path]] = []
    try:
        for source, target in moves:
            if os.path.lexists(source):
                source.rename(target)
                moved.append((source, target))
    except BaseException:
        for source, target in reversed(moved):
            target.rename(source)
        raise
