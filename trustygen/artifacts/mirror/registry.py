"""Fetches an image for linux/amd64, or a Helm chart, from its registry. ORAS does the logging in."""

from __future__ import annotations

import hashlib
import json
import logging
import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import requests
from oras.auth import get_auth_backend
from oras.container import Container
from urllib3.exceptions import HTTPError

from trustygen.artifacts.downloads import Downloads, Session, cannot_fetch, require_success
from trustygen.compiler.plan.images import DOCKER_HUB, ImageName
from trustygen.errors import OperationError
from trustygen.progress import SILENT

_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_CHART_TYPE = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
_LARGEST_MANIFEST = 4 << 20
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")
_NAME = re.compile(r"[\w.:\[\]-]+/[a-z0-9]+([._/-]+[a-z0-9]+)*(:\w[\w.-]{0,127}|@\w+:\w+)", re.ASCII)
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?")
_UNKNOWN = ("MANIFEST_UNKNOWN", "NAME_UNKNOWN", "NOT_FOUND")  # the last is Harbor's
_QUESTION_SECONDS = (4, 4)
_HUB_LOGIN = "https://index.docker.io/v1/"  # its name in Docker's config.json
SKIP_HINT = "if it is private, log in with `docker login`; or leave it out with --skip-image"

logging.getLogger("oras").addHandler(logging.NullHandler())  # or it prints a refusal that we report ourselves


class Pulled(NamedTuple):
    manifest: str  # the digest that the name stands for
    config: Path
    layers: list[Path]  # as the registry holds them


def pull(name: ImageName, pinned: str | None, downloads: Downloads, stand_ins: Mapping[str, str]) -> Pulled:
    """Download an image, by the digest `pinned` if given. `stand_ins` maps registries to their mirrors' addresses."""
    if not _NAME.fullmatch(str(name)):
        raise cannot_fetch(str(name), "that is not an image's name", "leave it out with --skip-image")
    repository = _Repository(name, downloads, stand_ins)
    try:
        digest = _checked(name.digest or pinned or repository.resolve_tag())
        manifest = repository.manifest(digest)
        if "manifests" in manifest:
            manifest = repository.manifest(_for_our_platform(name, manifest["manifests"]))
        if manifest["schemaVersion"] != 2:
            raise cannot_fetch(str(name), "it has Docker's first manifest format", "give it under artifacts.images")
        config, *layers = (repository.blob(part["digest"]) for part in (manifest["config"], *manifest["layers"]))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise cannot_fetch(str(name), "the registry's answer is not an image's manifest") from error
    return Pulled(digest, config, layers)


def pull_chart(name: ImageName, pinned: str, downloads: Downloads, stand_ins: Mapping[str, str]) -> Path:
    """Download a Helm chart's archive. `pinned` is the digest of that archive, or of its manifest."""
    if not _NAME.fullmatch(str(name)):
        raise cannot_fetch(str(name), "that is not a chart's name", code=downloads.code)
    repository = _Repository(name, downloads, stand_ins)
    try:
        manifest = repository.resolve_tag("if it is private, log in with `docker login`")
        layers = repository.manifest(manifest)["layers"]
        (archive,) = (layer["digest"] for layer in layers if layer["mediaType"] == _CHART_TYPE)
        if pinned not in (manifest, archive):
            raise cannot_fetch(str(name), f"its digest is {_checked(archive)}, not {pinned}", code=downloads.code)
        return repository.blob(archive)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise cannot_fetch(str(name), "the registry's answer is not a chart", code=downloads.code) from error


