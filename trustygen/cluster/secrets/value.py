"""The value of the metadata key kube-secrets: a header, then `NAME BASE64` lines that a shell can read."""

from __future__ import annotations

import base64
import binascii
import hashlib
import re
from collections.abc import Mapping

from trustygen.cluster.secrets.reference import referenced_digest
from trustygen.errors import require_format

VALUE_FORMAT = 1
FILE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
USER_SECRET_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")
USER_PREFIX = "user."


def user_entry(name: str) -> str:
    """The name of one of the user's secrets in the secrets folder and in kube-secrets."""
    return USER_PREFIX + name


def format_value(files: Mapping[str, bytes]) -> str:
    lines = [f"{name} {base64.b64encode(content).decode()}\n" for name, content in sorted(files.items())]
    return f"trustygen-secrets {VALUE_FORMAT}\n" + "".join(lines)


def parse_value(text: str) -> dict[str, bytes] | None:
    """The files in a kube-secrets value; None if trustygen did not write it."""
    first, *lines = text.splitlines() or [""]
    header = re.fullmatch(r"trustygen-secrets ([0-9]{1,9})", first)
    if not header:
        return None
    require_format("kube-secrets", int(header[1]), VALUE_FORMAT)
    entries = [line.partition(" ") for line in lines if line]
    if not all(FILE_NAME.fullmatch(name) for name, _, _ in entries):
        return None
    try:
        return {name: base64.b64decode(encoded, validate=True) for name, _, encoded in entries}
    except (binascii.Error, ValueError):
        return None


def value_digest(text: str) -> str:
    """What a master reports once its disk holds this value, or the one that this reference stands for."""
    return referenced_digest(text) or hashlib.sha256(text.encode()).hexdigest()
