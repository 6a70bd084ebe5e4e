"""The resolver that Compute Engine offers at the metadata server's address. It never asks another server."""

from __future__ import annotations

import contextlib
import socketserver
import struct
import threading
from collections.abc import Mapping
from ipaddress import IPv4Address
from typing import TYPE_CHECKING

from trustygen.localcloud.machines import Machines

if TYPE_CHECKING:
    from typing_extensions import Self

_HEADER = struct.Struct("!HHHHHH")
_A, _PTR, _INTERNET = 1, 12, 1
_NO_ERROR, _FORMAT_ERROR, _NO_SUCH_NAME = 0, 1, 3
_IS_REPLY, _RECURSION_DESIRED, _RECURSION_AVAILABLE = 0x8000, 0x0100, 0x0080
_POINTER_TO_QUESTION = 0xC000 | _HEADER.size
_TTL = 30


class DnsServer:
    """Knows the machines, the metadata server, and `names`, which stand for the outside world."""

    def __init__(
        self, machines: Machines, address: str = "127.0.0.1", port: int = 0, names: Mapping[str, str] | None = None
    ) -> None:
        self.machines, self.address, self.port = machines, address, port
        self.names = dict(names or {})
        self.questions: list[str] = []
        self._listeners: list[socketserver.BaseServer] = []

    def start(self) -> Self:
        """Bind in the calling thread, for TCP and UDP; serve in the background."""
        self._listeners = self._bind()
        for listener in self._listeners:
            threading.Thread(target=listener.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def stop(self) -> None:
        while self._listeners:
            listener = self._listeners.pop()
            listener.shutdown()
            listener.server_close()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def answer(self, query: bytes) -> bytes | None:
        """None for what is not a query at all."""
        if len(query) < _HEADER.size:
            return None
        identifier, flags, count = _HEADER.unpack_from(query)[:3]
        if flags & _IS_REPLY:
            return None
        flags = _IS_REPLY | _RECURSION_AVAILABLE | (flags & _RECURSION_DESIRED)
        question = _question(query) if count == 1 else None
        if question is None:
            return _HEADER.pack(identifier, flags | _FORMAT_ERROR, 0, 0, 0, 0)
        name, kind, end = question
        self.questions.append(name)
        records = self._records().get(name)
        status = _NO_SUCH_NAME if records is None else _NO_ERROR
        data = (records or {}).get(kind)
        reply = _HEADER.pack(identifier, flags | status, 1, 1 if data else 0, 0, 0) + query[_HEADER.size : end]
        if data:
            reply += struct.pack("!HHHIH", _POINTER_TO_QUESTION, kind, _INTERNET, _TTL, len(data)) + data
        return reply

    def _records(self) -> dict[str, dict[int, bytes]]:
        addresses = {"metadata": self.address, "metadata.google.internal": self.address}
        records = {}
        for machine in self.machines:
            for name in (machine.name, machine.hostname, f"{machine.name}.c.{machine.project}.internal"):
                addresses[name] = machine.address
            labels = b"".join(bytes([len(label)]) + label for label in machine.hostname.encode().split(b"."))
            records[IPv4Address(machine.address).reverse_pointer] = {_PTR: labels + b"\0"}
        for name, address in (addresses | self.names).items():
            records[name.lower().rstrip(".")] = {_A: IPv4Address(address).packed}
        return records

    def _bind(self) -> list[socketserver.BaseServer]:
        while True:
            tcp = _TcpListener((self.address, self.port), _TcpHandler)
            try:
                udp = _UdpListener((self.address, tcp.server_address[1]), _UdpHandler)
            except OSError:
                tcp.server_close()
                if self.port:
                    raise
                continue  # a port that is free for TCP may be taken for UDP
            tcp.owner = udp.owner = self
            self.port = tcp.server_address[1]
            return [tcp, udp]


def _question(query: bytes) -> tuple[str, int, int] | None:
    """The name, the kind of record, and where the question ends."""
    labels, offset = [], _HEADER.size
    while offset < len(query) and 0 < (length := query[offset]) < 64:
        labels.append(query[offset + 1 : offset + 1 + length])
        offset += 1 + length
    if offset + 5 > len(query) or query[offset]:
        return None
    name = b".".join(labels).decode("ascii", errors="replace").lower()
    return name, int.from_bytes(query[offset + 1 : offset + 3], "big"), offset + 5


class _TcpListener(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    owner: DnsServer


class _UdpListener(socketserver.UDPServer):
    owner: DnsServer


class _TcpHandler(socketserver.StreamRequestHandler):
    server: _TcpListener
    timeout = 30

    def handle(self) -> None:
        with contextlib.suppress(OSError):
            while reply := self.server.owner.answer(self.rfile.read(int.from_bytes(self.rfile.read(2), "big"))):
                self.wfile.write(len(reply).to_bytes(2, "big") + reply)


class _UdpHandler(socketserver.BaseRequestHandler):
    server: _UdpListener

    def handle(self) -> None:
        query, connection = self.request
        if reply := self.server.owner.answer(query):
            with contextlib.suppress(OSError):
                connection.sendto(reply, self.client_address)
