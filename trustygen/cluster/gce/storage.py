"""Objects under a bucket's prefix: conditional, verified writes, and failures in plain words."""

from __future__ import annotations

import base64
import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, BinaryIO
from urllib.parse import urlsplit

import google_crc32c

from trustygen import waiting
from trustygen.cluster.gce.credentials import authorized_session, find_credentials, is_emulator
from trustygen.cluster.gce.storage_errors import BAD_STORAGE_ENDPOINT, check_reply, plain_error
from trustygen.cluster.gce.transport import ApiError, ignoring
from trustygen.errors import InputError, OperationError
from trustygen.findings import Code

UPLOAD_CORRUPTED = Code(
    "upload-corrupted",
    cause="An upload was damaged on its way, several times in a row.",
    cure="Check the network and any proxy, then run the command again. Nothing damaged was kept.",
)

# How long a transient failure is retried.
RETRY_SECONDS, EMULATOR_RETRY_SECONDS = 60.0, 15.0
CHUNK_BYTES = 16 << 20  # of a resumable upload: what is held in memory, and what a failure repeats

VIEWER_ROLE = "roles/storage.objectViewer"
WRITER_ROLE = "roles/storage.objectUser"
_ATTEMPTS = 3


@dataclass(frozen=True)
class ObjectInfo:
    size: int
    crc32c: str
    generation: int


def bucket_and_prefix(bucket_url: str) -> tuple[str, str]:
    """Split gs://BUCKET/PREFIX. A prefix ends with a slash."""
    bucket, _, prefix = bucket_url.removeprefix("gs://").rstrip("/").partition("/")
    return bucket, f"{prefix}/" if prefix else ""


def crc32c_of(chunks: Iterable[bytes]) -> str:
    """The CRC32C of the blocks, in Cloud Storage's base64 form."""
    checksum = google_crc32c.Checksum()
    for chunk in chunks:
        checksum.update(chunk)
    return base64.b64encode(checksum.digest()).decode()


