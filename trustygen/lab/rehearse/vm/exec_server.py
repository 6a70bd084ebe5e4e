"""Runs the host's commands in a virtual machine. It is copied to the guest's disk, and so keeps to Python 3.4.

A connection carries one command as frames: a kind, a length and that many bytes. The first is a REQUEST, and an empty
STDIN frame ends the input.
"""

import contextlib
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import threading

PORT = 1022
REQUEST, STDIN, STDOUT, STDERR, EXIT = range(5)
_HEADER = struct.Struct("!BI")


class Channel:
    """Frames over a connection. Any thread may send."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._sending = threading.Lock()

    def send(self, kind: int, data: bytes) -> None:
        with self._sending:
            self._connection.sendall(_HEADER.pack(kind, len(data)) + data)

    def receive(self) -> "tuple[int, bytes]":
        kind, size = _HEADER.unpack(self._read(_HEADER.size))
        return kind, self._read(size)

    def forward(self, descriptor: int, kind: int) -> None:
        """Send what can be read from a descriptor, and then an empty frame."""
        with contextlib.suppress(OSError):  # a terminal ends with EIO
            for data in iter(lambda: os.read(descriptor, 1 << 16), b""):
                self.send(kind, data)
        with contextlib.suppress(OSError):
            self.send(kind, b"")

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            part = self._connection.recv(size - len(data))
            if not part:
                raise ConnectionResetError("the other side has gone")
            data += part
        return data


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def _start(arguments: "list[bytes]", window: "list[int] | None") -> "tuple[subprocess.Popen[bytes], dict[int, int]]":
    """Start a command, on a terminal if it has a `window`. Returns it, and a descriptor for each kind of frame."""
    if window:
        import fcntl
        import termios

        master, terminal = os.openpty()
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", window[0], window[1], 0, 0))
        ours, theirs = {STDIN: os.dup(master), STDOUT: master}, [terminal] * 3
        arguments = [b"setsid", b"-c"] + arguments  # noqa: RUF005
    else:
        stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
        ours, theirs = {STDIN: stdin[1], STDOUT: stdout[0], STDERR: stderr[0]}, [stdin[0], stdout[1], stderr[1]]
    process = subprocess.Popen(
        arguments, stdin=theirs[0], stdout=theirs[1], stderr=theirs[2], cwd="/", start_new_session=not window
    )
    for descriptor in set(theirs):
        os.close(descriptor)
    return process, ours


def _feed(channel: Channel, descriptor: int, process: "subprocess.Popen[bytes]") -> None:
    """Pass the client's input on, and hang up on the command if the client leaves first."""
    try:
        with contextlib.suppress(OSError):
            for data in iter(lambda: channel.receive()[1], b""):
                with contextlib.suppress(OSError):  # the command may not read it
                    write_all(descriptor, data)
    finally:
        os.close(descriptor)
    with contextlib.suppress(OSError):
        channel.receive()
    if process.returncode is None:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGHUP)


def answer(connection: socket.socket) -> None:
    with connection, contextlib.suppress(OSError):
        channel = Channel(connection)
        request = json.loads(channel.receive()[1].decode())
        process, descriptors = _start([word.encode("latin-1") for word in request["arguments"]], request["window"])
        threading.Thread(target=_feed, args=(channel, descriptors.pop(STDIN), process), daemon=True).start()
        forwarders = [threading.Thread(target=channel.forward, args=(fd, kind)) for kind, fd in descriptors.items()]
        for forwarder in forwarders:
            forwarder.start()
        for forwarder in forwarders:
            forwarder.join()
        for descriptor in descriptors.values():
            os.close(descriptor)
        status = process.wait()
        channel.send(EXIT, bytes([status if status >= 0 else 128 - status]))
        # Closing with unread input would reset the connection, and the client could lose the last frames.
        while connection.recv(1 << 16):
            pass


def main() -> None:
    """Serve the router, whose address is the first argument. Pods and other machines may not connect."""
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(("", PORT))
    listener.listen(64)
    while True:
        connection, peer = listener.accept()
        if peer[0] == sys.argv[1]:
            threading.Thread(target=answer, args=(connection,), daemon=True).start()
        else:
            connection.close()


if __name__ == "__main__":
    main()
