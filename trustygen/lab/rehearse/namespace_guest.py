"""A guest that is a set of namespaces on the host's kernel. launch.py is the inside of each boot."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from trustygen.cluster.gce.machine_metadata import system_in
from trustygen.compiler.layout import USER_DATA_KEY
from trustygen.errors import OperationError
from trustygen.lab import linux
from trustygen.lab.localcloud.machines import Machine
from trustygen.lab.rehearse import cgroups, router
from trustygen.lab.rehearse.guest import Guest
from trustygen.lab.rehearse.launch import BOOT_ID_FILE, REBOOTED, Boot
from trustygen.lab.rehearse.state import CGROUP_LIST, machine_folder
from trustygen.lab.rehearse.tools import SANDBOX_FAILED, module_command, run_tool, tool

# Joins the cgroups that are listed before `--`, then runs the rest.
_JOIN = 'while [ "$1" != -- ]; do echo 0 >"$1/cgroup.procs"; shift; done; shift; exec "$@"'


class NamespaceGuest(Guest):
    def __init__(self, state: Path, machine: Machine, on_power: Callable[[bool], None]) -> None:
        super().__init__(machine_folder(state, machine.name), machine, on_power)
        self._state = state
        self._cgroups = cgroups.places(f"trustygen-{state.name}-{machine.name}")
        (self.folder / CGROUP_LIST).write_text("".join(f"{folder}\n" for folder in self._cgroups))
        self._loop_devices: dict[Path, str] = {}
        self._init: str | None = None
        self._launcher: subprocess.Popen[str]

    def entry_command(self) -> list[str] | None:
        """A command that runs its further arguments with the namespaces, cgroups and capabilities of its init."""
        if pid := self.pid:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # its init has just ended
                return [
                    *("/bin/sh", "-c", _JOIN, "sh", *map(str, cgroups.folders_of(pid)), "--"),
                    *(tool("setpriv"), "--bounding-set", ",".join(f"-{name}" for name in linux.WITHHELD)),
                    *(tool("nsenter"), "--target", str(pid), "--all"),
                ]
        return None

    def _start_boot(self) -> None:
        machine = self.machine
        disks = {name: self._loop_device(image) for name, image in self.disks.items()}
        if not self.boot_ids and (system := system_in(machine.metadata.get(USER_DATA_KEY, ""))):
            self._init = system.init  # it stands for the boot disk's image, which never changes
        boot = Boot(str(self._state), machine.name, machine.address, self.console, disks, self._init)
        launcher = subprocess.Popen(
            [*module_command("trustygen.lab.rehearse.launch"), json.dumps(asdict(boot))],
            cwd=self.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert launcher.stdin and launcher.stdout
        with launcher.stdin, launcher.stdout:
            first = launcher.stdout.readline()
            if started := first.strip().isdigit():
                cgroups.create(self._cgroups, int(first))
                self._connect(int(first))
                print("go", file=launcher.stdin, flush=True)
            if complaint := ("" if started else first or "its launcher died") + launcher.stdout.read():
                launcher.wait()
                cgroups.remove(self._cgroups)
                raise OperationError(SANDBOX_FAILED.error(f"cannot start {machine.name}: {complaint.strip()}"))
        self._launcher, self.pid = launcher, int(first)
        self.boot_ids.append((self.folder / BOOT_ID_FILE).read_text().strip())

    def _await_end_of_boot(self) -> bool:
        while self._launcher.poll() is None:
            # An init that is ending has no command line any more, and waits for every process, frozen ones too.
            with contextlib.suppress(OSError):
                if not Path(f"/proc/{self.pid}/cmdline").read_bytes():
                    cgroups.thaw(self._cgroups)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._launcher.wait(0.5)
        self.pid = None
        cgroups.remove(self._cgroups)
        return self._launcher.returncode == REBOOTED

    def _kill(self) -> None:
        if pid := self.pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def _loop_device(self, image: Path) -> str:
        if image not in self._loop_devices:
            device = self._loop_devices[image] = run_tool("losetup", "--find", "--show", image).strip()
            # Detaching a device that is open takes effect at its last close, so it cannot outlive this process.
            self._cleanup.callback(os.close, os.open(device, os.O_RDONLY))
            run_tool("losetup", "--detach", device)
        return self._loop_devices[image]

    def _connect(self, pid: int) -> None:
        """Give the process's network namespace an eth0 as Compute Engine's DHCP would leave it."""
        link, machine = f"to{pid}", self.machine
        peer = f"name eth0 address {machine.mac_address} mtu {machine.mtu} netns {pid}"
        router.ip(f"link add {link} mtu {machine.mtu} type veth peer {peer}")
        router.add_port(link, machine)
        with linux.in_network_of(pid):
            linux.set_ipv4({"ip_forward": 0})  # a new namespace copies the host's setting
            router.ip(
                "link set lo up",
                "link set eth0 up",
                f"address add {machine.address}/32 dev eth0",
                f"route add {machine.gateway}/32 dev eth0 scope link",
                f"route add default via {machine.gateway} dev eth0",
            )
