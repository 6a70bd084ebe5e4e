"""Downloads files and verifies their digests. An interrupted download continues where it stopped."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

import requests
import urllib3

from trustygen.artifacts.cache import cache_folder, make_once
from trustygen.atomic import write_file, writing
from trustygen.compiler.plan.artifacts import file_digest
from trustygen.errors import OperationError
from trustygen.findings import Code, Finding
from trustygen.progress import SILENT, Progress
from trustygen.waiting import retry

MIRROR_FETCH_FAILED = Code(
    "mirror-fetch-failed",
    cause="`mirror` could not fetch a file or an image, or what came does not have its digest.",
    cure="Check the address, https_proxy and your registry login. Run it again: it continues where it stopped.",
)
FETCH_FAILED = Code(
    "fetch-failed",
    cause="A rehearsal could not download an image or a runtime, or the download does not have its digest.",
    cure="Check the network and https_proxy. Or give the file yourself, with --rootfs or under `artifacts`.",
)

Get = Callable[[Mapping[str, str]], requests.Response]  # takes headers, and streams the reply
BucketReader = Callable[[str, Callable[[bytes], object]], bool]  # writes a gs:// object, and says whether it exists
_Result = TypeVar("_Result")

_TIMEOUTS = (10, 60)  # to connect, and between blocks
_ATTEMPTS = 3
_BLOCK = 1 << 16
_LARGEST_DOCUMENT = 1 << 20


class _FetchError(Exception):
    """The reason for which a transfer failed."""

    def __init__(self, reason: str, hint: str | None = None) -> None:
        super().__init__(reason)
        self.hint = hint


class _TransientError(_FetchError):
    """A failure that another attempt may not meet."""


class Session(requests.Session):
    """A session in which no request waits for ever."""

    def __init__(self, timeouts: tuple[float, float] = _TIMEOUTS) -> None:
        super().__init__()
        self._timeouts = timeouts

    def send(self, request: requests.PreparedRequest, **options: object) -> requests.Response:
        return super().send(request, **{**options, "timeout": self._timeouts})  # type: ignore[arg-type]


def fetch_file(urls: Sequence[str], digest: str, progress: Progress = SILENT) -> Path:
    """The file with `digest` (ALGORITHM:HEX) in the user's cache, from the first of `urls` that has it."""
    name = urlsplit(urls[0]).path.rpartition("/")[2] or "download"
    path = cache_folder() / "downloads" / digest.partition(":")[2][:16] / name
    with writing(path):
        return make_once(path, lambda scratch: Downloads(scratch, progress).from_addresses(urls, digest))


def fetch_document(url: str, timeout: float = 30) -> bytes:
    """A small file whose digest is not known, in one attempt."""
    try:
        with _network_errors(), requests.get(url, stream=True, timeout=timeout) as reply:
            require_success(reply)
            content: bytes = reply.raw.read(_LARGEST_DOCUMENT + 1, decode_content=True)
        if len(content) > _LARGEST_DOCUMENT:
            raise _FetchError(f"it is larger than {_LARGEST_DOCUMENT} bytes")
    except _FetchError as error:
        raise cannot_fetch(_shown(url), error, error.hint, FETCH_FAILED) from error
    return content


def cannot_fetch(
    what: str, reason: object, hint: str | None = None, code: Code = MIRROR_FETCH_FAILED
) -> OperationError:
    return OperationError(code.error(f"cannot fetch {what}: {reason}", hint=hint))


def require_success(reply: requests.Response, hint: str | None = None) -> None:
    reason = f"the server answers with status {reply.status_code}"
    if reply.status_code >= 500 or reply.status_code in (408, 429):
        raise _TransientError(reason)
    if reply.status_code not in (200, 206):
        raise _FetchError(reason, hint)


@contextmanager
def _network_errors() -> Iterator[None]:
    """Replace the libraries' errors, whose messages hold the whole address and so perhaps a credential."""
    try:
        yield
    except requests.exceptions.SSLError as error:
        raise _FetchError("TLS failed", "name a CA of your own in REQUESTS_CA_BUNDLE") from error
    except requests.Timeout as error:
        raise _TransientError("the server does not answer") from error
    except requests.ConnectionError as error:
        raise _TransientError("there is no connection") from error
    except urllib3.exceptions.HTTPError as error:
        raise _TransientError("the connection broke") from error
    except requests.RequestException as error:
        raise _FetchError(type(error).__name__) from error


