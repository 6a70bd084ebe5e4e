"""Rendered text with a map from its lines to the template's."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache

from trustygen.compiler.yaml_composer import Span
from trustygen.findings import Origin


@dataclass(frozen=True)
class Rendered:
    name: str  # the template's path, as findings show it
    text: str = field(repr=False)
    source: str = field(repr=False)
    # For each line of `text`, the line of `source` that began it. Empty: they are the same lines.
    source_lines: tuple[int, ...] = field(default=(), repr=False)
    entry: Origin | None = None  # for a program's output: the spec's entry, at which every finding points

    def origin(self, line: int, column: int = 1, length: int = 1) -> Origin:
        """The position in the template that produced this position in the output."""
        if self.entry:
            return self.entry
        source_line = self.source_lines[min(line, len(self.source_lines)) - 1] if self.source_lines else line
        excerpt, result = _line(self.source, source_line), _line(self.text, line)
        if excerpt[:column] != result[:column]:
            column = len(excerpt) - len(excerpt.lstrip()) + 1
            length = len(excerpt.strip())
        return Origin(self.name, source_line, column, length, excerpt)

    def origin_of(self, span: Span) -> Origin:
        return self.origin(span.line + 1, span.column + 1, span.length)


@lru_cache(maxsize=4)  # a large file may have many findings
def _lines(text: str) -> list[str]:
    return text.split("\n")


def _line(text: str, number: int) -> str:
    lines = _lines(text)
    return lines[number - 1].rstrip("\r") if 0 < number <= len(lines) else ""
