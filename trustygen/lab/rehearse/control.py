"""How commands talk to a hub: a line of JSON each way, over a socket in the state folder."""

from __future__ import annotations

import json
import socket
import socketserver
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from trustygen.atomic import opened_folder
from trustygen.errors import InputError, OperationError, TrustygenError
from trustygen.findings import Finding
from trustygen.lab.rehearse.tools import SANDBOX_FAILED

SOCKET = "control"
_ADDRESS = f"/proc/self/fd/{{}}/{SOCKET}"  # through the open folder, as a socket's path may have 107 bytes at most
READY = "ready"  # the line that a hub prints once it listens


def call(state: Path, action: str, **arguments: Any) -> Any:
    try:
        with opened_folder(state) as folder, socket.socket(socket.AF_UNIX) as connection:
            connection.connect(_ADDRESS.format(folder))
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

    with opened_folder(state) as folder:
        server = socketserver.ThreadingUnixStreamServer(_ADDRESS.format(folder), Handler)
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, daemon=True).start()
