"""How commands talk to a hub: a line of JSON each way, over a socket in the state folder."""

from __future__ import annotations

import json
import os
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trustygen.errors import InputError, OperationError, TrustygenError
from trustygen.findings import Finding
from trustygen.lab.rehearse.tools import SANDBOX_FAILED

SOCKET = "control"


@contextmanager
def _address(state: Path) -> Iterator[str]:
    """A short path to the socket, wherever the folder is: a socket's path may have 107 bytes at most."""
    descriptor = os.open(state, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET}"
    finally:
        os.close(descriptor)


def call(state: Path, action: str, **arguments: Any) -> Any:
    try:
        with _address(state) as address, socket.socket(socket.AF_UNIX) as connection:
            connection.connect(address)
            connection.sendall(json.dumps([action, arguments]).encode() + b"\n")
            with connection.makefile("rb") as stream:
                reply = json.loads(stream.readline())
    except (OSError, json.JSONDecodeError) as error:
        raise OperationError(SANDBOX_FAILED.error("the rehearsal has ended, or does not answer")) from error
    if "code" in reply:
        kind = InputError if reply["status"] == InputError.exit_status else OperationError
        raise kind(Finding("error", reply["code"], reply["message"], hint=reply["hint"]))
    return reply["result"]


def serve(state: Path, actions: Mapping[str, Callable[..., Any]]) -> None:
    """Answer calls in the background, for as long as this process lives."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            action, arguments = json.loads(self.rfile.readline())
            reply: dict[str, Any]
            try:
                reply = {"result": actions[action](**arguments)}
            except TrustygenError as error:
                reply = {**error.findings[0].as_json(), "status": error.exit_status}
            except Exception as error:
                reply = {**SANDBOX_FAILED.error(f"{action}: {error!r}").as_json(), "status": OperationError.exit_status}
            self.wfile.write(json.dumps(reply).encode() + b"\n")

    with _address(state) as address:
        server = socketserver.ThreadingUnixStreamServer(address, Handler)
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, daemon=True).start()
