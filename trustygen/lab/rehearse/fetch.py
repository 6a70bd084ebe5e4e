"""Downloads by the host, kept in the cache under their digests."""

from __future__ import annotations

import hashlib
import http.client
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from trustygen.atomic import new_file
from trustygen.errors import OperationError
from trustygen.findings import Code, Finding
from trustygen.lab.rehearse.tools import cache_folder
from trustygen.progress import SILENT, Progress

FETCH_FAILED = Code(
    "fetch-failed",
    cause="A rehearsal could not download an image or a runtime, or the download does not have its digest.",
    cure="Check the network and https_proxy. Or give the file yourself, with --rootfs or under `artifacts`.",
)
_TIMEOUT_SECONDS = 30
_CHUNK = 1 << 20


def fetch_bytes(url: str, *, limit: int = _CHUNK, timeout: float = _TIMEOUT_SECONDS) -> bytes:
    with _network_errors(url), urllib.request.urlopen(url, timeout=timeout) as reply:
        content: bytes = reply.read(limit + 1)
    if len(content) > limit:
        raise OperationError(FETCH_FAILED.error(f"cannot fetch {url}: it is larger than {limit} bytes"))
    return content


def fetch_file(urls: Sequence[str], digest: str, progress: Progress = SILENT) -> Path:
    """The cached file with `digest` (ALGORITHM:HEX), from the first of `urls` that has it."""
    path = cache_folder() / "downloads" / digest.partition(":")[2][:16] / urls[0].rpartition("/")[2]
    failures: list[Finding] = []
    for url in () if path.is_file() else urls:
        try:
            _download(url, digest, path, progress)
        except OperationError as error:
            failures += error.findings
        else:
            return path
    if failures:
        raise OperationError(*failures)
    return path


def _download(url: str, digest: str, path: Path, progress: Progress) -> None:
    algorithm = digest.partition(":")[0]
    hasher = hashlib.new(algorithm)
    with new_file(path) as stream:
        for chunk in _chunks(url, progress):
            hasher.update(chunk)
            stream.write(chunk)
        if (found := f"{algorithm}:{hasher.hexdigest()}") != digest:
            raise OperationError(FETCH_FAILED.error(f"{url} has the digest {found}, not {digest}"))


def _chunks(url: str, progress: Progress) -> Iterator[bytes]:
    with _network_errors(url), urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as reply:
        done, size = 0, reply.length
        with progress.task(f"fetching {url}", size) as advance:
            while chunk := reply.read(_CHUNK):
                done += len(chunk)
                advance(done)
                yield chunk
        if size is not None and done < size:
            raise ConnectionError(f"the connection closed after {done} of {size} bytes")


@contextmanager
def _network_errors(url: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise OperationError(FETCH_FAILED.error(f"cannot fetch {url}: {getattr(error, 'reason', error)}")) from error
