"""The host's side of exec_server.py. As a program, its arguments are QEMU's PID, the guest's address and a command."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import socket
import sys
import termios
import threading
import tty
from collections.abc import Callable, Iterator, Sequence

from trustygen.lab import linux
from trustygen.lab.rehearse.vm.exec_server import EXIT, PORT, REQUEST, STDERR, STDIN, Channel, write_all

LOST = 255  # as ssh exits
_ATTEMPTS = 600


def run_command(
    connection: socket.socket,
    arguments: Sequence[str],
    on_output: Callable[[int, bytes], None],
    stdin: int | None = None,
    window: tuple[int, int] | None = None,
) -> int:
    """Run a command and return its status. With a `window` of rows and columns, it runs on a terminal."""
    channel = Channel(connection)
    # Latin-1 carries any bytes through JSON.
    request = {"arguments": [os.fsencode(word).decode("latin-1") for word in arguments], "window": window}
    channel.send(REQUEST, json.dumps(request).encode())
    if stdin is None:
        channel.send(STDIN, b"")
    else:
        threading.Thread(target=channel.forward, args=(stdin, STDIN), daemon=True).start()
    while (frame := channel.receive())[0] != EXIT:
        on_output(*frame)
    return frame[1][0]


def connect(address: str, has_ended: Callable[[float], bool]) -> socket.socket:
    """Wait for a guest that is still starting. `has_ended` waits that many seconds for its power to go."""
    for _ in range(_ATTEMPTS):
        with contextlib.suppress(OSError):
            connection = socket.create_connection((address, PORT), timeout=1)
            connection.settimeout(None)
            return connection
        if has_ended(1):
            raise ConnectionError("it has stopped")
    raise ConnectionError("its network is not up; see `trustygen logs`")


@contextlib.contextmanager
def _terminal() -> Iterator[tuple[int, int] | None]:
    """If this process has a terminal, make it raw and give its size."""
    if not (os.isatty(0) and os.isatty(1)):
        yield None
        return
    size, before = os.get_terminal_size(), termios.tcgetattr(0)
    tty.setraw(0)
    try:
        yield size.lines, size.columns
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)


def main() -> None:
    pid, address, *arguments = sys.argv[1:]
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    try:
        qemu = os.pidfd_open(int(pid))

        def has_ended(seconds: float | None) -> bool:
            return bool(select.select([qemu], [], [], seconds)[0])

        def hang_up_with_qemu() -> None:
            """Shut the connection when QEMU ends: a machine that loses power closes none."""
            has_ended(None)
            connection.shutdown(socket.SHUT_RD)

        with linux.in_network_of(int(pid)):
            connection = connect(address, has_ended)
        threading.Thread(target=hang_up_with_qemu, daemon=True).start()
        with _terminal() as window:
            status = run_command(
                connection, arguments, lambda kind, data: write_all(1 + (kind == STDERR), data), 0, window
            )
    except OSError as error:
        print(f"cannot reach the virtual machine: {error}", file=sys.stderr)
        status = LOST
    sys.exit(status)
