"""Errors and warnings about the input, with their codes and source locations."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Origin:
    """A place in a file. Lines and columns count from 1."""

    file: str
    line: int | None = None
    column: int | None = None
    length: int = field(default=1, compare=False)
    # The text of the line, to show under a finding. Left out where it may hold a secret.
    excerpt: str | None = field(default=None, compare=False, repr=False)
    # For what a program made of this line, such as a chart's template: the part that is meant. Messages name it.
    within: str | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part is not None)


@dataclass(frozen=True)
class Finding:
    """One problem, with a stable code."""

    severity: Severity
    code: str
    message: str
    origin: Origin | None = None
    hint: str | None = None

    def as_json(self) -> dict[str, str | int | None]:
        origin = self.origin
        return {
            "severity": self.severity,
            "code": self.code,
            "message": self.message,
            "hint": self.hint,
            "file": origin.file if origin else None,
            "line": origin.line if origin else None,
            "column": origin.column if origin else None,
        }


@dataclass(frozen=True)
class Code:
    """A kind of finding. Declare one as a module's constant: docs/reference/codes.md is generated from those."""

    name: str
    cause: str
    cure: str

    def error(self, message: str, origin: Origin | None = None, hint: str | None = None) -> Finding:
        return Finding("error", self.name, _naming_part(message, origin), origin, hint)

    def warning(self, message: str, origin: Origin | None = None, hint: str | None = None) -> Finding:
        return Finding("warning", self.name, _naming_part(message, origin), origin, hint)


def _naming_part(message: str, origin: Origin | None) -> str:
    return f"{message} (in {origin.within})" if origin and origin.within else message


def has_errors(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def in_reading_order(findings: Iterable[Finding]) -> list[Finding]:
    """Sort findings by file and line, and drop duplicates, which arise once per pool."""

    def place(finding: Finding) -> tuple[bool, str, int, int]:
        origin = finding.origin or Origin("")
        return finding.origin is None, origin.file, origin.line or 0, origin.column or 0

    return sorted(dict.fromkeys(findings), key=place)


def nearest(word: str, candidates: Iterable[str]) -> str | None:
    """The candidate that a misspelt word most likely stands for."""

    def bare(text: str) -> str:
        return text.lower().replace("_", "").replace("-", "")

    by_bare = {bare(candidate): candidate for candidate in candidates}
    matches = difflib.get_close_matches(bare(word), by_bare, n=1, cutoff=0.7)
    return by_bare[matches[0]] if matches else None


def did_you_mean(word: str, candidates: Iterable[str]) -> str | None:
    """The hint for a misspelt word, if any candidate is near it."""
    guess = nearest(word, candidates)
    return f"did you mean {guess}?" if guess else None
