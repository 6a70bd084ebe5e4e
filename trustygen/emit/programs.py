"""What runs on machines: the scripts of machine/, and the agent."""

from __future__ import annotations

import bz2
from functools import cache
from pathlib import Path

from trustygen import layout
from trustygen.data_folders import data_folder
from trustygen.emit.archive import tar
from trustygen.plan.model import File

_AGENT = Path(__file__).parent.parent / "agent"
_OF_MASTERS = ("addons", "disk", "inventory", "join_tokens", "kubectl")


@cache
def machine_file(name: str) -> bytes:
    return _source(data_folder("machine") / name)


def script_file(name: str) -> File:
    content = machine_file(name)
    # The mode goes by the content, because a wheel may lose it.
    return File(f"{layout.SCRIPTS}/{name}", content, 0o755 if content.startswith(b"#!") else 0o644)


@cache
def agent_archive(is_master: bool, *packages: str) -> File:
    """Compressed to leave room in the user-data; with bzip2, whose output, unlike deflate's, never varies."""
    paths = [path for path in _AGENT.glob("*.py") if is_master or path.stem not in _OF_MASTERS]
    paths += (path for package in packages if is_master for path in _AGENT.glob(f"{package}/*.py"))
    members = sorted((path.relative_to(_AGENT.parent).as_posix(), _source(path), 0o644) for path in paths)
    return File(layout.AGENT, bz2.compress(tar(members), 9))


def _source(path: Path) -> bytes:
    """Read as text, because a checkout may have CRLF."""
    return path.read_text(encoding="utf-8").encode()
