"""Takes programs out of an artifact or of Debian's packages, into the cache."""

from __future__ import annotations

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

from trustygen.artifacts.cache import install_once, installed
from trustygen.atomic import new_file
from trustygen.compiler.plan.model import Artifact
from trustygen.errors import OperationError
from trustygen.findings import Code
from trustygen.progress import Progress

NO_BINARIES = Code(
    "no-binaries",
    cause="A rehearsal or the deep check could not get Kubernetes, etcd, CoreDNS or the CNI plugins.",
    cure="Install micromamba, mamba or conda, choose a version that conda-forge has, or pass --binaries DIR.",
)

_BLOCK = 1 << 20
_DEEPEST_ARCHIVE = 2  # a layer, in an image, in the server tarball
_UNREADABLE = (tarfile.TarError, EOFError, zlib.error)


def is_unpacked(artifact: Artifact) -> bool:
    return installed(_cache_name(artifact)) is not None


def unpack(artifact: Artifact, names: Collection[str], progress: Progress, parts: Collection[Path] = ()) -> Path:
    """The folder of those programs. The artifact is downloaded unless it is a local file.

    `parts` are the other archives into which a mirror has split it.
    """

    def install(folder: Path) -> None:
        folder.mkdir()
        archive = artifact.local_path or _download(artifact, folder, progress)
        with progress.task(f"unpacking the {artifact.kind} artifact"):
            for part in dict.fromkeys((archive, *parts)):
                with part.open("rb") as stream:
                    _extract(stream, names, folder)
        if not artifact.local_path:
            archive.unlink()
        if missing := [name for name in names if not (folder / name).is_file()]:
            raise OperationError(NO_BINARIES.error(f"the {artifact.kind} artifact lacks {', '.join(missing)}"))

    return install_once(_cache_name(artifact), install)


def unpack_packages(name: str, packages: Collection[str], names: Collection[str], progress: Progress) -> Path | None:
    """The folder of those programs, from this computer's apt sources, or None. No package is installed."""

    def install(folder: Path) -> None:
        folder.mkdir()
        with progress.task(f"fetching {', '.join(packages)} with apt-get"):
            subprocess.run(["apt-get", "download", *packages], cwd=folder, capture_output=True, check=True)
        for package in folder.glob("*.deb"):
            content = subprocess.run(["dpkg-deb", "--fsys-tarfile", package], capture_output=True, check=True)
            _extract(io.BytesIO(content.stdout), names, folder)
            package.unlink()

    if shutil.which("apt-get") and shutil.which("dpkg-deb"):
        with suppress(subprocess.CalledProcessError):
            return install_once(name, install)
    return None


def _cache_name(artifact: Artifact) -> str:
    return f"{artifact.kind}-{artifact.digest.partition(':')[2][:16]}"


def _download(artifact: Artifact, folder: Path, progress: Progress) -> Path:
    from trustygen.artifacts.downloads import Downloads  # spares requests

    return Downloads(folder, progress, code=NO_BINARIES).from_addresses(artifact.urls, artifact.digest)


def _extract(stream: IO[bytes], names: Collection[str], folder: Path, depth: int = 0) -> None:
    """Copy the programs of those names from anywhere in the archive or in the image archives within it."""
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
