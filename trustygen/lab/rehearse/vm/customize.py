"""Mounts the base disk, lists what it lacks, and adds what a rehearsal needs. cloud-init and runc stay as they are.

It runs as a process of its own, and works under chroot: no link on the disk can lead a write to the host.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from trustygen.artifacts.system_programs import SYSTEM_PATH
from trustygen.compiler.layout import PROGRAM_NAMES
from trustygen.errors import OperationError, TrustygenError
from trustygen.lab import linux
from trustygen.lab.rehearse import adjust
from trustygen.lab.rehearse.adjust import write_text
from trustygen.lab.rehearse.rootfs import missing_for_boot
from trustygen.lab.rehearse.settings import METADATA_NAME, Settings
from trustygen.lab.rehearse.state import base_disk
from trustygen.lab.rehearse.tools import run_tool
from trustygen.lab.rehearse.vm import exec_server
from trustygen.lab.rehearse.vm.boot_disk import MODULES_FOLDER

_REQUIRED_PROGRAMS = ("python3", "udevadm", "curl", "tar", "openssl", "iptables", "ip", "modprobe", "mkfs.ext4")
_OPTIONAL_PROGRAMS = ("conntrack", "logrotate")
_SERVER = "/usr/lib/rehearsal/exec_server.py"
_SERVER_UNIT = """\
[Unit]
Description=Runs the commands of `trustygen rehearse exec`
DefaultDependencies=no

[Service]
ExecStart=/usr/bin/env python3 -I -S {server} {gateway}
Restart=always
KillMode=process
"""
_SERVER_JOB = """\
description "Runs the commands of `trustygen rehearse exec`"
start on startup
respawn
exec python3 -I -S {server} {gateway}
"""
_NETWORK = """\
[Match]
Driver=virtio_net

[Network]
DHCP=ipv4
LinkLocalAddressing=no
IPv6AcceptRA=no

[DHCPv4]
UseMTU=yes
"""


def main() -> None:
    """Print what the first Linux system at the given offsets lacks, as JSON; or null if there is none."""
    state, runtime, offsets = Path(sys.argv[1]), sys.argv[2], sys.argv[3:]
    try:
        linux.die_with_parent()
        linux.unshare(linux.NEW_MOUNT)
        linux.make_mounts_private()
        results = (_customize_partition(state, runtime, offset) for offset in offsets)
        print(json.dumps(next(filter(None, results), None)))
    except (OSError, TrustygenError) as error:
        sys.exit(str(error))


def _customize_partition(state: Path, runtime: str, offset: str) -> dict[str, list[str]] | None:
    settings, server = Settings.read(state), Path(exec_server.__file__).read_text()
    root = state / "mounted"
    root.mkdir(exist_ok=True)
    try:
        run_tool("mount", "--options", f"loop,offset={offset},nodev", base_disk(state), root)
    except OperationError:
        if settings.image:
            return None
        raise
    with contextlib.ExitStack() as stack:
        stack.callback(run_tool, "umount", root)
        if not ((root / "etc").is_dir() and (root / "usr").is_dir()):
            return None
        modules = stack.enter_context(_bound(Path(settings.kernel, MODULES_FOLDER), root)) if settings.kernel else None
        stack.enter_context(_chroot(root))
        lacks = {"required": _required(settings), "optional": _optional(runtime)}
        if not lacks["required"]:
            _add_rehearsal(settings, server)
            if modules:
                _make_bootable(settings, modules)
        return lacks


@contextlib.contextmanager
def _bound(folder: Path, root: Path) -> Iterator[Path]:
    """Show a folder of the host below `root`, and give its path as seen from there."""
    target = Path(tempfile.mkdtemp(dir=root))
    linux.bind(folder, target, read_only=True)
    try:
        yield Path("/", target.name)
    finally:
        run_tool("umount", target)
        target.rmdir()


@contextlib.contextmanager
def _chroot(root: Path) -> Iterator[None]:
    outside = os.open("/", os.O_RDONLY)
    os.chroot(root)
    os.chdir("/")
    try:
        yield
    finally:
        os.fchdir(outside)
        os.chroot(".")
        os.close(outside)


def _missing(programs: tuple[str, ...]) -> list[str]:
    return [name for name in programs if shutil.which(name, path=SYSTEM_PATH) is None]


def _required(settings: Settings) -> list[str]:
    return [*missing_for_boot(Path("/"), settings.init), *_missing(_REQUIRED_PROGRAMS)]


def _optional(runtime: str) -> list[str]:
    rules = [path for folder in ("/etc/udev/rules.d", "/lib/udev/rules.d") for path in Path(folder).glob("*.rules")]
    present = {
        runtime: not _missing((PROGRAM_NAMES.get(runtime, runtime),)),
        "CA certificates": Path("/etc/ssl/certs/ca-certificates.crt").is_file(),
        "udev rules for Google's disk names": any(b"/google-" in path.read_bytes() for path in rules if path.is_file()),
    }
    return [*_missing(_OPTIONAL_PROGRAMS), *(name for name, is_present in present.items() if not is_present)]


def _add_rehearsal(settings: Settings, server: str) -> None:
    """Add the metadata server's address, and the service for `rehearse exec`."""
    hosts = Path("/etc/hosts")
    lines = hosts.read_text().splitlines() if hosts.is_file() else []
    others = [line for line in lines if METADATA_NAME not in line] or ["127.0.0.1 localhost"]
    write_text(hosts, "\n".join([*others, f"{settings.metadata_address} {METADATA_NAME}\n"]))
    write_text(_SERVER, server)
    if settings.init == "systemd":
        write_text(
            "/etc/systemd/system/rehearsal.service", _SERVER_UNIT.format(server=_SERVER, gateway=settings.gateway)
        )
        _enable("/etc/systemd/system/rehearsal.service", "sysinit.target")
    else:
        write_text("/etc/init/rehearsal.conf", _SERVER_JOB.format(server=_SERVER, gateway=settings.gateway))
    adjust.disable_cloud_probes(settings)


def _make_bootable(settings: Settings, modules: Path) -> None:
    """Add what a disk image has and a bare root filesystem lacks: modules, fstab and a network."""
    for folder in modules.iterdir():
        shutil.copytree(folder, Path("/lib/modules", folder.name), symlinks=True, dirs_exist_ok=True)
        run_tool(shutil.which("depmod", path=SYSTEM_PATH) or "depmod", folder.name)
    write_text("/etc/fstab", "/dev/nvme0n1 / ext4 defaults 0 0\n")
    write_text("/etc/hostname", "localhost\n")
    write_text("/etc/machine-id", "")
    adjust.configure_minimal_root(settings)
    if settings.init == "systemd":
        write_text("/etc/systemd/network/10-rehearsal.network", _NETWORK)
        _enable("/lib/systemd/system/systemd-networkd.service", "multi-user.target")
        _enable("/lib/systemd/system/systemd-networkd-wait-online.service", "network-online.target")


def _enable(unit: str, target: str) -> None:
    link = Path("/etc/systemd/system", f"{target}.wants", Path(unit).name)
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(unit)
