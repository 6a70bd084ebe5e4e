"""Merges an image's layers into one that plain tar can unpack into an empty folder."""

from __future__ import annotations

import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from trustygen.artifacts.pack.blob import CHUNK

_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_PLAIN = (tarfile.REGTYPE, tarfile.AREGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE)


class _IrregularError(Exception):
    """The layers cannot be merged: runtimes differ on them, or plain tar would unpack them otherwise."""


class Span(NamedTuple):
    """A member of a layer, with its headers. It is copied as it is, so that no owner or capability is lost."""

    layer: Path
    start: int
    end: int

    def chunks(self) -> Iterator[bytes]:
        with self.layer.open("rb") as stream:
            stream.seek(self.start)
            for start in range(self.start, self.end, CHUNK):
                yield stream.read(min(CHUNK, self.end - start))


@dataclass
class _Entry:
    span: Span | None = None  # None: a folder that no layer describes
    children: dict[str, _Entry] | None = field(default_factory=dict)  # None: not a folder
    hard_link: tuple[list[str], _Entry] | None = None  # the target's path, and what was there


def flattened(layers: Sequence[Path]) -> list[Span] | None:
    """The members of the merged layer, in order, or None if the layers cannot be merged."""
    root = _Entry()
    try:
        for layer in layers:
            _apply(root, layer)
        entries = list(_walk(root))
    except (_IrregularError, tarfile.TarError, RecursionError):
        return None
    if any(_find(root, link[0]) is not link[1] for entry in entries if (link := entry.hard_link)):
        return None  # a later layer has replaced a hard link's target
    return [entry.span for entry in sorted(entries, key=lambda entry: bool(entry.hard_link)) if entry.span]


def _apply(root: _Entry, layer: Path) -> None:
    with tarfile.open(layer, "r:") as archive:
        members = [(_steps(member.name), member) for member in archive]
        if archive.pax_headers:
            raise _IrregularError
    # A whiteout hides only what earlier layers hold.
    for steps, _ in members:
        if steps and steps[-1] == _OPAQUE:
            _folder(root, steps[:-1]).clear()
        elif steps and steps[-1].startswith(_WHITEOUT):
            _folder(root, steps[:-1]).pop(steps[-1].removeprefix(_WHITEOUT), None)
    size = layer.stat().st_size
    for steps, member in members:
        if steps and not steps[-1].startswith(_WHITEOUT):
            blocks = -(-member.size // tarfile.BLOCKSIZE) if member.isfile() else 0
            span = Span(layer, member.offset, member.offset_data + blocks * tarfile.BLOCKSIZE)
            if span.end > size or member.type not in _PLAIN or member.sparse or (member.size and not blocks):
                raise _IrregularError
            _add(root, steps, member, span)


def _add(root: _Entry, steps: list[str], member: tarfile.TarInfo, span: Span) -> None:
    if any(".xattr.trusted." in key for key in member.pax_headers):  # they would steer overlayfs
        raise _IrregularError
    folder, entry = _folder(root, steps[:-1]), _Entry(span, None)
    if member.isdir():
        entry.children = (folder[steps[-1]].children if steps[-1] in folder else None) or {}
    elif member.islnk():
        target = _find(root, path := _steps(member.linkname))
        if target is None or target.children is not None or target.hard_link:
            raise _IrregularError
        entry.hard_link = path, target
    folder[steps[-1]] = entry


def _steps(name: str) -> list[str]:
    steps = [step for step in name.split("/") if step not in ("", ".")]
    if ".." in steps or any(step.startswith(_WHITEOUT) for step in steps[:-1]):
        raise _IrregularError
    return steps


def _folder(root: _Entry, steps: list[str]) -> dict[str, _Entry]:
    """The entries of a folder, which is made if absent. No path may lead through a link."""
    children = root.children
    for step in steps:
        children = None if children is None else children.setdefault(step, _Entry()).children
    if children is None:
        raise _IrregularError
    return children


def _find(root: _Entry, steps: list[str]) -> _Entry | None:
    entry: _Entry | None = root
    for step in steps:
        entry = (entry.children or {}).get(step) if entry else None
    return entry


def _walk(folder: _Entry) -> Iterator[_Entry]:
    for _, entry in sorted((folder.children or {}).items()):
        yield entry
        yield from _walk(entry)
