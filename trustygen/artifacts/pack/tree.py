"""The files of an image: programs, and what they need from a root filesystem."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from trustygen.artifacts.pack.blob import Blob, Member, tar
from trustygen.artifacts.pack.elf import read_needs
from trustygen.artifacts.system_programs import resolve_in
from trustygen.errors import InputError
from trustygen.findings import Code

MISSING_LIBRARY = Code(
    "missing-library",
    cause="A program that is to be packed needs a loader or library that the root filesystem lacks.",
    cure="Install the library, give a root filesystem that has it, or build with CGO_ENABLED=0.",
)

LIBRARY_FOLDERS = ("/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu", "/lib64", "/usr/lib64", "/lib", "/usr/lib")


class Tree:
    """The file system of a container image, by absolute path. Libraries are copied from `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._members: dict[str, Member] = {}
        self._put(Member("/tmp", mode=0o1777))
        self._put(Member("/run"))
        self.add_link("/var/run", "../run")
        self.add_file("/etc/passwd", b"root:x:0:0:root:/:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n")
        self.add_file("/etc/group", b"root:x:0:\nnogroup:x:65534:\n")
        self.add_file("/etc/nsswitch.conf", b"hosts: files dns\n")  # or Go asks DNS for localhost

    def add_file(self, path: str, content: bytes | Path, mode: int = 0o644) -> None:
        self._put(Member(path, Blob.of(content), mode))

    def add_link(self, path: str, target: str) -> None:
        self._put(Member(path, mode=0o777, symlink=target))

    def copy_if_present(self, path: str) -> None:
        if source := resolve_in(self.root, path):
            self.add_file(path, source)

    def add_program(self, path: str, source: Path) -> None:
        """Add a program or a shared object, with its loader and libraries."""
        if path in self._members:
            return
        needs = read_needs(source)
        self.add_file(path, source, 0o755)
        wanted = [[needs.loader]] if needs.loader else []
        for library in needs.libraries:
            wanted.append([f"{folder}/{library}" for folder in (*needs.search_path, *LIBRARY_FOLDERS)])
        for places in wanted:
            self._add_first(places, path, source)

    def layer(self) -> Blob:
        members = sorted(self._members.items())
        return tar(member._replace(name=path.lstrip("/")) for path, member in members)

    def _add_first(self, places: Iterable[str], user_path: str, user_source: Path) -> None:
        for place in places:
            place = place.replace("${ORIGIN}", "$ORIGIN")
            source = resolve_in(self.root, place)
            if place.startswith("$ORIGIN"):
                source = Path(place.replace("$ORIGIN", str(user_source.resolve().parent)))
            if source and source.is_file():
                return self.add_program(
                    posixpath.normpath(place.replace("$ORIGIN", posixpath.dirname(user_path))), source
                )
        name = posixpath.basename(place)
        raise InputError(MISSING_LIBRARY.error(f"{user_source} needs {name}, which is not under {self.root}"))

    def _put(self, member: Member) -> None:
        """Add a member and its parent folders. A path that is already present is left as it is."""
        for parent in list(PurePosixPath(member.name).parents)[:-1]:
            self._members.setdefault(str(parent), Member(str(parent)))
        self._members.setdefault(member.name, member)
