"""Finds which of the user's files a job or a pod reads, so that a changed file restarts its reader."""

from __future__ import annotations

import hashlib
import posixpath
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from trustygen.compiler import layout
from trustygen.compiler.nested import texts_in
from trustygen.compiler.spec.model import UserFile

_WORD = re.compile(r"[\w.@+~/-]+")
# These hold the files of many programs, so naming the folder says nothing about which are read.
_SHARED_FOLDERS = ("/etc/kubernetes", layout.MANIFESTS, "/usr/bin", "/usr/local", "/usr/local/bin", "/var/lib")
_LARGEST_SEARCHED = 1 << 20


class UserFiles:
    """The `files` of one group."""

    def __init__(self, files: Iterable[UserFile]) -> None:
        self._content = {file.path: file.content for file in files}
        self._not_words = [path for path in self._content if not _WORD.fullmatch(path)]

    def named_by(self, *settings: Any) -> tuple[str, ...]:
        """The files that `settings` name, by path or by folder, and the files that those name in turn."""
        if not self._content:
            return ()
        found: set[str] = set()
        for _, text in texts_in(settings):
            for path in {text, *_WORD.findall(text)}:
                if "/" in path:
                    found.update(self._at_or_under(path))
            found.update(path for path in self._not_words if path in text)
        pending = list(found)
        while pending:
            more = self._named_in(pending.pop()) - found
            found |= more
            pending += more
        return tuple(sorted(found))

    def programs_named_by(self, command: Iterable[str]) -> tuple[str, ...]:
        """The files that a command may find through PATH, and the files that those name in turn."""
        words = {word for text in command for word in _WORD.findall(text) if "/" not in word}
        paths = (f"{folder}/{word}" for word in words for folder in layout.PROGRAM_FOLDERS)
        return self.named_by([path for path in paths if path in self._content])

    def digests(self, paths: Iterable[str]) -> dict[str, str]:
        return {path: hashlib.sha256(self._content[path]).hexdigest() for path in paths}

    def _at_or_under(self, word: str) -> list[str]:
        path = _absolute("/", word)
        if path in self._content:
            return [path]
        if path.count("/") < 2 or path in _SHARED_FOLDERS:
            return []
        return [candidate for candidate in self._content if candidate.startswith(f"{path}/")]

    def _named_in(self, path: str) -> set[str]:
        content = self._content[path]
        if len(content) > _LARGEST_SEARCHED or b"\0" in content:
            return set()  # a program or data, not a configuration file
        named = self._content.keys() & _paths_in(content, posixpath.dirname(path))
        return named | {other for other in self._not_words if other.encode() in content}


@lru_cache(maxsize=64)
def _paths_in(content: bytes, folder: str) -> frozenset[str]:
    """The paths that a file may name. As in Kubernetes, a relative one starts at the file's `folder`."""
    return frozenset(_absolute(folder, word) for word in set(_WORD.findall(content.decode(errors="replace"))))


def _absolute(folder: str, word: str) -> str:
    # systemd marks an optional file with `-`, and a URL leaves three slashes.
    return "/" + posixpath.normpath(posixpath.join(folder, word.lstrip("-"))).lstrip("/")
