"""Remembers the builds that passed, by everything that was judged and that judged it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from trustygen.artifacts.cache import cache_folder, cache_key
from trustygen.atomic import write_file
from trustygen.compiler.emit.bundle import Bundle
from trustygen.errors import OperationError
from trustygen.lab.deep.launches import Program
from trustygen.lab.deep.verdict import Notes


def record_path(bundles: Sequence[Bundle], programs: Mapping[str, Program]) -> Path:
    """The path of a pass's record. The check's own source is in its hash, so it needs no format version."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    binaries = [(str(p.path), p.path.stat().st_size, p.path.stat().st_mtime_ns) for p in programs.values() if p.version]
    return cache_folder() / "passes" / cache_key((sources, binaries, [bundle.sha256 for bundle in bundles]))


def recall(path: Path) -> Notes | None:
    with suppress(OSError, ValueError, TypeError, KeyError):
        return Notes(judged=[str(name) for name in json.loads(path.read_bytes())["judged"]])
    return None


def remember(path: Path, notes: Notes) -> None:
    """Record a pass, unless it has findings, whose lines may move, or left out what a later run may judge."""
    if not (notes.findings or notes.not_judged):
        with suppress(OperationError):  # a cache that cannot be written costs only time
            write_file(path, json.dumps({"judged": notes.judged}).encode())
