"""Reads the user's files, within limits, and decodes their text."""

from __future__ import annotations

import json
import re
from pathlib import Path

from trustygen.errors import InputError
from trustygen.findings import Code, Origin

CANNOT_READ = Code(
    "cannot-read",
    cause="A spec, or a file that it names, is missing or cannot be read.",
    cure="Check the path. A path in a spec is relative to the file that names it; one in --set, to the current folder.",
)
NOT_TEXT = Code(
    "not-text",
    cause="A spec or template is not UTF-8, UTF-16 or UTF-32 text.",
    cure="Save it as UTF-8. Other encodings cannot be told apart, so they are not guessed.",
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


def decode_text(content: bytes, name: str, code: Code = NOT_TEXT) -> str:
    """UTF-8, UTF-16 or UTF-32 as text with Unix line ends and no byte order mark. Else an error with `code`."""
    try:
        text = content.decode(json.detect_encoding(content))  # YAML and JSON tell these apart in the same way
    except UnicodeDecodeError as error:
        lines = error.object[: error.start].decode(error.encoding, "replace").split("\n")
        message = f"this is not {error.encoding.upper()} text: it has the byte 0x{error.object[error.start]:02X}"
        origin = Origin(name, len(lines), len(lines[-1]) + 1)
        raise InputError(code.error(message, origin, "save the file as UTF-8")) from error
    return re.sub(r"\r(?:\r?\n)?", "\n", text.lstrip("\ufeff"))
