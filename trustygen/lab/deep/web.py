"""HTTP to the programs in a sandbox."""

from __future__ import annotations

import json
import os
import ssl
from collections.abc import Mapping
from http.client import HTTPConnection, HTTPException
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from trustygen.lab.deep.sandbox import Sandbox

_TIMEOUT = 60


class Reply(NamedTuple):
    status: int  # 0: no answer
    text: str

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def data(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.text))
        except (ValueError, TypeError):
            return {}

    @property
    def message(self) -> str:
        """The reply's error text. For a health endpoint that is only the failing checks."""
        failing = [line for line in self.text.splitlines() if line.startswith("[-]")]
        return str(self.data.get("message") or "; ".join(failing) or self.text)


class Client:
    """An HTTP client that verifies no server, as no other can listen there. `credentials` are in PEM."""

    def __init__(self, sandbox: Sandbox, base: str = "", credentials: bytes = b"") -> None:
        self._sandbox, self._base = sandbox, base
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._context.check_hostname, self._context.verify_mode = False, ssl.CERT_NONE
        self._context.set_ciphers("DEFAULT")
        if credentials:
            with os.fdopen(os.memfd_create("credentials"), "wb", buffering=0) as stream:
                stream.write(credentials)
                self._context.load_cert_chain(f"/proc/self/fd/{stream.fileno()}")

    def request(
        self,
        path: str,
        method: str = "GET",
        body: object = None,
        unix_socket: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Reply:
        url = urlsplit(self._base + quote(path, safe="%/:?=&[]"))  # it may hold a name that the server refused
        connection = HTTPConnection(url.netloc)
        try:
            connection.sock = self._sandbox.connect(unix_socket or (str(url.hostname), url.port or 80), _TIMEOUT)
            if url.scheme == "https":
                connection.sock = self._context.wrap_socket(connection.sock)
            content = body if isinstance(body, bytes | None) else json.dumps(body, default=str).encode()
            kind = "application/apply-patch+yaml" if method == "PATCH" else "application/json"
            headers = {"Content-Type": kind, **(headers or {})}
            connection.request(method, url._replace(scheme="", netloc="").geturl(), content, headers)
            response = connection.getresponse()
            return Reply(response.status, response.read().decode(errors="replace"))
        except (OSError, HTTPException) as error:
            return Reply(0, getattr(error, "strerror", None) or str(error))
        finally:
            connection.close()
