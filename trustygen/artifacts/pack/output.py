"""Writes a blob to a file, whole or not at all."""

from __future__ import annotations

import struct
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path

from isal import isal_zlib

from trustygen.artifacts.pack.blob import CHUNK, Blob
from trustygen.atomic import new_file
from trustygen.progress import SILENT, Progress

_THREADS = 2
_LEVEL = 2
_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"  # no name and no time
_LAST_BLOCK = b"\x03\x00"


def write_blob(path: Path, blob: Blob, *, compress: bool, progress: Progress = SILENT) -> str:
    """Write a blob to `path` atomically, and return the file's SHA-256."""
    digest = sha256()
    with progress.task(f"packing {path.name}", blob.size) as advance, new_file(path) as stream:

        def counted() -> Iterator[bytes]:
            done = 0
            for chunk in blob.chunks():
                yield chunk
                done += len(chunk)
                advance(done)

        for chunk in gzipped(counted()) if compress else counted():
            digest.update(chunk)
            stream.write(chunk)
    return digest.hexdigest()


def gzipped(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """One gzip member. Each block is deflated on its own, so the bytes do not depend on the threads."""
    yield _GZIP_HEADER
    checksum = size = 0
    pending: deque[Future[bytes]] = deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        for block in _blocks(chunks):
            pending.append(pool.submit(_deflate, block))
            checksum, size = isal_zlib.crc32(block, checksum), size + len(block)
            if len(pending) > 4 * _THREADS:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
    yield _LAST_BLOCK + struct.pack("<II", checksum, size % 2**32)


def _blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Join headers and small files, which would compress badly alone."""
    block = b""
    for chunk in chunks:
        block += chunk
        if len(block) >= CHUNK:
            yield block
            block = b""
    if block:
        yield block


def _deflate(block: bytes) -> bytes:
    compressor = isal_zlib.compressobj(_LEVEL, wbits=-isal_zlib.MAX_WBITS)
    return compressor.compress(block) + compressor.flush(isal_zlib.Z_SYNC_FLUSH)
