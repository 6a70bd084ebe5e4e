"""The line that `init` adds to .gitignore."""

from __future__ import annotations

from pathlib import Path

from trustygen.atomic import writing


def ignore_dist(folder: Path) -> Path | None:
    """Have git ignore the folder's dist/. Returns the .gitignore if it had to change."""
    path = folder / ".gitignore"
    with writing(path):
        before = path.read_bytes() if path.exists() else b""
        if any(line.strip().lstrip(b"!").strip(b"/*") == b"dist" for line in before.splitlines()):
            return None
        with path.open("ab") as stream:
            stream.write(b"/dist/\n" if before.endswith(b"\n") or not before else b"\n/dist/\n")
    return path
