"""One boot of one guest: new namespaces, its file systems, then its own /sbin/init as PID 1.

It runs as a process of its own, in the machine's folder. The guest's first process prints its PID on the host,
and waits for a line while the hub gives it cgroups and a network. Any further output is an error.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import stat
import string
import sys
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from trustygen.errors import InputError
from trustygen.lab import linux
from trustygen.lab.rehearse import cgroups
from trustygen.lab.rehearse.adjust import adjust_guest, guest_environment
from trustygen.lab.rehearse.settings import Settings

REBOOTED = 128 + signal.SIGHUP  # how the kernel ends a PID namespace whose init asks for a restart
BOOT_ID_FILE = "proc/boot_id"
_ROOT = Path("root")
_DEVICES = {**linux.DEVICES, "tty": (5, 0)}
_DEVICE_LINKS = {
    **linux.DEVICE_LINKS,
    "ptmx": "pts/ptmx",
    "kmsg": "console",  # kubelet needs one, and the real one is the host's
}
# An overlay cannot be the upper layer of another overlay.
_OFF_THE_OVERLAY = ("var/lib/containerd", "var/lib/docker", "var/lib/kubelet")


@dataclass(frozen=True)
class Boot:
    state: str
    name: str
    address: str
    console: str  # a pseudo-terminal on the host
    disks: dict[str, str]  # loop devices on the host, by device name
    init: str | None = None  # the one that its first user-data was for


def main() -> None:
    try:
        linux.die_with_parent()
        boot = Boot(**json.loads(sys.argv[1]))
        linux.unshare(linux.NEW_MOUNT | linux.NEW_UTS | linux.NEW_IPC | linux.NEW_NET | linux.NEW_PID)
        _restart_uptime()
        if (child := os.fork()) == 0:
            _become_init(boot, Settings.read(Path(boot.state)).for_init(boot.init))
    except (OSError, InputError) as error:
        print(error, flush=True)
        os._exit(1)
    os.closerange(0, 3)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os._exit(128 - status if status < 0 else status)


def _restart_uptime() -> None:
    """Start /proc/uptime, by which machines time their steps, at 0. That takes Linux 5.6."""
    if Path("/proc/self/ns/time").exists():
        linux.unshare(linux.NEW_TIME)
        clocks = (time.CLOCK_MONOTONIC, time.CLOCK_BOOTTIME)
        offsets = "".join(f"{clock} {-int(time.clock_gettime(clock))} 0\n" for clock in clocks)
        Path("/proc/self/timens_offsets").write_text(offsets)


def _become_init(boot: Boot, settings: Settings) -> None:
    linux.die_with_parent()
    print(Path("/proc/self").readlink(), flush=True)
    if not sys.stdin.readline():
        os._exit(1)
    os.umask(0o022)
    hierarchies = cgroups.hierarchies()
    linux.unshare(linux.NEW_CGROUP)
    linux.make_mounts_private()
    _mount_root(settings)
    _mount_dev(boot)
    _mount_proc()
    _mount_sys(hierarchies)
    linux.switch_root(_ROOT)
    linux.mount("none", "/", flags=linux.RECURSIVE | linux.SHARED)
    socket.sethostname(boot.name)
    adjust_guest(settings, boot.name, boot.address)
    for capability in linux.WITHHELD:
        linux.drop_capability(capability)
    _run_init({**guest_environment(), "container": "trustygen", "TERM": "dumb"})


def _run_init(environment: dict[str, str]) -> None:
    os.setsid()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores these, and exec would pass that on
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    errors = os.dup(1)  # closed by a successful exec
    console = os.open("/dev/console", os.O_RDWR | os.O_NOCTTY)
    for standard in range(3):
        os.dup2(console, standard)
    try:
        os.execve("/sbin/init", ["/sbin/init"], environment)
    finally:
        os.dup2(errors, 1)


def _folder(path: str | Path) -> Path:
    Path(path).mkdir(parents=True, exist_ok=True)
    return Path(path)


def _mount_root(settings: Settings) -> None:
    # Relative names, because the overlay's options cannot hold a comma or a colon.
    linux.bind(settings.rootfs, _folder("lower"), read_only=True)
    layers = f"lowerdir=lower,upperdir={_folder('upper')},workdir={_folder('work')}"
    linux.mount("overlay", _folder(_ROOT), "overlay", options=layers)
    for path in _OFF_THE_OVERLAY:
        linux.bind(_folder(Path(path).name), _folder(_ROOT / path))
    linux.mount("tmpfs", _folder(_ROOT / "run"), "tmpfs", options="mode=755")
    _folder(_ROOT / "run/lock").chmod(0o1777)


def _mount_dev(boot: Boot) -> None:
    dev = _folder(_ROOT / "dev")
    linux.mount("tmpfs", dev, "tmpfs", options="mode=755")
    linux.mount("devpts", _folder(dev / "pts"), "devpts", options="newinstance,ptmxmode=666,mode=620,gid=5")
    linux.mount("tmpfs", _folder(dev / "shm"), "tmpfs")
    for name, numbers in _DEVICES.items():
        os.mknod(dev / name, stat.S_IFCHR, os.makedev(*numbers))
        (dev / name).chmod(0o666)
    for name, target in _DEVICE_LINKS.items():
        (dev / name).symlink_to(target)
    for name in ("console", "ttyS0"):
        (dev / name).touch()
        linux.bind(boot.console, dev / name)
    for letter, (name, device) in zip(string.ascii_lowercase[1:], boot.disks.items(), strict=False):
        os.mknod(dev / f"sd{letter}", stat.S_IFBLK | 0o660, Path(device).stat().st_rdev)
        (_folder(dev / "disk/by-id") / f"google-{name}").symlink_to(f"../../sd{letter}")


def _mount_proc() -> None:
    proc = _folder(_ROOT / "proc")
    linux.mount("proc", proc, "proc")
    for name in ("sys", "sysrq-trigger", "irq", "bus"):
        if (proc / name).exists():
            linux.bind(proc / name, proc / name, read_only=True)
    linux.bind(proc / "sys/net", proc / "sys/net")
    stand_ins = {
        **dict.fromkeys(linux.KUBELET_SYSCTLS, "0"),
        **linux.NO_SWAP,
        "sys/kernel/random/boot_id": str(uuid.uuid4()),
        "sys/net/netfilter/nf_conntrack_max": "0",  # one value for all namespaces
    }
    for name, content in stand_ins.items():
        if (proc / name).exists():
            stand_in = _folder("proc") / Path(name).name
            stand_in.write_text(content + "\n")
            linux.bind(stand_in, proc / name)


def _mount_sys(hierarchies: list[cgroups.Hierarchy]) -> None:
    linux.mount("sysfs", _folder(_ROOT / "sys"), "sysfs", linux.READ_ONLY)
    top = _ROOT / "sys/fs/cgroup"
    if cgroups.is_v2(hierarchies):
        linux.mount("cgroup2", top, "cgroup2")
        # A cgroup that holds a process cannot pass controllers on to its children.
        (_folder(top / "init.scope") / "cgroup.procs").write_text("0")
        return
    linux.mount("tmpfs", top, "tmpfs", options="mode=755")
    for hierarchy in hierarchies:
        folder = _folder(top / hierarchy.mount_point.name)
        kind = "cgroup" if hierarchy.controllers else "cgroup2"
        linux.mount(kind, folder, kind, options=",".join(hierarchy.controllers))
        for controller in hierarchy.controllers if len(hierarchy.controllers) > 1 else ():
            if controller != folder.name:
                (top / controller).symlink_to(folder.name)
    linux.mount("none", top, flags=linux.REMOUNT | linux.READ_ONLY, options="mode=755")
