"""One unary gRPC call over a Unix socket. The standard library has no HTTP/2, and a call needs little of it."""

import socket
import struct

from .protobuf import Message
from .web import Unreachable, connect_unix

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _GO_AWAY, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
_END_STREAM = _ACK = 1
_END_HEADERS = 4
_INITIAL_WINDOW_SIZE = 4
_WINDOW = 2**30  # larger than any reply, so that flow control never stalls one
_STREAM = 1


class Refused(Unreachable):
    """The server answered with an error. Its text is in compressed headers, which are not decoded."""


def call(path: str, method: str, request: bytes, timeout: float) -> Message:
    """`method` is `package.Service/Method`."""
    headers = (
        (":method", "POST"),
        (":scheme", "http"),
        (":path", "/" + method),
        (":authority", "localhost"),
        ("content-type", "application/grpc"),
        ("te", "trailers"),
    )
    frames = (
        _frame(_SETTINGS, 0, 0, struct.pack(">HI", _INITIAL_WINDOW_SIZE, _WINDOW)),
        _frame(_WINDOW_UPDATE, 0, 0, struct.pack(">I", _WINDOW)),
        _frame(_HEADERS, _END_HEADERS, _STREAM, b"".join(_literal_header(*header) for header in headers)),
        _frame(_DATA, _END_STREAM, _STREAM, struct.pack(">BI", 0, len(request)) + request),
    )
    try:
        with connect_unix(path, timeout) as connection:
            connection.sendall(_PREFACE + b"".join(frames))
            reply = _read_reply(connection)
        if not reply:
            raise Refused("the runtime refuses " + method)
        return Message(reply[5:])
    except (OSError, ValueError) as error:
        raise Unreachable(error) from error


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def _literal_header(name: str, value: str) -> bytes:
    """HPACK without indexing or Huffman coding, for texts under 127 bytes."""
    return b"\0" + b"".join(bytes([len(text)]) + text.encode() for text in (name, value))


def _read_reply(connection: socket.socket) -> bytes:
    parts = []
    with connection.makefile("rb") as stream:
        while True:
            header = stream.read(9)
            if len(header) < 9 or header[3] in (_RESET, _GO_AWAY):
                raise Unreachable("the runtime closed the connection")
            kind, flags = header[3], header[4]
            payload = stream.read(int.from_bytes(header[:3], "big"))
            if kind == _DATA:
                parts.append(payload)
            if kind in (_SETTINGS, _PING) and not flags & _ACK:
                connection.sendall(_frame(kind, _ACK, 0, payload if kind == _PING else b""))
            elif kind in (_DATA, _HEADERS) and flags & _END_STREAM:
                return b"".join(parts)