def why_missing(name: ImageName) -> str | None:
    """The reason, if the registry itself says that it has no such image for linux/amd64. It is asked once, briefly."""
    if not _NAME.fullmatch(str(name)):
        return None
    downloads = Downloads(Path(os.devnull), SILENT, session=Session(_QUESTION_SECONDS))  # nothing is stored
    try:
        with downloads.session, _Repository(name, downloads, {}).ask_for_manifest() as reply:
            answer = json.loads(reply.raw.read(_LARGEST_MANIFEST, decode_content=True))
        if reply.status_code == 404 and answer["errors"][0]["code"] in _UNKNOWN:
            return f"{name.registry} has no such image"
        if reply.ok and not any(map(_is_for_our_platform, answer["manifests"])):
            return "it is not built for linux/amd64"
    except (OSError, HTTPError, OperationError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass  # no answer, one that is not a registry's, or the manifest of a single image
    return None


def is_on_loopback(registry: str) -> bool:
    return _LOOPBACK.fullmatch(registry) is not None


def _is_for_our_platform(manifest: Any) -> bool:
    platform = manifest.get("platform", {})
    return (platform.get("os"), platform.get("architecture")) == ("linux", "amd64")


def _for_our_platform(name: ImageName, manifests: list[Any]) -> str:
    for manifest in manifests:
        if _is_for_our_platform(manifest):
            return _checked(manifest["digest"])
    raise cannot_fetch(str(name), "it is not built for linux/amd64")


def _checked(digest: str) -> str:
    """Validate a digest, which becomes a file's name."""
    if not _DIGEST.fullmatch(digest):
        raise ValueError(digest)
    return digest


def _address_of(registry: str) -> str:
    if registry == DOCKER_HUB:
        return "https://registry-1.docker.io"
    return f"{'http' if is_on_loopback(registry) else 'https'}://{registry}"  # as the runtimes do


class _Repository:
    def __init__(self, name: ImageName, downloads: Downloads, stand_ins: Mapping[str, str]) -> None:
        self._name, self._downloads = name, downloads
        address = urlsplit(stand_ins.get(name.registry) or _address_of(name.registry))
        self._host = address.netloc
        self._url = f"{address.scheme}://{address.netloc}/v2{address.path.rstrip('/')}/{name.repository}"
        self._authorization: dict[str, str] = {}

    def ask_for_manifest(self) -> requests.Response:
        return self._get(f"manifests/{self._name.digest or self._name.tag}", {})

    def resolve_tag(self, hint: str = SKIP_HINT) -> str:
        def read() -> bytes:
            with self._get(f"manifests/{self._name.tag}", {}) as reply:
                require_success(reply, hint)
                return bytes(reply.raw.read(_LARGEST_MANIFEST, decode_content=True))

        manifest = self._downloads.with_retries(str(self._name), read)
        digest = f"sha256:{hashlib.sha256(manifest).hexdigest()}"
        self._downloads.keep(digest, manifest)
        return digest

    def manifest(self, digest: str) -> Any:
        path = self._downloads.fetch(str(self._name), partial(self._get, f"manifests/{digest}"), digest)
        return json.loads(path.read_bytes())

    def blob(self, digest: str) -> Path:
        what = f"{self._name} ({_checked(digest)[:19]})"
        return self._downloads.fetch(what, partial(self._get, f"blobs/{digest}"), digest)

    def _get(self, path: str, headers: Mapping[str, str]) -> requests.Response:
        def send() -> requests.Response:
            sent = {"Accept": ", ".join((*_MANIFEST_TYPES, "*/*;q=0.1")), **headers, **self._authorization}
            return self._downloads.session.get(f"{self._url}/{path}", headers=sent, stream=True)

        reply = send()
        # After a redirect the challenge is another host's, which must not get this one's login.
        if reply.status_code != 401 or urlsplit(reply.url).netloc != self._host:
            return reply
        with reply:
            self._authorization = self._log_in(reply)
        return send()

    def _log_in(self, challenge: requests.Response) -> dict[str, str]:
        scheme = challenge.headers.get("WWW-Authenticate", "").partition(" ")[0].lower()
        backend = get_auth_backend("basic" if scheme == "basic" else "token", self._downloads.session)
        login = Container(self._name.repository)
        login.registry = _HUB_LOGIN if self._host == "registry-1.docker.io" else self._host
        own_config = Path(os.environ.get("DOCKER_CONFIG", "~/.docker"), "config.json").expanduser()
        try:
            backend.load_configs(login, [str(own_config)] if own_config.is_file() else [])
        except (ValueError, KeyError, AttributeError, TypeError) as error:
            raise cannot_fetch(str(self._name), "the logins in Docker's config.json are unreadable") from error
        try:
            headers: dict[str, str] = backend.authenticate_request(challenge, {})[0]
        except AttributeError:  # how ORAS says that it has no login for this host
            return {}
        return headers
