"""The base of the local servers, and a small threaded HTTP server that logs its requests."""

from __future__ import annotations

import contextlib
import json
import socket
import socketserver
import threading
import traceback
from http.server import BaseHTTPRequestHandler
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

from trustygen.lab.localcloud.messages import HttpError, Request, Response

if TYPE_CHECKING:
    from typing_extensions import Self


class BackgroundServer:
    """A server that listens between `start` and `stop`, or inside a `with` block."""

    def __init__(self, address: str, port: int) -> None:
        self.address, self.port = address, port
        self.stopping = threading.Event()
        self._listeners: list[socketserver.TCPServer] = []

    def _bind(self) -> list[socketserver.TCPServer]:
        raise NotImplementedError

    def start(self) -> Self:
        """Bind in the calling thread, and so in its network namespace; serve in the background."""
        self.stopping.clear()
        self._listeners = self._bind()
        for listener in self._listeners:
            self.port = listener.server_address[1]
            threading.Thread(target=listener.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def stop(self) -> None:
        self.stopping.set()
        while self._listeners:
            listener = self._listeners.pop()
            listener.shutdown()
            listener.server_close()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()


class Server(BackgroundServer):
    """An HTTP server whose subclasses answer in `handle`."""

    def __init__(self, address: str = "127.0.0.1", port: int = 0) -> None:
        super().__init__(address, port)
        self.requests: list[Request] = []  # in order of arrival; large bodies are left out

    def handle(self, request: Request) -> Response:
        """Answer, or raise HttpError. Each connection calls this from its own thread."""
        raise NotImplementedError

    @property
    def url(self) -> str:
        return f"http://{self.address}:{self.port}"

    def _bind(self) -> list[socketserver.TCPServer]:
        return [_Listener(self)]

    def answer(self, request: Request) -> Response:
        """Call `handle`, and turn every error into a response."""
        try:
            return self.handle(request)
        except HttpError as error:
            return error.response()
        except json.JSONDecodeError:
            return HttpError(400, "parseError", "The body is not JSON.").response()
        except Exception:
            # Not a status that clients retry: a mistake here should surface at once.
            return HttpError(501, "localCloudError", traceback.format_exc()).response()


class _Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, owner: Server) -> None:
        self.owner = owner
        self.connections: set[socket.socket] = set()
        super().__init__((owner.address, owner.port), _Handler)

    def server_close(self) -> None:
        super().server_close()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Listener

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            with contextlib.suppress(OSError, ValueError):  # the client went away, or does not speak HTTP
                super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def log_message(self, format: str, *args: Any) -> None:
        """Print nothing: requests go to `Server.requests`."""

    def _serve(self) -> None:
        owner = self.server.owner
        path, _, query = self.path.partition("?")
        request = Request(
            method=self.command,
            path=path,
            query=dict(parse_qsl(query, keep_blank_values=True)),
            headers={name.lower(): value for name, value in self.headers.items()},
            body=self._read_body(),
            caller=self.client_address[0],
            raw_query=query,
        )
        logged = request.for_log()
        owner.requests.append(logged)
        response = owner.answer(request)
        logged.status = response.status
        self._send(response)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def _read_body(self) -> bytes:
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            return self._read_exactly(int(self.headers.get("Content-Length") or 0))
        chunks = []
        while size := int(self.rfile.readline().split(b";")[0], 16):
            chunks.append(self._read_exactly(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _read_exactly(self, size: int) -> bytes:
        content = self.rfile.read(size)
        if len(content) != size:
            raise ConnectionError("the request was cut short")
        return content

    def _send(self, response: Response) -> None:
        self.send_response(response.status)
        for name, value in {"Content-Length": str(memoryview(response.body).nbytes), **response.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            response.write_body(self.wfile)