class Storage:
    """The objects under `bucket_url`, by relative name. `endpoint` defaults to $STORAGE_EMULATOR_HOST, else Google."""

    def __init__(self, bucket_url: str, endpoint: str | None = None) -> None:
        # The client would otherwise fetch the bucket from a background thread, only to label traces.
        os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")
        from google.cloud.storage import Client
        from google.cloud.storage.retry import DEFAULT_RETRY

        self.bucket_name, self.prefix = bucket_and_prefix(bucket_url)
        self.endpoint = _checked(endpoint or os.environ.get("STORAGE_EMULATOR_HOST"))
        session = authorized_session(self.endpoint)
        session.hooks["response"].append(check_reply)
        client = Client(
            project=None,
            credentials=getattr(session, "credentials", None) or find_credentials(self.endpoint),
            client_options={"api_endpoint": self.endpoint} if self.endpoint else None,
            _http=session,
        )
        self._bucket = client.bucket(self.bucket_name)
        patience = EMULATOR_RETRY_SECONDS if is_emulator(self.endpoint) else RETRY_SECONDS
        self._retry = DEFAULT_RETRY.with_delay(initial=0.25 * waiting.PAUSE_SCALE, maximum=8).with_timeout(patience)

    def url(self, name: str) -> str:
        return f"gs://{self.bucket_name}/{self.prefix}{name}"

    def stat(self, name: str) -> ObjectInfo | None:
        """Describe the object. None if it or the bucket is missing: `require_bucket` tells the two apart."""
        with self._calling(f"read {self.url(name)}", "storage.objects.get"):
            blob = self._bucket.get_blob(self.prefix + name, retry=self._retry)
        return None if blob is None else _info(blob)

    def read(self, name: str) -> tuple[bytes, int] | None:
        """The content and its generation."""
        blob = self._bucket.blob(self.prefix + name)
        with ignoring(404), self._calling(f"read {self.url(name)}", "storage.objects.get"):
            return blob.download_as_bytes(retry=self._retry), int(blob.generation)
        return None

    def names(self, prefix: str = "") -> list[str]:
        return [name for name, _, _ in self.listing(prefix)]

    def listing(self, prefix: str) -> list[tuple[str, int, float]]:
        """Each object's name, size and time of creation."""
        with self._calling(f"list {self.url(prefix)}", "storage.objects.list"):
            blobs = self._bucket.list_blobs(prefix=self.prefix + prefix, retry=self._retry)
            return [(blob.name.removeprefix(self.prefix), blob.size, blob.time_created.timestamp()) for blob in blobs]

    def download(self, name: str, write: Callable[[bytes], object], first: int | None = None) -> bool:
        """Pass the content, or its `first` bytes, to `write` piece by piece, unchecked. False if there is none."""
        blob, span = self._bucket.blob(self.prefix + name), {"start": 0, "end": first - 1} if first else {}
        with ignoring(404), self._calling(f"read {self.url(name)}", "storage.objects.get"):
            blob.download_to_file(SimpleNamespace(write=write), checksum=None, retry=self._retry, **span)
            return True
        return False

    def create(
        self, name: str, content: bytes, content_type: str = "application/octet-stream", generation: int = 0
    ) -> int | None:
        """Write only over `generation` (0: no object). Return the new one, or None if other content is there."""
        stored = self.upload(name, io.BytesIO(content), len(content), crc32c_of([content]), content_type, generation)
        return stored.generation if stored else None

    def upload(
        self,
        name: str,
        stream: BinaryIO,
        size: int,
        crc32c: str,
        content_type: str,
        generation: int = 0,
        on_progress: Callable[[int], None] = lambda done: None,
    ) -> ObjectInfo | None:
        """Write as `create` does, from a stream whose size and checksum are known."""
        for _ in range(_ATTEMPTS):
            blob = self._bucket.blob(self.prefix + name, chunk_size=CHUNK_BYTES)
            blob.crc32c = crc32c  # so that the server refuses other bytes
            try:
                with self._calling(f"write {self.url(name)}", "storage.objects.create"):
                    blob.upload_from_file(
                        _ProgressStream(stream, on_progress),
                        rewind=True,
                        size=size,
                        content_type=content_type,
                        if_generation_match=generation,
                        checksum=None,
                        retry=self._retry,
                    )
            except ApiError as error:
                if error.status == 400 and "crc32c" in error.reason.lower():
                    continue
                if error.status != 412:
                    raise
                # When a reply is lost, the retry is refused because of our own write.
                found = self.stat(name)
                if found is None and generation == 0:
                    continue  # what was in the way has gone again
                return found if found and (found.size, found.crc32c) == (size, crc32c) else None
            stored = _info(blob)
            if (stored.size, stored.crc32c) == (size, crc32c):
                return stored
            self.delete(name, stored.generation)
            generation = 0
        message = f"{self.url(name)} did not arrive intact in {_ATTEMPTS} attempts; nothing was stored"
        raise OperationError(UPLOAD_CORRUPTED.error(message, hint="check the network, and that the file is unchanged"))

    def delete(self, name: str, generation: int | None = None) -> None:
        """Delete the object, unless it does not exist or is of another generation."""
        with ignoring(404, 412), self._calling(f"delete {self.url(name)}", "storage.objects.delete"):
            self._bucket.delete_blob(self.prefix + name, if_generation_match=generation, retry=self._retry)

    def delete_bucket(self) -> None:
        """Delete the bucket, if it exists, with every object under the prefix."""
        with ignoring(404):
            for name in self.names():
                self.delete(name)
            with self._calling(f"delete gs://{self.bucket_name}", "storage.buckets.delete"):
                self._bucket.delete(retry=self._retry)

    def missing_permissions(self, permissions: Iterable[str]) -> list[str]:
        """The permissions, of those given, that the user lacks on the bucket. The query needs none itself."""
        wanted = list(permissions)
        with self._calling(f"use gs://{self.bucket_name}", "storage.objects.get"):
            held = self._bucket.test_iam_permissions(wanted, retry=self._retry)
        return [permission for permission in wanted if permission not in held]

    def require_bucket(self) -> None:
        self.missing_permissions(["storage.objects.get"])

    def has_bucket(self) -> bool:
        with ignoring(404):
            self.require_bucket()
            return True
        return False

    @contextmanager
    def _calling(self, action: str, permission: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            plain = plain_error(error, action, permission, self.bucket_name, self.endpoint)
            if plain is None:
                raise
            raise plain from error


class _ProgressStream:
    """A stream that says how far it has been read. The client reads a chunk when the one before has arrived."""

    def __init__(self, stream: BinaryIO, on_progress: Callable[[int], None]) -> None:
        self._stream, self._on_progress = stream, on_progress
        self.seek, self.tell = stream.seek, stream.tell

    def read(self, size: int = -1) -> bytes:
        self._on_progress(self._stream.tell())
        return self._stream.read(size)


def _info(blob: Any) -> ObjectInfo:
    return ObjectInfo(blob.size, blob.crc32c, blob.generation)


def _checked(endpoint: str | None) -> str | None:
    if not endpoint:
        return None
    with suppress(ValueError):
        address = urlsplit(endpoint)
        if address.scheme in ("http", "https") and address.hostname and address.port != 0:
            return endpoint.rstrip("/")
    hint = "set STORAGE_EMULATOR_HOST to something like http://127.0.0.1:4443, or unset it"
    raise InputError(BAD_STORAGE_ENDPOINT.error(f"Cloud Storage's endpoint {endpoint!r} is not a URL", hint=hint))


def download_object(url: str, write: Callable[[bytes], object]) -> bool:
    """Pass the bytes at any gs:// address to `write`, and return whether the object exists."""
    bucket, _, name = url.removeprefix("gs://").partition("/")
    return bool(Storage(f"gs://{bucket}").download(name, write))
