"""A machine's power, serial console and disk, as the hub runs them."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import signal
import subprocess
import threading
import tty
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from trustygen.errors import OperationError, TrustygenError
from trustygen.localcloud.machines import Machine
from trustygen.rehearse import cgroups, network
from trustygen.rehearse.launch import BOOT_ID_FILE, REBOOTED, Boot
from trustygen.rehearse.settings import DISK_MB, Settings
from trustygen.rehearse.state import CGROUP_LIST, machine_folder
from trustygen.rehearse.tools import SANDBOX_FAILED, module_command, run_tool


class Guest:
    def __init__(self, state: Path, settings: Settings, machine: Machine, on_power: Callable[[bool], None]) -> None:
        self.machine = machine
        self._on_power = on_power
        self.pid: int | None = None  # of its init, on the host
        self.boot_ids: list[str] = []
        self._state, self._settings = state, settings
        self._folder = machine_folder(state, machine.name)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._cgroups = cgroups.places(f"trustygen-{state.name}-{machine.name}")
        (self._folder / CGROUP_LIST).write_text("".join(f"{folder}\n" for folder in self._cgroups))
        self._disk: str | None = None
        self._powered = False
        self._switch = threading.Lock()
        self._supervisor: threading.Thread | None = None
        self._console = self._open_console()

    def attach_disk(self, image: str | None) -> None:
        """A copy of `image`, or a blank disk."""
        disk = self._folder / "disk.img"
        if image:
            run_tool("cp", "--sparse=always", image, disk)
        else:
            with disk.open("wb") as blank:
                blank.truncate(DISK_MB << 20)
        self._disk = run_tool("losetup", "--find", "--show", disk).strip()
        # Detaching a device that is open takes effect at its last close, so it ends with this process.
        os.open(self._disk, os.O_RDONLY)
        run_tool("losetup", "--detach", self._disk)

    def power_on(self) -> None:
        """Returns once its init runs."""
        with self._switch:
            if self._supervisor and self._supervisor.is_alive():
                return
            self._powered = True
            outcomes: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()
            self._supervisor = threading.Thread(target=self._supervise, args=(outcomes,), daemon=True)
            self._supervisor.start()
            if error := outcomes.get():
                raise error

    def power_off(self) -> None:
        """Every process ends at once, with no warning."""
        with self._switch:
            self._powered = False
            while self._supervisor and self._supervisor.is_alive():
                if pid := self.pid:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                self._supervisor.join(0.1)

    def _supervise(self, outcomes: queue.SimpleQueue[Exception | None]) -> None:
        """The guest dies with the thread that starts it, so this one stays for as long as it runs."""
        status: int = REBOOTED
        while self._powered and status == REBOOTED:
            try:
                launcher = self._launch()
            except (OSError, TrustygenError) as error:
                self.machine.write_serial(f"{error}\n".encode())
                outcomes.put(error)
                break
            self._on_power(True)
            self.boot_ids.append((self._folder / BOOT_ID_FILE).read_text().strip())
            outcomes.put(None)
            status = self._await_end(launcher)
            self.pid = None
            cgroups.remove(self._cgroups)
        self._on_power(False)
        outcomes.put(None)

    def _await_end(self, launcher: subprocess.Popen[str]) -> int:
        """An init that is ending has no command line any more, and waits for every other process of the guest."""
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return launcher.wait(0.5)
            with contextlib.suppress(OSError):
                if not Path(f"/proc/{self.pid}/cmdline").read_bytes():
                    cgroups.thaw(self._cgroups)

    def _launch(self) -> subprocess.Popen[str]:
        machine = self.machine
        boot = Boot(str(self._state), machine.name, machine.address, self._console, self._disk)
        launcher = subprocess.Popen(
            [*module_command("trustygen.rehearse.launch"), json.dumps(asdict(boot))],
            cwd=self._folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert launcher.stdin and launcher.stdout and machine.alias_range
        with launcher.stdin, launcher.stdout:
            first = launcher.stdout.readline()
            if started := first.strip().isdigit():
                cgroups.create(self._cgroups, int(first))
                network.connect(self._settings, int(first), machine.address, machine.alias_range)
                print("go", file=launcher.stdin, flush=True)
            if complaint := ("" if started else first or "its launcher died") + launcher.stdout.read():
                launcher.wait()
                raise OperationError(SANDBOX_FAILED.error(f"cannot start {machine.name}: {complaint.strip()}"))
        self.pid = int(first)
        return launcher

    def _open_console(self) -> str:
        """The guest's end stays open here too, so the console outlasts each boot."""
        ours, theirs = os.openpty()
        tty.setraw(theirs)

        def relay() -> None:
            with contextlib.suppress(OSError):
                while output := os.read(ours, 1 << 16):
                    self.machine.write_serial(output)

        threading.Thread(target=relay, daemon=True).start()
        return os.ttyname(theirs)
