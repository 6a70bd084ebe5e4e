"""What runs on machines: the scripts of machine/, and the agent."""

from __future__ import annotations

import bz2
import threading
from functools import cache
from pathlib import Path

from trustygen.compiler import layout
from trustygen.compiler.emit.archive import tar
from trustygen.compiler.plan.model import File
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.data_folders import data_folder

_AGENT = Path(__file__).parents[2] / "agent"
_OF_MASTERS = ("addons", "disk", "inventory", "join_tokens", "kubectl")


@cache
def machine_file(name: str) -> bytes:
    return _source(data_folder("machine") / name)


def script_file(name: str) -> File:
    content = machine_file(name)
    # The mode goes by the content, because a wheel may lose it.
    return File(f"{layout.SCRIPTS}/{name}", content, 0o755 if content.startswith(b"#!") else 0o644)


class AgentArchive:
    """Compressed to leave room in the user-data; with bzip2, whose output, unlike deflate's, never varies."""

    def __init__(self, is_master: bool, *packages: str) -> None:
        paths = [path for path in _AGENT.glob("*.py") if is_master or path.stem not in _OF_MASTERS]
        paths += (path for package in packages if is_master for path in _AGENT.glob(f"{package}/*.py"))
        members = sorted((path.relative_to(_AGENT.parent).as_posix(), _source(path), 0o644) for path in paths)
        # bz2 lets other threads run, so a build renders its manifests meanwhile.
        self._compression = threading.Thread(target=self._compress, args=(tar(members),))
        self._compression.start()

    @property
    def file(self) -> File:
        self._compression.join()
        return self._file

    def _compress(self, archive: bytes) -> None:
        self._file = File(layout.AGENT, bz2.compress(archive, 9))


_shared_archive = cache(AgentArchive)


def agent_archive(cluster: Cluster, group: Group) -> AgentArchive:
    """The first call starts the work."""
    packages = {"backup": cluster.backup is not None, "masters": True}
    return _shared_archive(group.is_master, *(name for name, is_used in packages.items() if is_used))


def _source(path: Path) -> bytes:
    """Read as text, because a checkout may have CRLF."""
    return path.read_text(encoding="utf-8").encode()
