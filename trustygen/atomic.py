"""Writes that leave the old state or the new one, never a part of either."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from trustygen.errors import OperationError
from trustygen.findings import Code

CANNOT_WRITE = Code(
    "cannot-write",
    cause="A file or folder could not be written.",
    cure="Check the path, its permissions and the free space. What was there before is unchanged.",
)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into a plain error."""
    try:
        yield
    except OSError as error:
        raise OperationError(CANNOT_WRITE.error(f"cannot write {path}: {error.strerror or error}")) from error


@contextmanager
def new_file(path: Path, mode: int = 0o644) -> Iterator[BinaryIO]:
    """A stream whose content takes the place of `path` when the block ends well."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
        try:
            with os.fdopen(descriptor, "wb") as stream:
                yield stream
                stream.flush()
                os.fsync(descriptor)
            Path(draft).chmod(mode)
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)


def write_file(path: Path, content: bytes, mode: int = 0o644) -> None:
    with new_file(path, mode) as stream:
        stream.write(content)


def write_files(
    folder: Path, files: Mapping[str, bytes], *, private: bool = False, remove: tuple[str, ...] = ()
) -> None:
    """Write all of `files` into `folder`, or none.

    A name may start with a subfolder, which is then replaced whole. `remove` names entries that go away in
    the same step. Everything else in `folder` stays.
    """
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True, mode=0o700 if private else 0o777)
        scratch = Path(tempfile.mkdtemp(prefix=".trustygen-", dir=folder))
        new, old = scratch / "new", scratch / "old"
        try:
            new.mkdir()
            old.mkdir()
            for name, content in files.items():
                (new / name).parent.mkdir(parents=True, exist_ok=True, mode=0o700 if private else 0o777)
                (new / name).write_bytes(content)
                (new / name).chmod(0o600 if private else 0o644)
            _swap(folder, new, old, sorted({Path(name).parts[0] for name in files} | set(remove)))
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _swap(folder: Path, new: Path, old: Path, names: list[str]) -> None:
    moved: list[tuple[Path, Path]] = []
    try:
        for name in names:
            if (folder / name).is_dir() and (new / name).is_file():
                raise IsADirectoryError(f"{name} is a folder")
            for source, target in ((folder / name, old / name), (new / name, folder / name)):
                if os.path.lexists(source):
                    source.rename(target)
                    moved.append((source, target))
    except BaseException:
        for source, target in reversed(moved):
            target.rename(source)
        raise
