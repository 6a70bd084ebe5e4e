"""A .tar.gz whose bytes depend on its members alone.

Deflate's output differs between builds of zlib, and a changed digest replaces a fleet. So the gzip stream holds
stored blocks.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterable

_BLOCK = 512
_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"  # no name, no time, no operating system
_LONGEST_STORED_BLOCK = 0xFFFF
_LONGEST_NAME = 100


def tar_gz(members: Iterable[tuple[str, bytes, int]]) -> bytes:
    return _stored_gzip(tar(members))


def tar(members: Iterable[tuple[str, bytes, int]]) -> bytes:
    """Make a reproducible tar archive of members, each a name, a content and a mode."""
    parts = [_header(name, len(content), mode) + _pad(content) for name, content, mode in members]
    return b"".join([*parts, bytes(2 * _BLOCK)])


def _pad(content: bytes) -> bytes:
    return content + bytes(-len(content) % _BLOCK)


def _header(name: str, size: int, mode: int, kind: bytes = b"0") -> bytes:
    # Not tarfile's: what it writes into unused fields has changed between versions of Python.
    encoded = name.encode()
    fields = b"%07o\0%07o\0%07o\0%011o\0%011o\0" % (mode, 0, 0, size, 0)
    before = encoded[:_LONGEST_NAME].ljust(_LONGEST_NAME, b"\0") + fields
    after = kind + bytes(_LONGEST_NAME) + b"ustar  \0"
    header = _pad(before + b"%06o\0 " % sum(before + b" " * 8 + after) + after)
    if len(encoded) <= _LONGEST_NAME:
        return header
    return _header("././@LongLink", len(encoded) + 1, 0o644, b"L") + _pad(encoded + b"\0") + header


def _stored_gzip(data: bytes) -> bytes:
    parts = [_GZIP_HEADER]
    for start in range(0, len(data), _LONGEST_STORED_BLOCK):
        block = data[start : start + _LONGEST_STORED_BLOCK]
        parts += [struct.pack("<?HH", start + len(block) == len(data), len(block), len(block) ^ 0xFFFF), block]
    return b"".join([*parts, struct.pack("<II", zlib.crc32(data), len(data) & 0xFFFFFFFF)])
