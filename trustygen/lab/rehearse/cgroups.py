"""A guest's own cgroup in each of the host's hierarchies, v1 or v2."""

from __future__ import annotations

import contextlib
import os
import signal
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from trustygen.waiting import polls

TOP = Path("/sys/fs/cgroup")
KUBELET_CONTROLLERS = ("cpu", "cpuset", "memory", "pids")
_NOT_CONTROLLERS = {"rw", "ro", "xattr", "noprefix", "clone_children", "cpuset_v2_mode", "favordynmods", "seclabel"}
_REMOVAL_SECONDS = 20


@dataclass(frozen=True)
class Hierarchy:
    mount_point: Path
    mount_root: str  # the cgroup that is seen at the mount point
    controllers: tuple[str, ...]  # empty for v2

    def folder_of(self, membership: str) -> Path:
        """The cgroup that a /proc/PID/cgroup names."""
        for line in membership.splitlines():
            _, controllers, path = line.split(":", 2)
            same = set(filter(None, controllers.split(","))) == set(self.controllers)
            if same and PurePosixPath(path).is_relative_to(self.mount_root) and ".." not in path.split("/"):
                return self.mount_point / PurePosixPath(path).relative_to(self.mount_root)
        return self.mount_point


def parse_hierarchies(mountinfo: str) -> list[Hierarchy]:
    found = {}
    for line in mountinfo.splitlines():
        left, _, right = line.partition(" - ")
        root, point = left.split()[3:5]
        kind, options = right.split()[0], right.split()[-1].split(",")
        if kind in ("cgroup", "cgroup2") and TOP in (Path(point), Path(point).parent):
            names = [o for o in options if o not in _NOT_CONTROLLERS and not o.startswith("release_agent=")]
            found[point] = Hierarchy(Path(point), root, tuple(names) if kind == "cgroup" else ())
    return list(found.values())


def hierarchies() -> list[Hierarchy]:
    return parse_hierarchies(Path("/proc/self/mountinfo").read_text())


def is_v2(found: list[Hierarchy]) -> bool:
    return [hierarchy.mount_point for hierarchy in found] == [TOP]


def folders_of(pid: int) -> list[Path]:
    membership = Path(f"/proc/{pid}/cgroup").read_text()
    return [hierarchy.folder_of(membership) for hierarchy in hierarchies()]


def places(name: str) -> list[Path]:
    """The cgroups for a guest: below the caller's in v1, and at the top in v2, where busy ones cannot delegate."""
    return [folder / name for folder in ([TOP] if is_v2(hierarchies()) else folders_of(os.getpid()))]


def create(folders: list[Path], pid: int) -> None:
    for folder in folders:
        folder.mkdir(exist_ok=True)
        # A new v1 cpuset has no processor and no memory, and so admits no process.
        for name in ("cpuset.cpus", "cpuset.mems") if (folder / "tasks").exists() else ():
            if (folder / name).exists():
                (folder / name).write_text((folder.parent / name).read_text())
        (folder / "cgroup.procs").write_text(str(pid))


def remove(folders: list[Path]) -> bool:
    """Kill the cgroups' processes and remove them, which the kernel delays briefly. Returns whether all are gone."""
    for _ in polls(_REMOVAL_SECONDS, 0.02):
        if not (left := [folder for folder in folders if folder.exists()]):
            return True
        thaw(left)
        for folder in left:
            for cgroup, _, _ in os.walk(folder, topdown=False):
                with contextlib.suppress(OSError):
                    _empty(Path(cgroup))
                    Path(cgroup).rmdir()
    return False


def thaw(folders: list[Path]) -> None:
    """Unfreeze the cgroups. Under v1 a frozen process does not die, and runc freezes each container briefly."""
    for folder in folders:
        for cgroup, _, files in os.walk(folder):
            if "freezer.state" not in files:
                break  # another controller's hierarchy
            with contextlib.suppress(OSError):
                Path(cgroup, "freezer.state").write_text("THAWED")


def _empty(cgroup: Path) -> None:
    for pid in map(int, (cgroup / "cgroup.procs").read_text().split()):
        if pid > 0:  # 0 stands for a process that this PID namespace cannot see
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
