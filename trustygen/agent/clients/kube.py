"""A small client of the Kubernetes API."""

import json
import os
import re
from urllib.parse import urlencode

from ..base.machine import PKI, Machine
from ..base.system import read_text, to_text
from .web import Client, Unreachable, tls_context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_CONNECT_SECONDS, _SECONDS, _WEBHOOK_SECONDS = 2, 10, 40
_UNSAFE_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class ApiError(Unreachable):
    def __init__(self, status: int, message: str) -> None:
        super().__init__("status {}: {}".format(status, message))
        self.status = status


def kubelet_certificate(machine: Machine) -> "tuple[str, str] | None":
    """The files of the certificate and key that kubelet uses. It asks for its own where the master is not ours."""
    own = machine.path(machine["KUBELET_CERT_DIR"], "kubelet-client")
    given = [(machine.path(PKI, "kubelet.crt"), machine.path(PKI, "kubelet.key"))]
    requested = [(own + "-current.pem", own + "-current.pem"), (own + ".crt", own + ".key")]
    pairs = requested + given if machine.has_external_master else given + requested
    return next((pair for pair in pairs if read_text(pair[0])), None)


class Api:
    """Every method raises Unreachable, or its kind ApiError."""

    def __init__(self, client: Client) -> None:
        self._client = client

    @classmethod
    def as_admin(cls, machine: Machine) -> "Api":
        """A master's own API server. That of an old saltbase tree asks for no credentials."""
        if machine["LOCAL_API"].startswith("http:"):
            return cls(Client(machine["LOCAL_API"]))
        paths = [machine.path(PKI, name) for name in ("ca.crt", "addon-manager.crt", "addon-manager.key")]
        return cls(Client(machine["LOCAL_API"], tls_context(*paths)))

    @classmethod
    def as_kubelet(cls, machine: Machine) -> "Api":
        certificate, former_ca = kubelet_certificate(machine), machine.path(PKI, "former.ca.crt")
        context = tls_context(machine.path(PKI, "ca.crt"), *(certificate or ()))
        if os.path.exists(former_ca):  # in a rotation the API's chain ends there, and openssl 1.0.1 follows it
            context.load_verify_locations(former_ca)
        token = "" if certificate else read_text(machine.path(PKI, "kubelet-token")).strip()
        headers = {"Authorization": "Bearer " + token} if token else {}
        # A master that has just appeared is found sooner by a new connection than by TCP's own retries.
        return cls(Client(machine["API_SERVER"], context, headers, connect_timeout=_CONNECT_SECONDS))

    def answers(self, path: str) -> bool:
        try:
            return self._client.request("GET", path)[0] == 200
        except Unreachable:
            return False

    def send(self, method: str, path: str, body: "Any" = None, outlast_webhooks: bool = False) -> "Any":
        """A PATCH is a JSON merge patch."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        data = None if body is None else json.dumps(body).encode()
        return self._request(method, path, data, kind, _WEBHOOK_SECONDS if outlast_webhooks else _SECONDS)

    def apply(self, path: str, body: "Any", manager: str) -> "Any":
        """A server-side apply that takes its fields from any other manager."""
        # The server reads this as YAML, which has no surrogate pairs and takes some characters for line breaks.
        text = json.dumps(body, ensure_ascii=False)
        data = _UNSAFE_IN_YAML.sub(lambda match: "\\u{:04x}".format(ord(match.group())), text).encode()
        query = "?force=true&fieldValidation=Strict&fieldManager=" + manager
        return self._request("PATCH", path + query, data, "application/apply-patch+yaml", _WEBHOOK_SECONDS)

    def _request(self, method: str, path: str, data: "bytes | None", kind: str, seconds: int) -> "Any":
        status, reply = self._client.request(method, path, data, seconds, kind)
        try:
            decoded = json.loads(to_text(reply))
        except ValueError:
            raise ApiError(status, to_text(reply)[:200]) from None
        if status >= 300:
            raise ApiError(status, decoded.get("message", ""))
        return decoded

    def attempt(self, method: str, path: str, body: "Any" = None) -> "Any":
        """As `send`, but None if the object does not exist, already exists or has changed meanwhile."""
        try:
            return self.send(method, path, body)
        except ApiError as error:
            if error.status in (404, 409):
                return None
            raise

    def page(self, path: str, query: "dict[str, str]") -> "tuple[list[Any], str]":
        """Some items of a list, and the token that continues it."""
        reply = self.send("GET", path + "?" + urlencode(sorted(query.items())))
        return reply.get("items") or [], reply["metadata"].get("continue", "")  # 1.30 leaves some empty lists out

    def items(self, path: str, **query: str) -> "Iterator[Any]":
        """In small pages, to keep the agent's memory small."""
        query = dict({"limit": "20"}, **query)
        while True:
            items, query["continue"] = self.page(path, query)
            yield from items
            if not query["continue"]:
                return
