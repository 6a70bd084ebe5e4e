"""Parses flags out of a line that was written for a shell."""

from __future__ import annotations

import re
import shlex

_DOCKER_LETTERS = {
    "b": "bridge",
    "D": "debug",
    "g": "data-root",
    "G": "group",
    "H": "host",
    "l": "log-level",
    "p": "pidfile",
    "s": "storage-driver",
}
_FLAG = re.compile(r"--?([A-Za-z0-9][\w.-]*)(?:=(.*))?", re.ASCII | re.DOTALL)


def parse_flags(text: str, *, docker: bool = False) -> dict[str, list[str]]:
    """Each flag's values, in order. Raises ValueError with a reason that quotes nothing of `text`."""
    words = _split(text)
    if len(words) == 1 and text.strip()[0] in "'\"" and re.search(r"\s-", words[0]):
        words = _split(words[0])  # the whole line was in quotes of its own
    flags: dict[str, list[str]] = {}
    awaiting = None
    for word in words:
        match = None if re.fullmatch(r"-[\d.]+\w*", word) else _FLAG.fullmatch(word)
        if match:
            name = match[1].replace("_", "-")
            name = _DOCKER_LETTERS.get(name, name) if docker else name
            flags.setdefault(name, []).append("true" if match[2] is None else match[2])
            awaiting = name if match[2] is None else None
        elif awaiting:
            flags[awaiting][-1], awaiting = word, None
        else:
            raise ValueError("it has a word that is neither a flag nor a flag's value")
    return flags


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise ValueError("it has a quote that is never closed") from None


def parse_pairs(text: str) -> dict[str, str]:
    """Parse `a=b,c=d`, as in labels and feature gates."""
    pairs = [item.strip().partition("=") for item in text.split(",") if item.strip()]
    return {key.strip(): value.strip() for key, _, value in pairs}
