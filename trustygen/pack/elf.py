"""What a Linux program needs in order to start, read from its ELF headers without running it."""

from __future__ import annotations

import mmap
import struct
from pathlib import Path
from typing import NamedTuple

from trustygen.errors import InputError
from trustygen.findings import Code

NOT_A_PROGRAM = Code(
    "not-a-program",
    cause="A file that is to be packed is not a whole program for Linux on amd64.",
    cure="Build or download it for linux/amd64.",
)

_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_AMD64 = 62
_LOAD, _DYNAMIC, _INTERPRETER = 1, 2, 3
_END, _NEEDED, _STRINGS, _RPATH, _RUNPATH = 0, 1, 5, 15, 29


class Needs(NamedTuple):
    loader: str | None
    libraries: tuple[str, ...]
    search_path: tuple[str, ...]  # may hold $ORIGIN


class _Segment(NamedTuple):
    kind: int
    offset: int
    address: int
    size: int


def read_needs(program: Path) -> Needs:
    try:
        with program.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _parse(data)
    except (ValueError, OverflowError, struct.error) as error:
        raise InputError(NOT_A_PROGRAM.error(f"{program} is not a whole program for Linux on amd64")) from error


def _parse(data: mmap.mmap) -> Needs:
    machine, table, entry_size, entries = struct.unpack_from("<18xH12xQ14xHH", data)
    if data[: len(_MAGIC)] != _MAGIC or machine != _AMD64:
        raise ValueError("another kind of file")
    segments = [_Segment(*struct.unpack_from("<I4xQQ8xQ", data, table + n * entry_size)) for n in range(entries)]
    if any(segment.size and segment.offset + segment.size > len(data) for segment in segments):
        raise ValueError("cut short")

    def text(offset: int) -> str:
        return data[offset : data.find(b"\0", offset)].decode()

    by_kind = {segment.kind: segment for segment in segments}
    tags: dict[int, list[int]] = {}
    if dynamic := by_kind.get(_DYNAMIC):
        for tag, value in struct.iter_unpack("<qQ", data[dynamic.offset : dynamic.offset + dynamic.size]):
            if tag == _END:
                break
            tags.setdefault(tag, []).append(value)

    def strings(tag: int) -> list[str]:
        return [text(_offset_of(start, segments) + at) for at in tags.get(tag, []) for start in tags.get(_STRINGS, [])]

    return Needs(
        text(by_kind[_INTERPRETER].offset) if _INTERPRETER in by_kind else None,
        tuple(strings(_NEEDED)),
        tuple(folder for path in strings(_RUNPATH) or strings(_RPATH) for folder in path.split(":") if folder),
    )


def _offset_of(address: int, segments: list[_Segment]) -> int:
    for segment in segments:
        if segment.kind == _LOAD and 0 <= address - segment.address < segment.size:
            return address - segment.address + segment.offset
    raise ValueError("an address outside the file")
