"""Cloud Storage's multipart and resumable uploads."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from trustygen.lab.localcloud.buckets import Bucket, crc32c_of
from trustygen.lab.localcloud.messages import HttpError, Request, Response, json_response

_CHUNK_UNIT = 256 * 1024
_LONGEST_NAME = 1024


@dataclass
class Upload:
    """An object on its way into a bucket. Nothing of it shows there before `finish`."""

    bucket: Bucket
    resource: dict[str, Any]
    query: Mapping[str, str]  # of the first request, which holds the preconditions
    received: bytearray = field(default_factory=bytearray, repr=False)
    outcome: Response | None = None

    def __post_init__(self) -> None:
        self.name: str = self.query.get("name") or self.resource.get("name") or ""
        if self.name in ("", ".", "..") or len(self.name.encode()) > _LONGEST_NAME or re.search("[\r\n]", self.name):
            raise HttpError(400, "invalid", "The object's name is missing or not valid.")
        self._require_allowed()

    def finish(self, content: bytes) -> Response:
        self._require_allowed()
        claimed = self.resource.get("crc32c")
        if claimed and claimed != (actual := crc32c_of(content)):
            raise HttpError(400, "invalid", f'Provided CRC32C "{claimed}" doesn\'t match calculated CRC32C "{actual}".')
        content_type = self.resource.get("contentType") or "application/octet-stream"
        stored = self.bucket.put(self.name, content, content_type, self.resource.get("metadata"))
        return json_response(stored.resource(self.bucket.name))

    def take_chunk(self, request: Request) -> Response:
        """Accept a chunk of a resumable upload. It may come twice, since its reply can be lost."""
        if self.outcome:
            return self.outcome
        span = re.fullmatch(r"bytes (?:(\d+)-(\d+)|\*)/(\d+|\*)", request.headers.get("content-range", ""))
        if not span:
            raise HttpError(400, "invalid", "The Content-Range header is missing or not valid.")
        total = None if span[3] == "*" else int(span[3])
        if span[1]:
            self._append(int(span[1]), int(span[2]) + 1, total, request.body)
        if len(self.received) != total:
            return Response(308, headers={"Range": f"bytes=0-{len(self.received) - 1}"} if self.received else {})
        if claimed := re.search(r"crc32c=([^,]+)", request.headers.get("x-goog-hash", "")):
            self.resource["crc32c"] = claimed[1]
        content, self.received = bytes(self.received), bytearray()
        try:
            self.outcome = self.finish(content)
        except HttpError as error:
            self.outcome = error.response()
        return self.outcome

    def _append(self, start: int, end: int, total: int | None, chunk: bytes) -> None:
        if end - start != len(chunk) or start > len(self.received):
            raise HttpError(400, "invalid", "The chunk does not fit its Content-Range, or leaves a gap.")
        if end != total and len(chunk) % _CHUNK_UNIT:
            raise HttpError(400, "invalid", f"Every chunk but the last must be a multiple of {_CHUNK_UNIT} bytes.")
        self.received += chunk[len(self.received) - start :]

    def _require_allowed(self) -> None:
        self.bucket.require("storage.objects.create")
        self.bucket.require_generation(self.name, self.query)
        if self.name in self.bucket.objects:
            self.bucket.require("storage.objects.delete")


def split_multipart(request: Request) -> tuple[dict[str, Any], bytes]:
    """Split a multipart upload into the object's resource and its content."""
    boundary = re.fullmatch(r'multipart/related; *boundary="?([^"]+)"?', request.headers.get("content-type", ""))
    parts = (b"\r\n" + request.body).split(b"\r\n--" + boundary[1].encode()) if boundary else []
    if len(parts) != 4 or not parts[3].startswith(b"--"):
        raise HttpError(400, "invalid", "A multipart upload has exactly two parts.")
    resource = json.loads(parts[1].partition(b"\r\n\r\n")[2])
    headers, _, content = parts[2].partition(b"\r\n\r\n")
    if content_type := re.search(rb"(?i)content-type: *([^\r]+)", headers):
        resource.setdefault("contentType", content_type[1].decode())
    return resource, content
