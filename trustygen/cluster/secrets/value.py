"""The names of a folder's files, and the value of kube-secrets: a header, then a line `NAME BASE64` for each file."""

from __future__ import annotations

import base64
import binascii
import re

from trustygen.agent.base.keyring import USER_PREFIX
from trustygen.errors import require_format

VALUE_FORMAT = 1
FILE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
USER_SECRET_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")
JOIN_TOKENS = ("join-token", "join-token.previous")  # trustygen 0.2 made them, and its nodes may still hold them


def user_entry(name: str) -> str:
    """The name of one of the user's secrets in the secrets folder and in kube-secrets."""
    return USER_PREFIX + name


def imported_entry(role: str, name: str = "") -> str:
    return f"imported.{role}.{name}"


def parse_value(text: str) -> dict[str, bytes] | None:
    """The files in a kube-secrets value; None if trustygen did not write it."""
    first, *lines = text.splitlines() or [""]
    header = re.fullmatch(r"trustygen-secrets ([0-9]{1,9})", first)
    if not header:
        return None
    require_format("kube-secrets", int(header[1]), VALUE_FORMAT)
    entries = [line.partition(" ") for line in lines if line]
    if not all(is_entry(name) for name, _, _ in entries):
        return None
    try:
        return {name: base64.b64decode(encoded, validate=True) for name, _, encoded in entries}
    except (binascii.Error, ValueError):
        return None


def is_entry(name: str) -> bool:
    """Whether it is a plain file name. That of an imported file has a prefix beside its own."""
    return bool(FILE_NAME.fullmatch(re.sub(r"^imported\.(master|node)\.", "", name)))
