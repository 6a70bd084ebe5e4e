"""Takes files out of the archives that were downloaded."""

from __future__ import annotations

import lzma
import posixpath
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from isal import igzip, isal_zlib

from trustygen.artifacts.pack.blob import CHUNK, Blob, Member
from trustygen.errors import InputError
from trustygen.findings import Code

MIRROR_UNUSABLE = Code(
    "mirror-unusable",
    cause="A file or an image has the right digest, but `mirror` does not find in it what machines need.",
    cure="Check that `artifacts` names the right kind of archive, and that the image is for linux/amd64.",
)
_GZIP = b"\x1f\x8b"


def unusable(what: str, reason: str) -> InputError:
    return InputError(MIRROR_UNUSABLE.error(f"{what} {reason}"))


def starts_with(path: Path, magic: bytes) -> bool:
    with path.open("rb") as stream:
        return stream.read(len(magic)) == magic


class ScratchFolder:
    """A scratch folder. Its files get names of our own, so no name in an archive can lead outside it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def extract(self, what: str, archive: Path, is_wanted: Callable[[str], bool]) -> dict[str, Member]:
        """The wanted files and symbolic links of a tar archive, by name. A hard link becomes a file."""
        found: dict[str, Member] = {}
        with _opened(what, archive) as stream, tarfile.open(fileobj=stream, mode="r|*", bufsize=CHUNK) as members:
            for member in members:
                name = posixpath.normpath(member.name)
                if member.isdir() or not is_wanted(name):
                    continue
                mode = 0o755 if member.mode & 0o100 else 0o644
                if member.issym():
                    found[name] = Member(name, symlink=member.linkname)
                elif member.islnk() and (first := found.get(posixpath.normpath(member.linkname))):
                    found[name] = first._replace(name=name)
                elif member.isfile() and (content := members.extractfile(member)):
                    found[name] = Member(name, Blob.of(self._copy(content)), mode)
        return found

    def inflated(self, what: str, path: Path) -> Path:
        if not starts_with(path, _GZIP):
            return path
        with _opened(what, path) as stream:
            return self._copy(stream)

    def write(self, chunks: Iterable[bytes]) -> Path:
        with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as target:
            target.writelines(chunks)
        return Path(target.name)

    def _copy(self, content: IO[bytes]) -> Path:
        return self.write(iter(lambda: content.read(CHUNK), b""))


def path_of(member: Member) -> Path:
    """The path of an extracted file in the scratch folder."""
    assert member.content
    piece = member.content.pieces[0]
    assert not isinstance(piece, bytes)
    return piece.path


@contextmanager
def _opened(what: str, path: Path) -> Iterator[IO[bytes]]:
    damage = (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, isal_zlib.error, igzip.BadGzipFile)
    try:
        with igzip.open(path) if starts_with(path, _GZIP) else path.open("rb") as stream:  # type: ignore[no-untyped-call]
            yield stream
    except damage as error:  # type: ignore[misc]
        raise unusable(what, "is not a whole archive") from error
