"""Takes programs out of an artifact or of Debian's packages, into the cache."""

from __future__ import annotations

import hashlib
import io
import posixpath
import shutil
import subprocess
import tarfile
import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import IO

from trustygen.atomic import new_file
from trustygen.compiler.plan.model import Artifact
from trustygen.errors import OperationError
from trustygen.lab.deep.binaries import NO_BINARIES, cache_folder, filling, installed
from trustygen.progress import Progress

_BLOCK = 1 << 20
_TIMEOUTS = (10, 60)  # to connect, and between blocks
_DEEPEST_ARCHIVE = 2  # a layer, in an image, in the server tarball
_UNREADABLE = (tarfile.TarError, EOFError, zlib.error)


def is_unpacked(artifact: Artifact) -> bool:
    return installed(_cache_name(artifact)) is not None


def unpack(artifact: Artifact, names: Collection[str], progress: Progress, parts: Collection[Path] = ()) -> Path:
    """The folder of those programs. The artifact is downloaded unless it is a local file.

    `parts` are the other archives into which a mirror has split it.
    """
    with filling(_cache_name(artifact)) as folder:
        if folder:
            folder.mkdir()
            archive = artifact.local_path or _download(artifact, folder / ".download", progress)
            with progress.task(f"unpacking the {artifact.kind} artifact"):
                for part in dict.fromkeys((archive, *parts)):
                    with part.open("rb") as stream:
                        _extract(stream, names, folder)
            (folder / ".download").unlink(missing_ok=True)
            if missing := [name for name in names if not (folder / name).is_file()]:
                raise OperationError(NO_BINARIES.error(f"the {artifact.kind} artifact lacks {', '.join(missing)}"))
    return cache_folder() / "binaries" / _cache_name(artifact)


def unpack_packages(name: str, packages: Collection[str], names: Collection[str], progress: Progress) -> Path | None:
    """From this computer's own apt sources, without installing anything. None if that cannot be done."""
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        return None
    with suppress(subprocess.CalledProcessError), filling(name) as folder:
        if folder:
            folder.mkdir()
            with progress.task(f"fetching {', '.join(packages)} with apt-get"):
                subprocess.run(["apt-get", "download", *packages], cwd=folder, capture_output=True, check=True)
            for package in folder.glob("*.deb"):
                content = subprocess.run(["dpkg-deb", "--fsys-tarfile", package], capture_output=True, check=True)
                _extract(io.BytesIO(content.stdout), names, folder)
                package.unlink()
    return installed(name)


def _cache_name(artifact: Artifact) -> str:
    return f"{artifact.kind}-{artifact.digest.partition(':')[2][:16]}"


def _download(artifact: Artifact, path: Path, progress: Progress) -> Path:
    import requests

    algorithm, _, wanted = artifact.digest.partition(":")
    problem = "it has no http or https address"
    for url in (url for url in artifact.urls if url.startswith(("http://", "https://"))):
        digest = hashlib.new(algorithm)
        try:
            with requests.get(url, stream=True, timeout=_TIMEOUTS) as response, path.open("wb") as stream:
                response.raise_for_status()
                size = int(response.headers.get("Content-Length") or 0) or None
                with progress.task(f"downloading the {artifact.kind} artifact", size) as advance:
                    for block in response.iter_content(_BLOCK):
                        digest.update(block)
                        stream.write(block)
                        advance(stream.tell())
        except requests.RequestException as error:
            problem = f"status {error.response.status_code}" if error.response is not None else type(error).__name__
            continue
        if digest.hexdigest() == wanted:
            return path
        problem = "its digest is wrong"
    raise OperationError(NO_BINARIES.error(f"cannot download the {artifact.kind} artifact: {problem}"))


def _extract(stream: IO[bytes], names: Collection[str], folder: Path, depth: int = 0) -> None:
    """Files of those names, from anywhere in the archive or in the image archives within it."""
    with suppress(*_UNREADABLE), tarfile.open(fileobj=stream, mode="r|*") as archive:
        for member in archive:
            name = posixpath.basename(member.name)
            is_wanted = name in names and member.mode & 0o100 and not (folder / name).exists()
            if is_wanted and member.islnk() and (first := folder / posixpath.basename(member.linkname)).is_file():
                (folder / name).hardlink_to(first)
            elif not (member.isfile() and (content := archive.extractfile(member))):
                continue
            elif is_wanted:
                with new_file(folder / name, 0o755) as target:
                    shutil.copyfileobj(content, target, _BLOCK)
            elif depth < _DEEPEST_ARCHIVE and (name.endswith((".tar", ".tar.gz")) or "blobs/" in member.name):
                _extract(content, names, folder, depth + 1)
