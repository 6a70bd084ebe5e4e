"""How the files of two releases differ, with secrets masked."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from trustygen.agent.base.redact import redact
from trustygen.compiler import layout
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.plan.model import File
from trustygen.redaction import mask_credentials

_CONTEXT_LINES = 2
_HOLDS_SECRETS = re.compile(rb"""PRIVATE KEY-----|["']?kind["']?: *["']?Secret\b""")
_SECRET_VARIABLE = re.compile(r"""(?i)name"?: *\S*(pass|secret|token|key|credential)""")
_VALUE = re.compile(r"""(value"?: *).+""")
_LARGEST_SHOWN = 128 * 1024  # comparing lines takes quadratic time
_NEVER_WHOLLY_SECRET = (f"{layout.MANIFESTS}/", f"{layout.SETTINGS}/")


@dataclass(frozen=True)
class FileChange:
    path: str
    action: Literal["added", "removed", "changed"]
    restarts: tuple[str, ...]
    lines: tuple[str, ...]  # a unified diff without its header, or one line on why there is none


def file_changes(old: Bundle, new: Bundle) -> tuple[FileChange, ...]:
    before, after = ({file.path: file for file in bundle.files} for bundle in (old, new))
    return tuple(
        FileChange(
            path,
            "added" if path not in before else "removed" if path not in after else "changed",
            (after.get(path) or before[path]).restarts,
            tuple(_lines(before.get(path), after.get(path))),
        )
        for path in sorted(before | after)
        if before.get(path) != after.get(path)
    )


def _lines(old: File | None, new: File | None) -> Iterator[str]:
    if old and new and old.mode != new.mode:
        yield f"mode: {old.mode:04o} -> {new.mode:04o}"
    contents = [file.content if file else b"" for file in (old, new)]
    if contents[0] == contents[1]:
        return
    if any(_is_secret(file) for file in (old, new) if file):
        yield "(content masked)"
    elif any(b"\0" in content for content in contents):
        yield f"(binary: {len(contents[0]):,} -> {len(contents[1]):,} bytes)"
    elif any(len(content) > _LARGEST_SHOWN for content in contents):
        yield f"(too large to show: {len(contents[0]):,} -> {len(contents[1]):,} bytes)"
    else:
        before, after = (content.decode(errors="backslashreplace").splitlines() for content in contents)
        yield from _unified(before, after) if before != after else ["(only line endings differ)"]


def _is_secret(file: File) -> bool:
    is_private = not file.mode & 0o004 and not file.path.startswith(_NEVER_WHOLLY_SECRET)
    return is_private or bool(_HOLDS_SECRETS.search(file.content))


def _unified(before: list[str], after: list[str]) -> Iterator[str]:
    """The real lines are compared and the masked ones shown, so that a changed secret still shows as a change."""
    old, new = (mask_credentials("\n".join(lines)).split("\n") for lines in (before, after))
    for hunk in difflib.SequenceMatcher(None, before, after).get_grouped_opcodes(_CONTEXT_LINES):
        yield f"@@ -{hunk[0][1] + 1},{hunk[-1][2] - hunk[0][1]} +{hunk[0][3] + 1},{hunk[-1][4] - hunk[0][3]} @@"
        for action, old_start, old_end, new_start, new_end in hunk:
            yield from ((" " if action == "equal" else "-") + _masked(old, n) for n in range(old_start, old_end))
            if action != "equal":
                yield from ("+" + _masked(new, n) for n in range(new_start, new_end))


def _masked(lines: list[str], index: int) -> str:
    line = lines[index]
    if any(_SECRET_VARIABLE.search(near) for near in lines[max(0, index - 1) : index + 1]):
        line = _VALUE.sub(r"\1[redacted]", line)
    return redact(line)
