"""Turns the bytes of a file that a person saved into text."""

from __future__ import annotations

import json
import re
from typing import Literal

from trustygen.errors import InputError
from trustygen.findings import Code, Origin

NOT_TEXT = Code(
    "not-text",
    cause="A spec or template is not UTF-8, UTF-16 or UTF-32 text.",
    cure="Save it as UTF-8. Other encodings cannot be told apart, so they are not guessed.",
)


def decode(content: bytes, errors: Literal["strict", "replace"] = "strict") -> str:
    """Decode UTF-8, UTF-16 or UTF-32 to text with Unix line ends and no byte order mark."""
    text = content.decode(json.detect_encoding(content), errors)  # YAML and JSON tell these apart in the same way
    return re.sub(r"\r(?:\r?\n)?", "\n", text.lstrip("\ufeff"))


def decode_text(content: bytes, name: str, code: Code = NOT_TEXT) -> str:
    """Decode the file called `name`, or raise InputError with `code` at the first byte that is not text."""
    try:
        return decode(content)
    except UnicodeDecodeError as error:
        lines = error.object[: error.start].decode(error.encoding, "replace").split("\n")
        message = f"this is not {error.encoding.upper()} text: it has the byte 0x{error.object[error.start]:02X}"
        origin = Origin(name, len(lines), len(lines[-1]) + 1)
        raise InputError(code.error(message, origin, "save the file as UTF-8")) from error
