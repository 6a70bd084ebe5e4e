"""The interface that namespace guests and virtual machines share."""

from __future__ import annotations

import contextlib
import os
import queue
import select
import shutil
import threading
import tty
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path

from trustygen.errors import TrustygenError
from trustygen.findings import Code
from trustygen.lab.localcloud.machines import Machine

NO_SUCH_MACHINE = Code(
    "no-such-guest",
    cause="The rehearsal has no machine of that name, or the machine is off.",
    cure="The hint lists its machines. `trustygen rehearse reboot` starts one that is off.",
)


class Guest(ABC):
    """One instance of the local cloud. Its boot disk lives in `folder`, and is deleted with it.

    This class keeps the power state and the serial console. A subclass runs single boots: it connects each to the
    router, gives it `disks` and `console`, and adds its boot id to `boot_ids`.
    """

    def __init__(self, folder: Path, machine: Machine, on_power: Callable[[bool], None]) -> None:
        self.folder, self.machine = folder, machine
        self.disks: Mapping[str, Path] = {}  # raw images by device name; a change takes effect at the next boot
        self.boot_ids: list[str] = []
        self.pid: int | None = None  # of the host's process whose death is a power cut
        self._on_power = on_power
        self._powered = False
        self._switch = threading.Lock()
        self._supervisor: threading.Thread | None = None
        self._cleanup = contextlib.ExitStack()
        folder.mkdir(parents=True, exist_ok=True)
        self._cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        self.console = self._open_console()

    @abstractmethod
    def entry_command(self) -> list[str] | None:
        """A command of the host that runs its further arguments in the guest, as root. None while that is off."""

    @abstractmethod
    def _start_boot(self) -> None:
        """Start one boot, as a child of the calling thread."""

    @abstractmethod
    def _await_end_of_boot(self) -> bool:
        """Wait until the boot is over, and return whether the guest asked to be restarted."""

    @abstractmethod
    def _kill(self) -> None:
        """End the present boot at once, if there is one. It may be called repeatedly."""

    @property
    def is_on(self) -> bool:
        return self._supervisor is not None and self._supervisor.is_alive()

    def power_on(self) -> None:
        """Start the guest, and return once its boot has begun."""
        with self._switch:
            if self.is_on:
                return
            self._powered = True
            outcomes: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()
            self._supervisor = threading.Thread(target=self._supervise, args=(outcomes,), daemon=True)
            self._supervisor.start()
            if error := outcomes.get():
                self._supervisor.join()
                raise error

    def power_off(self) -> None:
        """End every process of the guest at once, with no shutdown."""
        with self._switch:
            self._powered = False
            while self._supervisor and self._supervisor.is_alive():
                self._kill()
                self._supervisor.join(0.1)

    def delete(self) -> None:
        """Power off, and free everything but the images in `disks`."""
        self.power_off()
        self._cleanup.close()

    def _supervise(self, outcomes: queue.SimpleQueue[Exception | None]) -> None:
        """Run boots for as long as the power is on. A boot dies with the thread that started it."""
        restart = True
        while self._powered and restart:
            try:
                self._start_boot()
            except (OSError, TrustygenError) as error:
                self.machine.write_serial(f"{error}\n".encode())
                outcomes.put(error)
                break
            self._on_power(True)
            outcomes.put(None)
            restart = self._await_end_of_boot()
        self._on_power(False)
        outcomes.put(None)

    def _open_console(self) -> str:
        """Make a pseudo-terminal that feeds the machine's serial output and outlasts each boot. Returns its path."""
        ours, theirs = os.openpty()
        tty.setraw(theirs)
        deleted = threading.Event()

        def relay() -> None:
            while not deleted.is_set():
                if select.select([ours], [], [], 1)[0]:
                    self.machine.write_serial(os.read(ours, 1 << 16))
            os.close(ours)
            os.close(theirs)

        threading.Thread(target=relay, daemon=True).start()
        self._cleanup.callback(deleted.set)
        return os.ttyname(theirs)