def _shown(url: str) -> str:
    """The address without its login and query."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


@dataclass(frozen=True)
class Downloads:
    """A folder of verified downloads, named by digest. Only one process may use it at a time."""

    folder: Path
    progress: Progress
    read_bucket: BucketReader | None = None  # without one, gs:// addresses fail
    code: Code = FETCH_FAILED  # of its errors
    session: requests.Session = field(default_factory=Session)

    def keep(self, digest: str, content: bytes) -> None:
        write_file(self._path(digest), content)

    def from_addresses(self, urls: Sequence[str], digest: str) -> Path:
        """The file with `digest`, from the first address that has it."""
        failures: list[Finding] = []
        for url in urls:
            try:
                if url.startswith("gs://"):
                    return self._find(digest) or self._from_bucket(url, digest)
                return self.fetch(_shown(url), partial(self._get, url), digest)
            except OperationError as error:
                failures += error.findings
        raise OperationError(*failures)

    def fetch(self, what: str, get: Get, digest: str) -> Path:
        if found := self._find(digest):
            return found
        part = self._part(digest)
        is_resumed = part.stat().st_size > 0
        self.with_retries(what, partial(self._resume, what, get, part))
        if is_resumed and not _has_digest(part, digest):  # the fault may lie in the earlier bytes
            part.write_bytes(b"")
            self.with_retries(what, partial(self._resume, what, get, part))
        return self._finish(what, part, digest)

    def with_retries(self, what: str, transfer: Callable[[], _Result]) -> _Result:
        try:
            return retry(_network_errors()(transfer), _TransientError, attempts=_ATTEMPTS, first_pause=2)
        except _FetchError as error:
            raise cannot_fetch(what, error, error.hint, self.code) from error

    def _find(self, digest: str) -> Path | None:
        path = self._path(digest)
        return path if path.is_file() and _has_digest(path, digest) else None

    def _get(self, url: str, headers: Mapping[str, str]) -> requests.Response:
        return self.session.get(url, headers=headers, stream=True)

    def _resume(self, what: str, get: Get, part: Path) -> None:
        have = part.stat().st_size
        with get({"Accept-Encoding": "identity", **({"Range": f"bytes={have}-"} if have else {})}) as reply:
            if have and reply.status_code == 416:  # there is no more
                return
            require_success(reply)
            have = have if reply.status_code == 206 else 0
            length = reply.headers.get("Content-Length", "")
            size = have + int(length) if length.isdecimal() else None
            with self.progress.task(f"fetching {what}", size) as advance, writing(part), part.open("ab") as stream:
                stream.truncate(have)
                for block in reply.raw.stream(_BLOCK, decode_content=False):
                    have += stream.write(block)
                    advance(have)
        if size is not None and have < size:
            raise _TransientError("the connection broke")

    def _from_bucket(self, url: str, digest: str) -> Path:
        if self.read_bucket is None:
            raise cannot_fetch(url, "it is not an http or https address", code=self.code)
        part = self._part(digest)
        with self.progress.task(f"fetching {url}"), writing(part), part.open("wb") as stream:
            if not self.read_bucket(url, stream.write):
                raise cannot_fetch(url, "there is no such object", code=self.code)
        return self._finish(url, part, digest)

    def _finish(self, what: str, part: Path, digest: str) -> Path:
        if (found := file_digest(part, digest.partition(":")[0])) != digest:
            part.unlink()
            raise cannot_fetch(what, f"its digest is {found}, not {digest}", code=self.code)
        return part.replace(self._path(digest))

    def _path(self, digest: str) -> Path:
        return self.folder / digest.replace(":", "-")

    def _part(self, digest: str) -> Path:
        part = self._path(digest).with_suffix(".part")
        with writing(part):
            part.parent.mkdir(parents=True, exist_ok=True)
            part.touch()
        return part


def _has_digest(path: Path, digest: str) -> bool:
    return file_digest(path, digest.partition(":")[0]) == digest
