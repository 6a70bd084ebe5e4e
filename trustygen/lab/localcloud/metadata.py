"""Compute Engine's metadata server. Each caller sees the machine that has its address."""

from __future__ import annotations

import hashlib
import json
import math
import re
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from trustygen.lab.localcloud.identity import identity_token
from trustygen.lab.localcloud.machines import GUEST_QUERIES_PER_MINUTE, Machine, Machines
from trustygen.lab.localcloud.messages import HttpError, Request, Response
from trustygen.lab.localcloud.metadata_tree import as_json, find, listing, tree_of
from trustygen.lab.localcloud.server import Server

_ROOT = "/computeMetadata/v1/"
_GUEST_ATTRIBUTES = "instance/guest-attributes/"
_TOKEN = re.compile(r"instance/service-accounts/([^/]+)/(token|identity)")
_LARGEST_GUEST_ATTRIBUTE = 256 * 1024
_POLL_SECONDS = 0.1


class MetadataServer(Server):
    def __init__(self, machines: Machines, address: str = "127.0.0.1", port: int = 0) -> None:
        super().__init__(address, port)
        self.machines = machines
        self.clock: Callable[[], float] = time.monotonic  # of the rate limit

    def handle(self, request: Request) -> Response:
        try:
            return self._route(request)
        except HttpError as error:
            return _reply(error.message + "\n", "text/html; charset=UTF-8", error.status)

    def _route(self, request: Request) -> Response:
        if request.path == "/":
            return _reply("computeMetadata/\n")
        headers = request.headers
        # cloud-init 0.7.5 sends the older header.
        if headers.get("metadata-flavor") != "Google" and headers.get("x-google-metadata-request") != "True":
            raise HttpError(403, "forbidden", "The header Metadata-Flavor: Google is missing.")
        if "x-forwarded-for" in headers:
            raise HttpError(403, "forbidden", "Requests that came through a proxy are refused.")
        if not request.path.startswith(_ROOT):
            raise HttpError(404, "notFound", "Not found.")
        machine, path = self._machine(request), unquote(request.path.removeprefix(_ROOT))
        if path.startswith(_GUEST_ATTRIBUTES):
            return self._guest_attribute(request, machine, path.removeprefix(_GUEST_ATTRIBUTES))
        if request.method not in ("GET", "HEAD"):
            raise HttpError(405, "methodNotAllowed", "Only guest attributes can be written.")
        if account := _TOKEN.fullmatch(path):
            if not machine.service_account or account[1] not in ("default", machine.service_account):
                raise HttpError(404, "notFound", "The machine has no such service account.")
            if account[2] == "identity":
                if not (audience := request.query.get("audience")):
                    raise HttpError(400, "invalid", "An identity token needs an audience.")
                return _reply(identity_token(machine, audience, full=request.query.get("format") == "full"))
            token = {"access_token": machine.token, "expires_in": 3599, "token_type": "Bearer"}
            return _reply(_compact(token), "application/json")
        if request.query.get("wait_for_change", "").lower() == "true":
            self._wait_for_change(request, path)
        return _present(request, self._value(request, path))

    def _machine(self, request: Request) -> Machine:
        machine = self.machines.at(request.caller)
        if machine is None:
            raise HttpError(403, "forbidden", f"No machine has the address {request.caller}.")
        return machine

    def _value(self, request: Request, path: str) -> Any:
        return find(tree_of(self._machine(request)), path)

    def _wait_for_change(self, request: Request, path: str) -> None:
        timeout = request.query.get("timeout_sec")
        if timeout is not None and not timeout.isdecimal():
            raise HttpError(400, "invalid", "timeout_sec must be a whole number.")
        deadline = time.monotonic() + (math.inf if timeout is None else int(timeout))
        first = self._value(request, path)
        if request.query.get("last_etag") not in (None, _etag(first)):
            return
        while time.monotonic() < deadline and self._value(request, path) == first:
            if self.stopping.wait(_POLL_SECONDS):
                return

    def _guest_attribute(self, request: Request, machine: Machine, key: str) -> Response:
        if not machine.has_guest_attributes:
            raise HttpError(403, "forbidden", "Guest attributes are disabled.")
        if not machine.admit_guest_query(self.clock(), GUEST_QUERIES_PER_MINUTE):
            raise machine.throttled(429)
        if request.method == "GET":
            tree: dict[str, dict[str, str]] = defaultdict(dict)
            for name, value in list(machine.guest_attributes.items()):
                namespace, _, leaf = name.partition("/")
                tree[namespace][leaf] = value
            return _present(request, find(tree, key))
        if not re.fullmatch(r"[\w.-]{1,128}/[\w.-]{1,128}", key, re.ASCII):
            raise HttpError(400, "invalid", "A guest attribute is named NAMESPACE/KEY.")
        if request.method == "DELETE":
            machine.guest_attributes.pop(key, None)
        elif request.method != "PUT":
            raise HttpError(405, "methodNotAllowed", "Guest attributes are written with PUT.")
        elif len(request.body) > _LARGEST_GUEST_ATTRIBUTE:
            raise HttpError(400, "invalid", "The value is too large.")
        else:
            machine.guest_attributes[key] = request.body.decode(errors="replace")
        return _reply("")


def _present(request: Request, value: Any) -> Response:
    is_folder = isinstance(value, dict | list)
    if is_folder and not request.path.endswith("/"):
        query = f"?{request.raw_query}" if request.raw_query else ""
        return _reply("", status=301, Location=f"{request.path}/{query}")
    recursive = request.query.get("recursive", "").lower() == "true"
    if is_folder and not recursive:
        return _reply(listing(value), ETag=_etag(value))
    if is_folder or request.query.get("alt") == "json":
        return _reply(_compact(as_json(value)), "application/json", ETag=_etag(value))
    text = "".join(f"{item}\n" for item in value) if isinstance(value, tuple) else str(value)
    return _reply(text, ETag=_etag(value))


def _reply(text: str, content_type: str = "application/text", status: int = 200, **headers: str) -> Response:
    return Response(status, text.encode(), {"Metadata-Flavor": "Google", "Content-Type": content_type, **headers})


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), sort_keys=True)


def _etag(value: Any) -> str:
    return hashlib.sha256(_compact(value).encode()).hexdigest()[:16]
