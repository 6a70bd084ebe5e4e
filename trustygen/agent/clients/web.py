"""HTTP requests over TCP, TLS and Unix sockets. They never go through a proxy."""

import contextlib
import http.client
import re
import socket
import ssl
from urllib.parse import urlsplit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping
    from typing import Any

HEALTHY, UNHEALTHY, TIMED_OUT = "healthy", "unhealthy", "timed out"


class Unreachable(Exception):
    """A server gave no usable answer."""

    def __init__(self, reason: object, connected: bool = False, untrusted: bool = False) -> None:
        super().__init__(str(reason))
        self.connected = connected
        self.untrusted = untrusted or getattr(reason, "reason", "") == "CERTIFICATE_VERIFY_FAILED"
        self.timed_out = isinstance(reason, socket.timeout)


def tls_context(ca: "str | None" = None, certificate: "str | None" = None, key: "str | None" = None) -> ssl.SSLContext:
    """Without `ca`, any server is accepted."""
    context = ssl.SSLContext(getattr(ssl, "PROTOCOL_TLS_CLIENT", None) or ssl.PROTOCOL_SSLv23)
    context.check_hostname = False  # Python 3.4 cannot match addresses, so `connect` does it
    context.verify_mode = ssl.CERT_REQUIRED if ca else ssl.CERT_NONE
    try:
        if ca:
            context.load_verify_locations(ca)
        if certificate:
            context.load_cert_chain(certificate, key)
    except OSError as error:
        raise Unreachable("cannot load {}: {}".format(certificate or ca, error)) from error
    return context


def server_context(verify_mode: "ssl.VerifyMode", ca: str, certificate: str, key: str) -> ssl.SSLContext:
    context = ssl.SSLContext(getattr(ssl, "PROTOCOL_TLS_SERVER", None) or ssl.PROTOCOL_SSLv23)
    context.verify_mode = verify_mode
    context.load_verify_locations(ca)
    context.load_cert_chain(certificate, key)
    return context


def connect(
    host: str, port: int, context: "ssl.SSLContext | None", timeout: float, connect_timeout: float
) -> socket.socket:
    """A connection, over TLS if there is a context. Raises Unreachable."""
    connection = None
    try:
        connection = socket.create_connection((host, port), min(timeout, connect_timeout))
        connection.settimeout(timeout)
        if context:
            connection = context.wrap_socket(connection, server_hostname=None if is_address(host) else host)
            if context.verify_mode == ssl.CERT_REQUIRED and not _is_for(connection.getpeercert(), host):
                connection.close()
                raise Unreachable("the certificate is not for " + host, untrusted=True)
    except OSError as error:
        if connection:
            connection.close()
        raise Unreachable(error, connection is not None) from error
    return connection


def is_address(host: str) -> bool:
    return bool(re.match(r"[\d.]+$|.*:", host))


def connect_unix(path: str, timeout: float) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    connection.settimeout(timeout)
    try:
        connection.connect(path)
    except OSError:
        connection.close()
        raise
    return connection


class Client:
    """Requests to one server, each on a connection of its own."""

    def __init__(
        self,
        url: str,
        context: "ssl.SSLContext | None" = None,
        headers: "Mapping[str, str] | None" = None,
        unix_socket: "str | None" = None,
        connect_timeout: float = float("inf"),
    ) -> None:
        parts = urlsplit(url)
        is_tls = parts.scheme == "https"
        self.host, self._port = parts.hostname or "", parts.port or (443 if is_tls else 80)
        self._prefix = parts.path.rstrip("/") + ("?" + parts.query if parts.query else "")
        self._context = (context or tls_context()) if is_tls else None
        self._headers, self._unix_socket = dict(headers or {}), unix_socket
        self._connect_timeout = connect_timeout

    @contextlib.contextmanager
    def stream(
        self, method: str, path: str, body: "bytes | None" = None, timeout: float = 10, content_type: str = ""
    ) -> "Iterator[http.client.HTTPResponse]":
        connection = http.client.HTTPConnection(self.host, self._port)
        headers = dict(self._headers, **({"Content-Type": content_type} if content_type else {}))
        try:
            if self._unix_socket:
                connection.sock = connect_unix(self._unix_socket, timeout)
            else:
                connection.sock = connect(self.host, self._port, self._context, timeout, self._connect_timeout)
            connection.request(method, self._prefix + path or "/", body, headers)
            with connection.getresponse() as response:
                yield response
        except (OSError, http.client.HTTPException) as error:
            raise Unreachable(error, connection.sock is not None) from error
        finally:
            connection.close()

    def request(
        self, method: str, path: str, body: "bytes | None" = None, timeout: float = 10, content_type: str = ""
    ) -> "tuple[int, bytes]":
        with self.stream(method, path, body, timeout, content_type) as response:
            return response.status, response.read()


def lines_of(response: http.client.HTTPResponse) -> "Iterator[bytes]":
    """The body's lines, without their ends. Python 3.4's own readline takes a byte at a time."""
    rest = b""
    for block in iter(lambda: response.read(2**18), b""):
        lines = (rest + block).split(b"\n")
        rest = lines.pop()
        yield from lines
    if rest:
        yield rest


def _is_for(certificate: "Any", host: str) -> bool:
    names, wanted = certificate.get("subjectAltName", ()), (host, "*." + host.partition(".")[2])
    return any(kind in ("DNS", "IP Address") and name.lower() in wanted for kind, name in names)


def probe(url: str, timeout: float, also_healthy: int = 200) -> str:
    """HEALTHY, UNHEALTHY or TIMED_OUT. A 401 is from a live server whose owner has turned anonymous requests off."""
    try:
        status, _ = Client(url).request("GET", "", timeout=timeout)
    except Unreachable as error:
        return TIMED_OUT if error.timed_out else UNHEALTHY
    return HEALTHY if status in (200, 401, also_healthy) else UNHEALTHY
