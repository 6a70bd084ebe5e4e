"""Shows findings and progress."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import click

from trustygen.findings import Finding
from trustygen.progress import Progress
from trustygen.redaction import mask_credentials

_EXCERPT_WIDTH = 160


class Terminal(Progress):
    """A spinner or a bar on a terminal, plain lines elsewhere."""

    _drawing = False

    def note(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    @contextmanager
    def task(self, label: str, total_bytes: int | None = None) -> Iterator[Callable[[int], None]]:
        if self._drawing or not sys.stderr.isatty():
            self.note(label)
            yield lambda done: None
            return
        from rich import progress
        from rich.console import Console

        columns = [progress.SpinnerColumn(), progress.TextColumn("{task.description}", markup=False)]
        if total_bytes is not None:
            columns += [progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn()]
        self._drawing = True
        try:
            with progress.Progress(*columns, progress.TimeElapsedColumn(), console=Console(stderr=True)) as display:
                task = display.add_task(label, total=total_bytes)
                yield lambda done: display.update(task, completed=done)
        finally:
            self._drawing = False


def print_report(style: str, ok: bool, findings: Sequence[Finding], result: Mapping[str, Any]) -> None:
    findings = [_masked(finding) for finding in findings]
    if style == "json":
        click.echo(json.dumps({"ok": ok, "findings": [finding.as_json() for finding in findings], **result}, indent=2))
        return
    for finding in findings:
        if style == "github":
            click.echo(as_annotation(finding))
        else:
            click.echo(as_text(finding), err=True)


def _masked(finding: Finding) -> Finding:
    """The finding with any credential in its message or hint masked."""
    hint = finding.hint and mask_credentials(finding.hint, prose=True)
    return replace(finding, message=mask_credentials(finding.message, prose=True), hint=hint)


def as_text(finding: Finding) -> str:
    origin = finding.origin
    colour = "red" if finding.severity == "error" else "yellow"
    label = click.style(f"{finding.severity}[{finding.code}]", fg=colour, bold=True)
    lines = [f"{origin}: {label}: {finding.message}" if origin else f"{label}: {finding.message}"]
    if origin and origin.excerpt and origin.line:
        start = (origin.column or 1) - 1
        # A mask is not as long as what it hides, so the carets move with it.
        column, end = (len(mask_credentials(origin.excerpt[:stop])) for stop in (start, start + origin.length))
        skipped = max(0, column - _EXCERPT_WIDTH // 2)
        shown = mask_credentials(origin.excerpt)[skipped : skipped + _EXCERPT_WIDTH]
        excerpt = "".join(c if c.isprintable() else " " for c in shown)
        carets = "^" * max(1, min(end - column, len(excerpt) - column + skipped))
        margin = " " * len(str(origin.line))
        lines += [
            f"  {origin.line} | {excerpt}",
            f"  {margin} | {' ' * (column - skipped)}{click.style(carets, fg=colour)}",
        ]
    if finding.hint:
        lines.append(f"  hint: {finding.hint}")
    return "\n".join(lines)


def as_annotation(finding: Finding) -> str:
    """Format a finding as a GitHub Actions annotation."""

    def escape(text: object, characters: str) -> str:
        return "".join(f"%{ord(c):02X}" if c in characters else c for c in str(text))

    place = finding.as_json()
    if place["file"] == "--set":  # no file of the repository
        place = dict.fromkeys(place)
    properties = {"file": place["file"], "line": place["line"], "col": place["column"], "title": finding.code}
    head = ",".join(key + "=" + escape(value, "%\r\n:,") for key, value in properties.items() if value is not None)
    message = f"{finding.message}\nhint: {finding.hint}" if finding.hint else finding.message
    return f"::{finding.severity} {head}::" + escape(message, "%\r\n")
