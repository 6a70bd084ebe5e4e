"""The user's cache folder. Each entry is made once, and no process takes a half-made one for whole."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from trustygen.atomic import opened_folder, writing

_COMPLETE = ".complete"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trustygen"


def cache_key(recipe: object) -> str:
    """A hash that names the cache entry which is made from `recipe`."""
    return hashlib.sha256(repr(recipe).encode()).hexdigest()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait for other processes to finish with `folder`, and keep them out until the block ends."""
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    with opened_folder(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def make_once(path: Path, make: Callable[[Path], Path]) -> Path:
    """Unless `path` exists, call `make` with a scratch folder, and move the file or folder that it returns there."""
    if path.exists():
        return path
    with locked(path.parent):
        if not path.exists():  # another process may have made it meanwhile
            scratch = path.with_name(".draft")
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            try:
                make(scratch).rename(path)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    return path


def installed(name: str) -> Path | None:
    """The cached folder of programs with that name, if it is complete."""
    prefix = cache_folder() / "binaries" / name
    return prefix if (prefix / _COMPLETE).exists() else None


def install_once(name: str, install: Callable[[Path], None]) -> Path:
    """The cached folder of programs with that name. If it is missing, `install` creates it at the given path.

    A conda environment cannot be moved into place, so a marker file tells a complete folder from an interrupted one.
    """
    prefix = cache_folder() / "binaries" / name
    if installed(name):
        return prefix
    with writing(prefix):
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not installed(name):
                shutil.rmtree(prefix, ignore_errors=True)
                try:
                    install(prefix)
                except BaseException:
                    shutil.rmtree(prefix, ignore_errors=True)
                    raise
                (prefix / _COMPLETE).touch()
    return prefix
