"""Reads what a component's --help says of its flags, gates and admission plugins."""

from __future__ import annotations

import re
from collections.abc import Container
from typing import NamedTuple

from trustygen.compiler.flagtables.table import OFF, ON

_FLAG_LINE = re.compile(r"(?m)^(?:  (?:-\w, |    )?)--([\w.-]+)(\S*(?: \S+)*)")
_DEPRECATED = re.compile(r"DEPRECATED|^\W*Deprecated\b|\b[Tt]his flag is deprecated")
_MOVED_TO_CONFIG = "should be set via the config file"
_SUCCESSOR = re.compile(r"(?i)\b(?:use|or|favou?r of|replaced by|see) (?:the |flag )*[`'\"]?(?:--)?([a-z][\w-]+)")


class Listed(NamedTuple):
    label: str  # the word after the name: pflag's type, unless the text quotes a word, which then takes its place
    text: str


def listed_flags(help_text: str) -> dict[str, Listed]:
    matches = list(_FLAG_LINE.finditer(help_text))
    ends = [match.start() for match in matches[1:]] + [len(help_text)]
    return {
        match[1]: Listed(match[2].strip(), " ".join(help_text[match.end() : end].split("\n\n")[0].split()))
        for match, end in zip(matches, ends, strict=False)
    }


def listed_gates(help_text: str) -> dict[str, str]:
    found = re.findall(r"(\w+)=true\|false \((?:\w+ - )?default=(true|false)\)", help_text)
    return {name: ON if default == "true" else OFF for name, default in found}


def listed_plugins(help_text: str) -> tuple[str, ...]:
    match = re.search(r"Comma-delimited list of(?: admission plugins)?: ((?:\w+,\s+)+\w+)", help_text)
    return tuple(re.split(r",\s+", match[1])) if match else ()


def deprecation(text: str) -> str | None:
    """The part of a flag's help that deprecates it."""
    match = _DEPRECATED.search(text)
    return text[match.start() :] if match else None


def successors(name: str, notice: str, flags: Container[str]) -> list[str] | None:
    """The flags that a notice of deprecation points to; None if the flag has only moved to the configuration file."""
    if _MOVED_TO_CONFIG in notice and notice.count("DEPRECATED") <= 1:
        return None
    named = (word.replace("_", "-") for word in _SUCCESSOR.findall(notice))
    return list(dict.fromkeys(word for word in named if word != name and word in flags))
