"""Finds the API versions in which a binary can read the files that its flags name."""

from __future__ import annotations

import mmap
import re
from collections.abc import Container

from trustygen.compiler.flagtables.named_files import FILE_KINDS
from trustygen.lab.learn.binary import Binary


def file_versions(binary: Binary, flags: Container[str]) -> dict[str, list[str]]:
    """For each flag, the versions of its kind that are compiled in, read from the method names that Go keeps."""
    found = {}
    with binary.path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for flag, (kind, package) in FILE_KINDS.get(binary.name, {}).items():
            methods = re.finditer(re.escape(f".(*{kind}).DeepCopyObject").encode(), content)
            paths = [content[max(0, match.start() - 80) : match.start()] for match in methods]
            matches = (re.search(rf"/{package}/(v\d\w*)$".encode(), path) for path in paths)
            if (versions := sorted({match[1].decode() for match in matches if match})) and flag in flags:
                found[flag] = versions
    return found
