"""The real programs that rehearsals and the deep check run: the user's own, or conda-forge's."""

from __future__ import annotations

import fcntl
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from trustygen.artifacts.pack.server import BINARY_VERSION, binaries_in, read_version
from trustygen.atomic import writing
from trustygen.compiler.targets import Version
from trustygen.errors import InputError, OperationError
from trustygen.findings import Code
from trustygen.progress import SILENT, Progress

NO_BINARIES = Code(
    "no-binaries",
    cause="A rehearsal or the deep check could not get Kubernetes, etcd, CoreDNS or the CNI plugins.",
    cure="Install micromamba, mamba or conda, choose a version that conda-forge has, or pass --binaries DIR.",
)

_INSTALLERS = ("micromamba", "mamba", "conda")
_FIRST_MINOR_IN_PARTS = 17  # before it, conda-forge has one package for all of Kubernetes
_COMPANIONS = ("etcd", "coredns", "cni-plugins")
_COMPLETE = ".complete"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trustygen"


def installed(name: str) -> Path | None:
    """A whole environment of the cache."""
    prefix = cache_folder() / "binaries" / name
    return prefix if (prefix / _COMPLETE).exists() else None


class Binaries:
    """Each is looked for, and if need be installed, when it is first asked for."""

    def __init__(self, wanted: Version, folder: Path | None, progress: Progress) -> None:
        self._wanted, self._folder, self._progress = wanted, folder, progress

    @cached_property
    def kubernetes(self) -> Path:
        """The folder of kubelet and the rest."""
        series = self._wanted.series
        if self._folder:
            return binaries_in(self._folder / series if (self._folder / series).is_dir() else self._folder)
        parts = ("-server", "-node", "-client") if self._wanted.minor >= _FIRST_MINOR_IN_PARTS else ("",)
        packages = tuple(f"kubernetes{part}={series}" for part in parts)
        return binaries_in(_install(f"kubernetes-{series}", packages, self._progress))

    @cached_property
    def version(self) -> Version:
        """The wanted minor, at whichever patch could be had."""
        release, version = read_version(self.kubernetes)
        if version.minor != self._wanted.minor:
            message = f"{self.kubernetes} holds Kubernetes {release}, but the spec is for {self._wanted.series}"
            raise InputError(BINARY_VERSION.error(message))
        return version

    def program(self, name: str) -> Path:
        """etcd, etcdctl or coredns."""
        return self._find(name, f"bin/{name}")

    @property
    def cni_plugins(self) -> Path:
        return self._find("cni/loopback", "lib/cni/loopback", "bin/loopback", "loopback").parent

    def _find(self, *paths: str) -> Path:
        folder = self._folder
        for prefix in (folder / self._wanted.series, folder, folder / "extra") if folder else ():
            for path in paths:
                if (prefix / path).is_file():
                    return prefix / path
        prefix = _install("companions", _COMPANIONS, self._progress)
        for path in paths:
            if (prefix / path).is_file():
                return prefix / path
        raise OperationError(NO_BINARIES.error(f"{prefix} lacks {paths[0]}", hint="delete that folder and try again"))


def find_binaries(version: Version, folder: Path | None = None, progress: Progress = SILENT) -> Binaries:
    """`folder` holds Kubernetes in itself, bin or 1.N/bin, and may hold the rest there or under extra."""
    return Binaries(version, folder.absolute() if folder else None, progress)


@contextmanager
def filling(name: str) -> Iterator[Path | None]:
    """The cache's folder of that name to make, or None if another process has made it meanwhile."""
    prefix = cache_folder() / "binaries" / name
    with writing(prefix):
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if installed(name):
                yield None
                return
            # An environment cannot be moved into place, so a mark tells a whole one from an interrupted one.
            shutil.rmtree(prefix, ignore_errors=True)
            try:
                yield prefix
            except BaseException:
                shutil.rmtree(prefix, ignore_errors=True)
                raise
            (prefix / _COMPLETE).touch()


def _install(name: str, packages: tuple[str, ...], progress: Progress) -> Path:
    if whole := installed(name):
        return whole
    installer = next(filter(None, map(shutil.which, _INSTALLERS)), None)
    if installer is None:
        message = f"none of {', '.join(_INSTALLERS)} is on PATH to fetch {', '.join(packages)}"
        raise OperationError(NO_BINARIES.error(message, hint="install one, or pass --binaries DIR"))
    with filling(name) as prefix:
        if prefix:
            with progress.task(f"installing {', '.join(packages)} from conda-forge"):
                _create(installer, prefix, packages)
    return cache_folder() / "binaries" / name


def _create(installer: str, prefix: Path, packages: tuple[str, ...]) -> None:
    command = [installer, "create", "--yes", "--prefix", str(prefix), "--override-channels"]
    result = subprocess.run(
        [*command, "--channel", "conda-forge", *packages],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if result.returncode:
        said = "\n".join(result.stdout.strip().splitlines()[-8:])
        message = f"{Path(installer).name} could not install {', '.join(packages)}:\n{said}"
        raise OperationError(NO_BINARIES.error(message, hint="conda-forge lacks some minors; pass --binaries DIR"))
