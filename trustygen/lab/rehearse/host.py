"""Checks that the host can run a rehearsal, names all that it lacks at once, and says how many machines fit."""

from __future__ import annotations

import os
import platform
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from trustygen.artifacts.system_programs import find_tool
from trustygen.errors import OperationError
from trustygen.findings import Code
from trustygen.lab import linux
from trustygen.lab.rehearse import cgroups
from trustygen.lab.rehearse.vm.qemu import MEMORY_MB

CANNOT_REHEARSE = Code(
    "cannot-rehearse",
    cause="A rehearsal needs Linux on x86-64, root, cgroups, loop devices and a few programs; something is missing.",
    cure="The message lists everything that is missing, and the hint says how to get it.",
)
# Each program, and Debian's and Ubuntu's package for it.
_SANDBOX_TOOLS = {"ip": "iproute2", "losetup": "mount", "nsenter": "util-linux", "setpriv": "util-linux"}
_ROOTFS_TOOLS = {"mmdebstrap": "mmdebstrap", "apt-get": "apt", "unshare": "util-linux"}
_VM_TOOLS = {
    "qemu-system-x86_64": "qemu-system-x86",
    "qemu-img": "qemu-utils",
    "dnsmasq": "dnsmasq-base",
    "mkfs.ext4": "e2fsprogs",
    "mount": "mount",
    "partx": "util-linux",
}
_CAPABILITIES = ("sys_admin", "net_admin", "mknod", "sys_boot")
_MACHINES_PER_PROCESSOR = 3
_MEMORY_PER_MACHINE = 1 << 30
_MACHINES_ON_A_DISK = 10
_DISK_PER_MACHINE = 2 << 30


def require_host(*, making_rootfs: bool = False, virtual: bool = False) -> None:
    if lacks := list(missing_requirements(making_rootfs=making_rootfs, virtual=virtual)):
        message = "a rehearsal needs " + "; ".join(need for need, _ in lacks)
        raise OperationError(CANNOT_REHEARSE.error(message, hint="; ".join(cure for _, cure in lacks)))


def missing_requirements(*, making_rootfs: bool = False, virtual: bool = False) -> Iterator[tuple[str, str]]:
    """Each requirement that the host does not meet, with its cure."""
    if sys.platform != "linux" or platform.machine() != "x86_64":
        yield "Linux on x86-64", "run it in a virtual machine"
        return
    tools = _SANDBOX_TOOLS | (_ROOTFS_TOOLS if making_rootfs else {}) | (_VM_TOOLS if virtual else {})
    if missing := [name for name in tools if find_tool(name) is None]:
        packages = " ".join(sorted({tools[name] for name in missing}))
        yield f"the program{'s' * (len(missing) > 1)} {', '.join(missing)}", f"apt-get install {packages}"
    if os.geteuid() != 0:
        yield "root", "run it with sudo"
        return
    if denied := [f"CAP_{name.upper()}" for name in _CAPABILITIES if not linux.has_capability(name)]:
        yield ", ".join(denied), "run it outside the container, or in a privileged one"
    if not Path("/dev/loop-control").exists():
        yield "loop devices", "modprobe loop"
    if virtual and not Path("/dev/net/tun").exists():
        yield "tap devices", "modprobe tun"
    yield from _missing_cgroups()


def _missing_cgroups() -> Iterator[tuple[str, str]]:
    found = cgroups.hierarchies()
    if cgroups.is_v2(found):
        control = cgroups.TOP / "cgroup.subtree_control"
        offered = control.read_text().split()
    else:
        control, offered = None, [name for hierarchy in found for name in hierarchy.controllers]
    if missing := [name for name in cgroups.KUBELET_CONTROLLERS if name not in offered]:
        enable = " ".join(f"+{name}" for name in missing)
        cure = f"echo {enable} > {control}" if control else f"mount them under {cgroups.TOP}"
        yield f"the cgroup controllers {', '.join(missing)}", cure
    elif not all(os.access(hierarchy.mount_point, os.W_OK) for hierarchy in found):
        yield f"to write in {cgroups.TOP}", "run it outside the container, or in a privileged one"


def is_disk_crowded(folder: Path) -> bool:
    """Whether kubelet, which sees the host's disk, may come to find less than the 15% free that it wants."""
    usage = shutil.disk_usage(folder)
    return usage.free - _MACHINES_ON_A_DISK * _DISK_PER_MACHINE < usage.total * 0.15


def machines_that_fit(folder: Path, *, virtual: bool = False) -> int:
    """How many machines the host's processors, memory and free space at `folder` allow."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(
        len(os.sched_getaffinity(0)) * (1 if virtual else _MACHINES_PER_PROCESSOR),
        memory // (MEMORY_MB << 20 if virtual else _MEMORY_PER_MACHINE),
        shutil.disk_usage(folder).free // _DISK_PER_MACHINE,
    )
