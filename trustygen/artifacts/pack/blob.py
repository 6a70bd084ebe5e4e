"""Archives as lists of pieces, so that one can hold another and still be streamed in little memory."""

from __future__ import annotations

import hashlib
import json
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from isal import igzip_threaded

from trustygen.atomic import new_file
from trustygen.errors import OperationError
from trustygen.findings import Code
from trustygen.progress import SILENT, Progress

CHANGED_WHILE_PACKING = Code(
    "changed-while-packing",
    cause="A file changed while it was being packed.",
    cure="Wait until whatever writes it has ended, and pack again.",
)

CHUNK = 1 << 20
_GZIP_LEVEL = 2
_GZIP_THREADS = 2  # fixed, so that every computer writes the same bytes


class _OnDisk(NamedTuple):
    path: Path
    size: int
    modified: int

    @classmethod
    def now(cls, path: Path) -> _OnDisk:
        status = path.stat()
        return cls(path, status.st_size, status.st_mtime_ns)


@dataclass(frozen=True)
class Blob:
    """Bytes of a known size, which are read only when asked for."""

    pieces: tuple[bytes | _OnDisk, ...] = ()

    @classmethod
    def of(cls, content: bytes | Path) -> Blob:
        return cls((_OnDisk.now(content) if isinstance(content, Path) else content,))

    @classmethod
    def of_json(cls, value: object) -> Blob:
        return cls.of(json.dumps(value, separators=(",", ":")).encode())

    @property
    def size(self) -> int:
        return sum(len(piece) if isinstance(piece, bytes) else piece.size for piece in self.pieces)

    def chunks(self) -> Iterator[bytes]:
        for piece in self.pieces:
            if isinstance(piece, bytes):
                yield piece
                continue
            with piece.path.open("rb", buffering=0) as stream:
                while chunk := stream.read(CHUNK):
                    yield chunk
            if _OnDisk.now(piece.path) != piece:
                raise OperationError(CHANGED_WHILE_PACKING.error(f"{piece.path} changed while it was being packed"))

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk)
        return digest.hexdigest()


class Member(NamedTuple):
    """A file; or, with no content, a link or a folder."""

    name: str
    content: Blob | None = None
    mode: int = 0o755
    symlink: str = ""
    hard_link: str = ""


def tar(members: Iterable[Member]) -> Blob:
    """An archive in the order given, owned by root and dated 1970."""
    pieces: list[bytes | _OnDisk] = []
    for member in members:
        header = tarfile.TarInfo(member.name)
        header.mode, header.linkname = member.mode, member.symlink or member.hard_link
        if member.content is not None:
            header.size = member.content.size
        elif header.linkname:
            header.type = tarfile.SYMTYPE if member.symlink else tarfile.LNKTYPE
        else:
            header.type = tarfile.DIRTYPE
        pieces.append(header.tobuf(tarfile.GNU_FORMAT, "utf-8"))
        if member.content is not None:
            pieces += [*member.content.pieces, bytes(-header.size % tarfile.BLOCKSIZE)]
    return Blob((*pieces, bytes(2 * tarfile.BLOCKSIZE)))


def write_blob(path: Path, blob: Blob, *, compress: bool, progress: Progress = SILENT) -> None:
    """Write a blob to `path`, whole or not at all. With `compress` it is one gzip member, with no name and no time."""
    with progress.task(f"packing {path.name}", blob.size) as advance, ExitStack() as stack:
        stream = stack.enter_context(new_file(path))
        if compress:
            gzipped = igzip_threaded.open(stream, "wb", _GZIP_LEVEL, threads=_GZIP_THREADS)  # type: ignore[no-untyped-call]
            stream = stack.enter_context(gzipped)
        done = 0
        for chunk in blob.chunks():
            done += stream.write(chunk)
            advance(done)
