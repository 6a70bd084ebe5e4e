"""What a Linux program needs in order to start, read from its ELF headers without running it."""

from __future__ import annotations

from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from trustygen.errors import InputError
from trustygen.findings import Code

NOT_A_PROGRAM = Code(
    "not-a-program",
    cause="A file that is to be packed is not a whole program for Linux on amd64.",
    cure="Build or download it for linux/amd64.",
)


class Needs(NamedTuple):
    loader: str | None
    libraries: tuple[str, ...]
    search_path: tuple[str, ...]  # may hold $ORIGIN


def read_needs(program: Path) -> Needs:
    from elftools.common.exceptions import ELFError

    try:
        with program.open("rb") as stream:
            return _parse(stream, program.stat().st_size)
    except (ELFError, ValueError, OverflowError, AssertionError) as error:  # pyelftools asserts on damaged tables
        raise InputError(NOT_A_PROGRAM.error(f"{program} is not a whole program for Linux on amd64")) from error


def _parse(stream: BinaryIO, size: int) -> Needs:
    from elftools.elf.elffile import ELFFile

    elf: Any = ELFFile(stream)
    if (elf.elfclass, elf.little_endian, elf["e_machine"]) != (64, True, "EM_X86_64"):
        raise ValueError("another kind of file")
    elf.header["e_shoff"] = 0  # the loader reads no sections, and patchelf may leave their table damaged
    segments = list(elf.iter_segments())
    if any(segment["p_filesz"] and segment["p_offset"] + segment["p_filesz"] > size for segment in segments):
        raise ValueError("cut short")
    by_kind = {segment["p_type"]: segment for segment in segments}
    tags = list(by_kind["PT_DYNAMIC"].iter_tags()) if "PT_DYNAMIC" in by_kind else []

    def strings(kind: str) -> list[str]:
        return [getattr(tag, kind) for tag in tags if tag["d_tag"] == f"DT_{kind.upper()}"]

    return Needs(
        by_kind["PT_INTERP"].get_interp_name() if "PT_INTERP" in by_kind else None,
        tuple(strings("needed")),
        tuple(folder for path in strings("runpath") or strings("rpath") for folder in path.split(":") if folder),
    )
