"""Finds the ordinary programs of a root filesystem or of this computer, and runs one for its output."""

from __future__ import annotations

import shutil
import subprocess
from pathlib import Path
from typing import Any

from trustygen.compiler.layout import PROGRAM_FOLDERS

SYSTEM_PATH = ":".join(PROGRAM_FOLDERS)
_MAX_LINKS = 40


def resolve_in(root: Path, path: str) -> Path | None:
    """Resolve `path` as a process whose / is `root` would, so that an absolute link stays inside it."""
    done: list[str] = []
    left = path.split("/")
    links = 0
    while left and links < _MAX_LINKS:
        step = left.pop(0)
        if step == "..":
            done = done[:-1]
        elif step not in ("", "."):
            here = root.joinpath(*done, step)
            if here.is_symlink():
                target, links = str(here.readlink()), links + 1
                done, left = [] if target.startswith("/") else done, target.split("/") + left
            else:
                done.append(step)
    found = root.joinpath(*done)
    return found if not left and found.exists() else None


def find_program(root: Path, name: str) -> Path | None:
    """The program of a root filesystem, with links resolved."""
    return next(filter(None, (resolve_in(root, f"{folder}/{name}") for folder in PROGRAM_FOLDERS)), None)


def find_tool(name: str) -> str | None:
    """The host's program, also from the sbin folders, which `su` and some CI runners leave out of PATH."""
    return shutil.which(name) or shutil.which(name, path=SYSTEM_PATH)


def run_program(*command: str | Path, **options: Any) -> subprocess.CompletedProcess[str]:
    """Run a program with no input. Its `stdout` is all that it printed, errors too; `options` are subprocess.run's."""
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, encoding="utf-8", errors="replace", check=False, **streams, **options)
