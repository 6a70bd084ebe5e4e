"""Requests to the Kubernetes API, by path."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from trustygen.cluster.kube.kubeconfig import Connection, read_kubeconfig
from trustygen.errors import OperationError
from trustygen.findings import Code
from trustygen.version import __version__
from trustygen.waiting import retry

API_UNREACHABLE = Code(
    "api-unreachable",
    cause="The Kubernetes API server does not answer, or its certificate is not the cluster's.",
    cure="Run `trustygen status`. From outside the cluster's network, see gce.api_networks and --server.",
)
API_REFUSED = Code(
    "api-refused", cause="The Kubernetes API server refused a request.", cure="The message gives its reason."
)

Json = dict[str, Any]

PAGE_SIZE = 500
_CONNECT_SECONDS, _READ_SECONDS = 5, 30
_BUSY = {429, 500, 502, 503, 504}


class KubeError(OperationError):
    """A failed request. `status` is None without an answer. `reason` is the API's word, such as NotFound."""

    def __init__(self, doing: str, status: int | None, reason: str, detail: str) -> None:
        self.status, self.reason, self.detail = status, reason, detail
        super().__init__((API_REFUSED if status else API_UNREACHABLE).error(f"{doing}: {detail}"))

    @property
    def is_transient(self) -> bool:
        return self.status in _BUSY or self.reason == "Interrupted"


class _PinnedAdapter(HTTPAdapter):
    """Trusts what the kubeconfig trusts, and nothing else."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        super().__init__()

    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        options["ssl_context"] = self._connection.tls
        if self._connection.server_name:
            options["server_hostname"] = self._connection.server_name
        super().init_poolmanager(*arguments, **options)

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """Does nothing, so that requests does not add the public CAs."""


class KubeClient:
    def __init__(self, connection: Connection) -> None:
        self.server = connection.server
        self._session = requests.Session()
        self._session.trust_env = False
        self._session.mount("https://", _PinnedAdapter(connection))
        self._session.headers["User-Agent"] = f"trustygen/{__version__}"
        if connection.token:
            self._session.headers["Authorization"] = f"Bearer {connection.token}"

    @classmethod
    def from_kubeconfig(cls, text: str, server: str | None = None, folder: Path = Path()) -> KubeClient:
        return cls(read_kubeconfig(text, server, folder))

    def __enter__(self) -> KubeClient:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._session.close()

    def get(self, path: str, **params: Any) -> Json:
        return self._object(self._read(path, params))

    def text(self, path: str, **params: Any) -> str:
        return self._read(path, params).content.decode(errors="replace")

    def find(self, path: str, **params: Any) -> Json | None:
        try:
            return self.get(path, **params)
        except KubeError as error:
            if error.status == 404:
                return None
            raise

    def items(self, path: str, **params: Any) -> Iterator[Json]:
        """Every item of a list, a page at a time."""
        params = {"limit": PAGE_SIZE, **params}
        while True:
            page = self.get(path, **params)
            yield from page.get("items") or []
            params["continue"] = page.get("metadata", {}).get("continue")
            if not params["continue"]:
                return

    def post(self, path: str, body: Mapping[str, Any]) -> Json:
        return self._object(self._send("POST", path, {}, json=body))

    def patch(self, path: str, body: Mapping[str, Any]) -> Json:
        headers = {"Content-Type": "application/merge-patch+json"}
        return self._object(self._send("PATCH", path, {}, json=body, headers=headers))

    def delete(self, path: str, **params: Any) -> None:
        """Delete an object, if it exists."""
        try:
            self._send("DELETE", path, params)
        except KubeError as error:
            if error.status != 404:
                raise

    def _read(self, path: str, params: Mapping[str, Any]) -> requests.Response:
        return retry(lambda: self._send("GET", path, params), KubeError, lambda error: error.is_transient, attempts=3)

    def _send(self, method: str, path: str, params: Mapping[str, Any], **options: Any) -> requests.Response:
        timeout = (_CONNECT_SECONDS, _READ_SECONDS)
        try:
            response = self._session.request(
                method, self.server + path, params=params, timeout=timeout, allow_redirects=False, **options
            )
        except requests.RequestException as error:
            raise KubeError(f"cannot reach the API at {self.server}", None, *_cause(error)) from error
        if response.status_code < 300:
            return response
        try:
            status = response.json()
            reason, detail = status.get("reason", ""), status["message"]
        except (ValueError, KeyError, AttributeError):
            reason, detail = "", f"HTTP {response.status_code} {response.text[:300]}".strip()
        raise KubeError(f"the API refused {method} {path}", response.status_code, reason, detail)

    def _object(self, response: requests.Response) -> Json:
        try:
            body = response.json()
        except ValueError:
            body = None
        if not isinstance(body, dict):
            raise KubeError(f"cannot use {self.server}", response.status_code, "", "its answer is not Kubernetes'")
        return body


def _cause(error: requests.RequestException) -> tuple[str, str]:
    if isinstance(error, requests.Timeout):
        return "Timeout", "it did not answer in time"
    if found := re.search(r"certificate verify failed: [^(]+|\[Errno -?\d+\] ([\w ]+)", str(error)):
        return "Unreachable", (found[1] or found[0]).strip()
    return "Interrupted", str(error)
