"""The container runtime, for machines that install it themselves: the host downloads it, and the bucket serves it."""

from __future__ import annotations

import io
import tarfile
import zlib
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from trustygen.artifacts.cache import cache_folder, cache_key
from trustygen.artifacts.downloads import fetch_file
from trustygen.artifacts.system_programs import find_program
from trustygen.atomic import new_file, write_file
from trustygen.compiler.downloads import runtime_downloads
from trustygen.compiler.plan.artifacts import BAD_ARTIFACT, file_digest
from trustygen.compiler.spec.model import ArtifactSource, Cluster
from trustygen.errors import InputError
from trustygen.lab.rehearse.adjust import RUNC_NAMES, runc_wrapper
from trustygen.progress import SILENT, Progress

_PROGRAMS = {"docker": ("dockerd", "docker"), "containerd": ("containerd", "ctr", "runc")}
_REAL = ".real"
_WRAPPER = runc_wrapper(f"$0{_REAL}").encode()


def with_local_runtime(
    cluster: Cluster, rootfs: Path | None, progress: Progress = SILENT
) -> tuple[Cluster, tuple[str, ...]]:
    """The cluster with local runtime artifacts and a sentence on them, unless the root filesystem's runtime serves.

    No `rootfs` stands for a disk image that has no runtime.
    """
    given = {"runtime": cluster.artifacts.runtime, "runc": cluster.artifacts.runc}
    files = {kind: source.path for kind, source in given.items() if source and source.path}
    if not files and rootfs and all(find_program(rootfs, name) for name in _PROGRAMS[cluster.runtime]):
        return cluster, ()
    pinned = runtime_downloads(cluster.runtime, cluster.kubernetes, cluster.os.init)
    mirrored = {file.source: file.path for file in cluster.artifacts.prepared}
    for kind, source in given.items():
        if kind not in files and (download := source or pinned.get(kind)):
            assert download.digest  # the schema asks for one with every address
            files[kind] = mirrored.get(download.digest) or fetch_file(download.urls, download.digest, progress)
    archive, runc = _wrapped(files["runtime"], files.get("runc"))
    artifacts = replace(cluster.artifacts, runtime=_local(archive), runc=_local(runc) if "runc" in files else None)
    names = " and ".join(path.name for path in files.values())
    sentence = f"machines install {cluster.runtime} from the bucket: it is {names}, repacked with runc's wrapper"
    return replace(cluster, artifacts=artifacts), (sentence,)


def _local(path: Path) -> ArtifactSource:
    return ArtifactSource(path, (), None, None)


def _wrapped(archive: Path, runc: Path | None) -> tuple[Path, Path]:
    """The archive and the runc that machines get. The real runc travels in the archive, beside the wrapper."""
    recipe = (_WRAPPER, file_digest(archive), runc and file_digest(runc))
    folder = cache_folder() / "artifacts" / cache_key(recipe)[:16]
    if not (folder / "runtime.tar").is_file():
        write_file(folder / "runc", _WRAPPER)
        with new_file(folder / "runtime.tar") as stream:
            try:
                _repack(archive, runc, stream)
            except (tarfile.TarError, EOFError, zlib.error) as error:
                raise InputError(BAD_ARTIFACT.error(f"{archive} is not a whole tar archive")) from error
    return folder / "runtime.tar", folder / "runc"


def _repack(archive: Path, runc: Path | None, stream: BinaryIO) -> None:
    with tarfile.open(archive) as old, tarfile.open(fileobj=stream, mode="w") as new:
        top = "bin"
        for member in old:
            path = PurePosixPath(member.name)
            top = member.name.partition("/")[0]  # machines strip it
            content = old.extractfile(member) if member.isfile() else None
            if content and path.name in RUNC_NAMES:
                _add_program(new, member.name, _WRAPPER)
                _add_program(new, member.name + _REAL, content.read())
            else:
                new.addfile(member, content)
        if runc:
            _add_program(new, f"{top}/runc{_REAL}", runc.read_bytes())


def _add_program(archive: tarfile.TarFile, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.mode, member.size = 0o755, len(content)
    archive.addfile(member, io.BytesIO(content))
