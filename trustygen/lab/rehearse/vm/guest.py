"""A guest with a kernel of its own. Killing QEMU loses whatever that kernel has not written out."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import threading
from collections.abc import Callable
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

from trustygen.errors import OperationError
from trustygen.lab.localcloud.machines import Machine
from trustygen.lab.rehearse import router
from trustygen.lab.rehearse.guest import Guest
from trustygen.lab.rehearse.settings import Settings
from trustygen.lab.rehearse.state import base_disk, machine_folder
from trustygen.lab.rehearse.tools import SANDBOX_FAILED, module_command, run_tool, tied_to_thread
from trustygen.lab.rehearse.vm import exec_client
from trustygen.lab.rehearse.vm.qemu import BOOT_DISK_GB, dnsmasq_command, qemu_command

_UNKNOWN_BOOT = "unknown"


class VirtualGuest(Guest):
    def __init__(self, state: Path, machine: Machine, on_power: Callable[[bool], None]) -> None:
        super().__init__(machine_folder(state, machine.name), machine, on_power)
        self._settings, self._base = Settings.read(state), base_disk(state)
        self._tap = f"vm{IPv4Address(machine.address).packed.hex()}"
        self._boot_disk = self.folder / "boot.qcow2"
        self._qemu: subprocess.Popen[str] | None = None
        self._boot = contextlib.ExitStack()

    def entry_command(self) -> list[str] | None:
        pid = self.pid
        return [*module_command(exec_client.__name__), str(pid), self.machine.address] if pid else None

    def _start_boot(self) -> None:
        if not self._boot_disk.exists():
            size = max(self._base.stat().st_size, BOOT_DISK_GB << 30)
            run_tool("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", self._base, self._boot_disk, str(size))
        settings, machine, tap = self._settings, self.machine, self._tap
        with contextlib.ExitStack() as boot:
            router.ip(f"tuntap add {tap} mode tap", f"link set {tap} mtu {machine.mtu}")
            boot.callback(router.ip, f"link delete {tap}")
            router.add_port(tap, machine)
            self._spawn(boot, "dnsmasq", dnsmasq_command(settings, machine, tap), stdin=subprocess.DEVNULL)
            command = qemu_command(settings, machine, self._boot_disk, self.disks, tap, self.console)
            qemu = self._spawn(boot, "qemu", command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            if not (_execute(qemu, "qmp_capabilities") and _execute(qemu, "cont")):
                complaint = (self.folder / "qemu.log").read_text().strip()
                raise OperationError(SANDBOX_FAILED.error(f"cannot start {machine.name}: {complaint}"))
            self._qemu, self.pid, self._boot = qemu, qemu.pid, boot.pop_all()
        self.boot_ids.append(_UNKNOWN_BOOT)

    def _await_end_of_boot(self) -> bool:
        assert self._qemu and self._qemu.stdout
        ended = threading.Event()
        threading.Thread(target=self._learn_boot_id, args=(len(self.boot_ids) - 1, ended), daemon=True).start()
        with self._boot:
            events = [json.loads(line) for line in self._qemu.stdout if line.endswith("\n")]
            self.pid = None
            ended.set()
        return any(event.get("event") == "SHUTDOWN" and event["data"]["reason"] == "guest-reset" for event in events)

    def _kill(self) -> None:
        if self._qemu:
            self._qemu.kill()

    def _spawn(
        self, boot: contextlib.ExitStack, name: str, command: list[str], **streams: Any
    ) -> subprocess.Popen[str]:
        """Start a process that ends with this boot, or with the calling thread."""
        with (self.folder / f"{name}.log").open("wb") as log:
            command = tied_to_thread(*command)
            process = boot.enter_context(subprocess.Popen(command, stderr=log, text=True, **{"stdout": log, **streams}))
        boot.callback(process.kill)
        return process

    def _learn_boot_id(self, index: int, ended: threading.Event) -> None:
        """Ask the guest for its boot id. It answers long before it can publish a report with that id."""
        output: list[bytes] = []
        command = ["cat", "/proc/sys/kernel/random/boot_id"]
        with contextlib.suppress(OSError), exec_client.connect(self.machine.address, ended.wait) as connection:
            connection.settimeout(300)
            if (
                not ended.is_set()
                and exec_client.run_command(connection, command, lambda _, data: output.append(data)) == 0
            ):
                self.boot_ids[index] = b"".join(output).decode().strip()


def _execute(qemu: subprocess.Popen[str], command: str) -> bool:
    """Send a QMP command, and return whether it succeeded."""
    assert qemu.stdin and qemu.stdout
    with contextlib.suppress(BrokenPipeError):
        os.write(qemu.stdin.fileno(), json.dumps({"execute": command}).encode() + b"\n")
    replies = (reply for reply in map(json.loads, qemu.stdout) if reply.keys() & {"return", "error"})
    return "return" in next(replies, {})
