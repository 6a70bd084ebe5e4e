"""Reads the user's files, within limits."""

from __future__ import annotations

from pathlib import Path

from trustygen.errors import InputError
from trustygen.findings import Code, Origin
from trustygen.text import decode_text

CANNOT_READ = Code(
    "cannot-read",
    cause="A spec, or a file that it names, is missing or cannot be read.",
    cure="Check the path. A path in a spec is relative to the file that names it; one in --set, to the current folder.",
)
PAST_LIMIT = Code(
    "past-limit",
    cause="A spec is over 1 MiB, the files that it names are over 16 MiB each or 128 MiB in all, or it has more than "
    "50 levels of nesting or 50,000 values once its aliases are expanded.",
    cure="Check that it is the file you meant. Have machines download large files.",
)

MAX_TEXT_BYTES = 1 << 20
MAX_FILE_BYTES = 16 << 20
MAX_DEPTH = 50
MAX_VALUES = 50_000


def read_bytes(path: Path, named_at: Origin | None = None, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        with path.open("rb") as stream:
            content = stream.read(limit + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise InputError(CANNOT_READ.error(f"cannot read {path}: {reason.lower()}", named_at)) from error
    if len(content) > limit:
        raise InputError(PAST_LIMIT.error(f"{path} is larger than the limit of {limit >> 20} MiB", named_at))
    return content


def read_text(path: Path, named_at: Origin | None = None, limit: int = MAX_TEXT_BYTES) -> str:
    return decode_text(read_bytes(path, named_at, limit), str(path))
