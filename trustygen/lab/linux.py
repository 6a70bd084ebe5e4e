"""The Linux parts of both sandboxes, the deep check's and a rehearsal's: namespaces, mounts, /proc and /dev.

The deep check's first process imports this, so it needs the standard library alone.
"""

from __future__ import annotations

import ctypes
import os
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

NEW_TIME, NEW_MOUNT, NEW_CGROUP = 0x80, 0x20000, 0x2000000
NEW_UTS, NEW_IPC, NEW_USER, NEW_PID, NEW_NET = 0x4000000, 0x8000000, 0x10000000, 0x20000000, 0x40000000

READ_ONLY, REMOUNT, BIND, RECURSIVE, PRIVATE, SHARED = 0x1, 0x20, 0x1000, 0x4000, 0x40000, 0x100000

CAPABILITIES = {
    "net_admin": 12,
    "sys_module": 16,
    "sys_rawio": 17,
    "sys_admin": 21,
    "sys_boot": 22,
    "sys_resource": 24,
    "sys_time": 25,
    "mknod": 27,
}
WITHHELD = ("sys_module", "sys_rawio", "sys_time")  # no namespace contains what these can do

# kubelet writes these sysctls unless they have these values. They are the host's, so it gets plain files instead.
KUBELET_SYSCTLS = {
    "sys/vm/overcommit_memory": "1",
    "sys/vm/panic_on_oom": "0",
    "sys/kernel/panic": "10",
    "sys/kernel/panic_on_oops": "1",
    "sys/kernel/keys/root_maxkeys": "1000000",
    "sys/kernel/keys/root_maxbytes": "25000000",
}
NO_SWAP = {"swaps": "Filename\tType\tSize\tUsed\tPriority"}
DEVICES = {"null": (1, 3), "zero": (1, 5), "full": (1, 7), "random": (1, 8), "urandom": (1, 9)}
DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
}

_SET_PARENT_DEATH_SIGNAL, _DROP_CAPABILITY = 1, 24
_DETACH = 2
_LIBC = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: int | str | None) -> None:
    encoded = [ctypes.c_ulong(a) if isinstance(a, int) else None if a is None else os.fsencode(a) for a in arguments]
    if getattr(_LIBC, function)(*encoded) != 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}{arguments}: {os.strerror(number)}")


def unshare(namespaces: int) -> None:
    _call("unshare", namespaces)


def enter(descriptor: int, namespace: int) -> None:
    _call("setns", descriptor, namespace)


def mount(source: str, target: str | Path, kind: str | None = None, flags: int = 0, options: str | None = None) -> None:
    _call("mount", source, str(target), kind, flags, options)


def bind(source: str | Path, target: str | Path, *, read_only: bool = False) -> None:
    mount(str(source), target, flags=BIND)
    mount("none", target, flags=BIND | REMOUNT | (READ_ONLY if read_only else 0))


def make_mounts_private() -> None:
    """Keep the mounts of a new mount namespace from reaching the host."""
    mount("none", "/", flags=RECURSIVE | PRIVATE)


def pivot_root(new: str, old: str) -> None:
    _call("pivot_root", new, old)


def switch_root(folder: Path) -> None:
    """Make `folder` the root of this mount namespace, and let go of the old one."""
    os.chdir(folder)
    pivot_root(".", ".")
    _call("umount2", ".", _DETACH)
    os.chdir("/")


def die_with_parent() -> None:
    """Have the kernel kill this process when the thread that started it ends."""
    _call("prctl", _SET_PARENT_DEATH_SIGNAL, int(signal.SIGKILL), 0, 0, 0)


def drop_capability(name: str) -> None:
    """Remove a capability from the bounding set, so that no program that this process runs has it."""
    _call("prctl", _DROP_CAPABILITY, CAPABILITIES[name], 0, 0, 0)


def has_capability(name: str) -> bool:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return bool(int(status["CapEff"], 16) >> CAPABILITIES[name] & 1)


def process_family(pid: int) -> list[int]:
    """A process and its descendants, including those with a session of their own, as dockerd's containerd."""
    children: list[str] = []
    with suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            children += (task / "children").read_text().split()
    return [pid, *(member for child in children for member in process_family(int(child)))]


def set_ipv4(values: Mapping[str, int]) -> None:
    """Set sysctls under net.ipv4, which belong to the calling thread's network namespace."""
    for name, value in values.items():
        Path("/proc/sys/net/ipv4", name).write_text(str(value))


@contextmanager
def in_network_of(pid: int) -> Iterator[None]:
    """Move the calling thread into a process's network namespace. What it starts meanwhile stays there."""
    with Path("/proc/thread-self/ns/net").open("rb") as home, Path(f"/proc/{pid}/ns/net").open("rb") as away:
        enter(away.fileno(), NEW_NET)
        try:
            yield
        finally:
            enter(home.fileno(), NEW_NET)
