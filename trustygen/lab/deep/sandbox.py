"""One machine as private namespaces, seen from outside: its programs, their logs, and connections to them."""

from __future__ import annotations

import fcntl
import os
import select
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from trustygen.errors import OperationError
from trustygen.findings import Code
from trustygen.lab.deep.guest import CANNOT_START, Files, Launch, receive, send
from trustygen.lab.linux import process_family

NO_USER_NAMESPACES = Code(
    "no-user-namespaces",
    cause="The deep check runs components in user namespaces, which this system lacks or does not let this user make.",
    cure="Use Linux, outside an unprivileged container. On Ubuntu 24.04, set the sysctl "
    "kernel.apparmor_restrict_unprivileged_userns to 0.",
)

_LOG_TAIL = 1 << 20
_BLOCK = 1 << 16


class ClosedError(Exception):
    """The sandbox was closed, so whoever was using it should give up."""


class Process:
    """A program in a sandbox."""

    def __init__(self, log: int, control: socket.socket) -> None:
        self._log, self._control = log, control
        self._status: int | None = None
        self._lock = threading.Lock()

    def status(self, wait: float = 0) -> int | None:
        """The exit status: None while the program runs, and negative for a signal."""
        if self._status is None and select.select([self._control], [], [], wait)[0]:
            with self._lock:
                if self._status is None:
                    self._status = int(self._control.recv(16) or -9)
        return self._status

    def log(self) -> str:
        """The end of the program's output."""
        size = os.fstat(self._log).st_size
        return os.pread(self._log, _LOG_TAIL, max(0, size - _LOG_TAIL)).decode(errors="replace")

    def stop(self) -> None:
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)
        self.status(wait=60)

    def release(self) -> None:
        os.close(self._log)
        self._control.close()


class Sandbox:
    """A set of private namespaces. Its programs end when it is closed, or when this process ends in any way."""

    def __init__(self, name: str, addresses: Sequence[str], files: Files) -> None:
        if sys.platform != "linux":
            raise unavailable(f"this is {sys.platform}")
        self._lock = threading.Lock()
        self._processes: list[Process] = []
        self._relayed: list[socket.socket] = []
        self.closed = False
        self._connection, theirs = socket.socketpair()
        # The package's own __init__ is skipped: the guest needs the standard library alone, and starts sooner.
        package = f"types.ModuleType('trustygen'); m.__path__ = [{str(Path(__file__).parents[2])!r}]"
        code = f"import sys, types; sys.modules['trustygen'] = m = {package}; "
        code += "import trustygen.lab.deep.guest as g; g.main()"
        with theirs:
            self._guest = subprocess.Popen(
                [sys.executable, "-I", "-S", "-B", "-c", code, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        try:
            self._ask((name, list(addresses), dict(files)))
        except KeyboardInterrupt:
            self.release()
            raise
        except (OSError, ClosedError) as error:
            self.release()
            raise unavailable(getattr(error, "strerror", None) or str(error) or "it ended at once") from error

    def start(self, launch: Launch) -> Process:
        log = os.memfd_create(launch.name)
        fcntl.fcntl(log, fcntl.F_SETFL, os.O_APPEND)
        ours, theirs = socket.socketpair()
        process = Process(log, ours)
        self._processes.append(process)
        with theirs:
            try:
                self._ask(("start", launch), log, theirs.fileno())
            except OSError as error:
                os.write(log, f"{CANNOT_START}: {error}\n".encode(errors="replace"))
        return process

    def connect(self, address: tuple[str, int] | str, timeout: float) -> socket.socket:
        """A connection to a port of the sandbox's network, or to a Unix socket among its files."""
        opened = self._socket(address if isinstance(address, str) else None)
        try:
            opened.settimeout(timeout)
            if not isinstance(address, str):
                opened.connect(address)
        except OSError:
            opened.close()
            raise
        return opened

    def create(self, path: str) -> BinaryIO:
        """A new file of the machine, for what is too large to send at once. It is in memory, and ends with it."""
        return os.fdopen(self._ask(("create", path))[0], "r+b")

    def relay(self, address: tuple[str, int], to: Sandbox) -> None:
        """Pass connections that programs here make to `address` on to the same address in another sandbox."""
        listener = self._socket(None)
        self._relayed.append(listener)
        listener.bind(address)
        listener.listen()

        def accept() -> None:
            with suppress(OSError, ClosedError):
                while True:
                    near = listener.accept()[0]
                    try:
                        far = to.connect(address, 10)
                    except OSError:
                        near.close()
                        continue
                    far.settimeout(None)
                    self._relayed += (near, far)
                    for pair in ((near, far), (far, near)):
                        threading.Thread(target=_copy, args=pair, daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()

    def seconds_starved(self) -> float:
        """The total time for which the sandbox's present threads have waited for a processor."""
        total = 0
        for pid in process_family(self._guest.pid):
            with suppress(OSError):
                for task in Path(f"/proc/{pid}/task").iterdir():
                    total += int((task / "schedstat").read_text().split()[1])
        return total / 1e9

    def close(self) -> None:
        """End every program. Threads that use the sandbox get ClosedError."""
        self.closed = True
        for opened in (self._connection, *self._relayed):
            with suppress(OSError):
                opened.shutdown(socket.SHUT_RDWR)
        self._guest.wait()

    def release(self) -> None:
        """Close the sandbox, and free the logs. No other thread may be using it."""
        self.close()
        for opened in (self._connection, *self._relayed):
            opened.close()
        while self._processes:
            self._processes.pop().release()

    def _socket(self, path: str | None) -> socket.socket:
        return socket.socket(fileno=self._ask(("socket", path))[0])

    def _ask(self, request: object, *descriptors: int) -> list[int]:
        with self._lock:
            try:
                send(self._connection, request, *descriptors)
                error, received = receive(self._connection)
            except (EOFError, OSError) as lost:
                raise ClosedError from lost
        if error:
            raise error
        return received


def unavailable(reason: str) -> OperationError:
    message = f"the deep check needs Linux user namespaces, and cannot make them here ({reason})"
    hint = (
        "run it on Linux, outside an unprivileged container; "
        "on Ubuntu 24.04, first `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`"
    )
    return OperationError(NO_USER_NAMESPACES.error(message, hint=hint))


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while block := source.recv(_BLOCK):
            target.sendall(block)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
