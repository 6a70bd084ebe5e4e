"""A folder of verified downloads, named by digest. An interrupted one continues where it stopped."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import requests
import urllib3

from trustygen.atomic import write_file, writing
from trustygen.compiler.plan.artifacts import file_digest
from trustygen.errors import OperationError
from trustygen.findings import Code, Finding
from trustygen.progress import Progress

MIRROR_FETCH_FAILED = Code(
    "mirror-fetch-failed",
    cause="`mirror` could not fetch a file or an image, or what came does not have its digest.",
    cure="Check the address, https_proxy and your registry login. Run it again: it continues where it stopped.",
)

Get = Callable[[Mapping[str, str]], requests.Response]  # takes headers, and streams the reply

_TIMEOUTS = (10, 60)  # to connect, and between blocks
_PAUSES = (1, 4)  # between tries
_BLOCK = 1 << 16


class TransientError(Exception):
    """A failure that another try may not meet."""


class Session(requests.Session):
    """A session in which no request waits for ever."""

    def send(self, request: requests.PreparedRequest, **options: object) -> requests.Response:
        return super().send(request, **{**options, "timeout": _TIMEOUTS})  # type: ignore[arg-type]


def cannot_fetch(what: str, reason: object, hint: str | None = None) -> OperationError:
    return OperationError(MIRROR_FETCH_FAILED.error(f"cannot fetch {what}: {reason}", hint=hint))


def with_retries(what: str, attempt: Callable[[], None]) -> None:
    for pause in (*_PAUSES, None):
        try:
            with _network_errors(what):
                return attempt()
        except TransientError as error:
            if pause is None:
                raise cannot_fetch(what, error) from error
            time.sleep(pause)
    return None


def require_success(what: str, reply: requests.Response, hint: str | None = None) -> None:
    if reply.status_code >= 500 or reply.status_code in (408, 429):
        raise TransientError(f"the server answers with status {reply.status_code}")
    if reply.status_code not in (200, 206):
        raise cannot_fetch(what, f"the server answers with status {reply.status_code}", hint)


@contextmanager
def _network_errors(what: str) -> Iterator[None]:
    """The libraries' own messages hold the whole address, in which there may be a credential."""
    try:
        yield
    except requests.exceptions.SSLError as error:
        raise cannot_fetch(what, "TLS failed", "name a CA of your own in REQUESTS_CA_BUNDLE") from error
    except requests.Timeout as error:
        raise TransientError("the server does not answer") from error
    except requests.ConnectionError as error:
        raise TransientError("there is no connection") from error
    except urllib3.exceptions.HTTPError as error:
        raise TransientError("the connection broke") from error
    except requests.RequestException as error:
        raise cannot_fetch(what, type(error).__name__) from error


class Downloads:
    def __init__(self, folder: Path, progress: Progress) -> None:
        self._folder, self._progress = folder, progress
        self.session = Session()

    def find(self, digest: str) -> Path | None:
        path = self._path(digest)
        return path if path.is_file() and _has_digest(path, digest) else None

    def keep(self, digest: str, content: bytes) -> None:
        write_file(self._path(digest), content)

    def from_addresses(self, urls: Sequence[str], digest: str) -> Path:
        """The file with `digest`, from the first address that has it."""
        failures: list[Finding] = []
        for url in urls:
            parts = urlsplit(url)
            shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
            try:
                if parts.scheme == "gs":
                    return self.find(digest) or self._from_bucket(url, digest)
                return self.fetch(shown, partial(self._get, url), digest)
            except OperationError as error:
                failures += error.findings
        raise OperationError(*failures)

    def fetch(self, what: str, get: Get, digest: str) -> Path:
        if found := self.find(digest):
            return found
        part = self._part(digest)
        had_some = part.stat().st_size > 0
        with_retries(what, partial(self._continue, what, get, part))
        if had_some and not _has_digest(part, digest):  # the fault may lie in what was kept
            part.write_bytes(b"")
            with_retries(what, partial(self._continue, what, get, part))
        return self._finish(what, part, digest)

    def _get(self, url: str, headers: Mapping[str, str]) -> requests.Response:
        return self.session.get(url, headers=headers, stream=True)

    def _continue(self, what: str, get: Get, part: Path) -> None:
        have = part.stat().st_size
        with get({"Accept-Encoding": "identity", **({"Range": f"bytes={have}-"} if have else {})}) as reply:
            if have and reply.status_code == 416:  # there is no more
                return
            require_success(what, reply)
            have = have if reply.status_code == 206 else 0
            length = reply.headers.get("Content-Length", "")
            size = have + int(length) if length.isdecimal() else None
            with self._progress.task(f"fetching {what}", size) as advance, writing(part), part.open("ab") as stream:
                stream.truncate(have)
                for block in reply.raw.stream(_BLOCK, decode_content=False):
                    have += stream.write(block)
                    advance(have)
        if size is not None and have < size:
            raise TransientError("the connection broke")

    def _from_bucket(self, url: str, digest: str) -> Path:
        from trustygen.cluster.gce.storage import Storage

        bucket, _, name = url.removeprefix("gs://").partition("/")
        part = self._part(digest)
        with self._progress.task(f"fetching {url}"), writing(part), part.open("wb") as stream:
            if not Storage(f"gs://{bucket}").download(name, stream.write):
                raise cannot_fetch(url, "there is no such object")
        return self._finish(url, part, digest)

    def _finish(self, what: str, part: Path, digest: str) -> Path:
        if (found := file_digest(part, digest.partition(":")[0])) != digest:
            part.unlink()
            raise cannot_fetch(what, f"its digest is {found}, not {digest}")
        return part.replace(self._path(digest))

    def _path(self, digest: str) -> Path:
        return self._folder / digest.replace(":", "-")

    def _part(self, digest: str) -> Path:
        part = self._path(digest).with_suffix(".part")
        with writing(part):
            part.parent.mkdir(parents=True, exist_ok=True)
            part.touch()
        return part


def _has_digest(path: Path, digest: str) -> bool:
    return file_digest(path, digest.partition(":")[0]) == digest
