"""Finds the programs of the deep check and of rehearsals, and Helm and kustomize."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from trustygen.artifacts.cache import cache_folder, install_once, installed
from trustygen.artifacts.pack.server import BINARY_VERSION, binaries_in, read_version
from trustygen.artifacts.system_programs import run_program
from trustygen.artifacts.unpack import NO_BINARIES, is_unpacked, unpack, unpack_packages
from trustygen.compiler.downloads import KUBERNETES_IMAGES
from trustygen.compiler.plan.model import Artifact
from trustygen.compiler.spec.model import PreparedFile
from trustygen.compiler.targets import Version
from trustygen.errors import InputError, OperationError
from trustygen.progress import SILENT, Progress

KUBERNETES_PROGRAMS = (*KUBERNETES_IMAGES, "kubelet", "kubectl")
RUNTIME_PROGRAMS = {"containerd": ("containerd", "ctr"), "docker": ("dockerd", "containerd", "runc")}

_DEBIAN_PACKAGES = {"containerd": ("containerd",), "docker": ("docker.io", "containerd", "runc")}
_INSTALLERS = ("micromamba", "mamba", "conda")
_COMPANIONS = ("etcd", "coredns", "cni-plugins")
_RENDERER_PACKAGES = {"helm": "kubernetes-helm", "kustomize": "kustomize"}
_CNI_FOLDERS = ("cni", "lib/cni", "bin", "")


@dataclass
class Binaries:
    """The finder of programs. Each is looked for, and if need be fetched, when it is first asked for.

    The user's `folder` comes first, then a plan's `artifacts`, and last conda-forge or Debian. Without `may_fetch`
    nothing is downloaded, and a missing Kubernetes or etcd is an OperationError.
    """

    wanted: Version
    folder: Path | None  # absolute
    progress: Progress
    artifacts: Sequence[Artifact] = ()
    prepared: Sequence[PreparedFile] = ()  # a mirror's files
    prefers_artifact: bool = False  # to a cached Kubernetes of conda-forge's, as the spec names its own
    may_fetch: bool = True

    def given(self, names: Sequence[str], subfolders: Sequence[str] = ("", "bin")) -> Path | None:
        """The place in the user's folder that holds all of these programs: itself, 1.N or extra, or their bin."""
        prefixes = [self.folder / name for name in (self.wanted.series, "", "extra")] if self.folder else []
        return _first_with(names, prefixes, subfolders)

    @cached_property
    def kubernetes(self) -> Path:
        """The folder of kubelet and the other components."""
        series = self.wanted.series
        if self.folder:
            likeliest = self.folder / series if (self.folder / series).is_dir() else self.folder
            return self.given(KUBERNETES_PROGRAMS) or binaries_in(likeliest)  # which says what is missing
        download = self.may_fetch and (self.prefers_artifact or not installed(f"kubernetes-{series}"))
        if folder := self._unpacked("kubernetes", KUBERNETES_PROGRAMS, download=download):
            return folder
        parts = ("-server", "-node", "-client") if self.wanted.has_split_conda_packages else ("",)
        packages = [f"kubernetes{part}={series}" for part in parts]
        return binaries_in(self._environment(f"kubernetes-{series}", packages, f"Kubernetes {series}"))

    @cached_property
    def version(self) -> Version:
        """The version of `kubernetes`: the wanted minor, at whichever patch could be had."""
        release, version = read_version(self.kubernetes)
        if version.minor != self.wanted.minor:
            raise self.other_minor(release)
        return version

    def other_minor(self, release: str) -> InputError:
        message = f"{self.kubernetes} holds Kubernetes {release}, but the spec is for {self.wanted.series}"
        return InputError(BINARY_VERSION.error(message))

    def program(self, name: str) -> Path:
        """The path of etcd, etcdctl or coredns."""
        if folder := self.given([name]):
            return folder / name
        for artifact in self.artifacts:
            if artifact.kind == "image" and artifact.local_path and name in artifact.local_path.name:
                with suppress(OperationError):
                    return unpack(artifact, [name], self.progress) / name
        return self._companion(name, ("", "bin")) / name

    @property
    def cni_plugins(self) -> Path:
        return self.given(["loopback"], _CNI_FOLDERS) or self._companion("loopback", _CNI_FOLDERS)

    def runtimes(self, runtime: str) -> Iterator[tuple[Path, Path]]:
        """Each daemon that may serve, with the root filesystem that has its libraries. Downloads come last."""
        names, host = RUNTIME_PROGRAMS[runtime], Path("/")
        daemon, debian = names[0], f"debian-{runtime}"
        if folder := self.given(names) or self._unpacked("runtime", names, download=False):
            yield folder / daemon, host
        for root in sorted((cache_folder() / "rootfs").glob("*-*")):
            yield from ((path, root) for path in root.glob(f"usr/*bin/{daemon}"))
        if folder := installed(debian):
            yield folder / daemon, host
        if (path := shutil.which(daemon)) and all(map(shutil.which, names)):
            yield Path(path), host
        if self.may_fetch and (folder := self._unpacked("runtime", names, download=True)):
            yield folder / daemon, host
        if self.may_fetch and (folder := unpack_packages(debian, _DEBIAN_PACKAGES[runtime], names, self.progress)):
            yield folder / daemon, host

    def _unpacked(self, kind: str, names: Sequence[str], *, download: bool) -> Path | None:
        artifact = next((each for each in self.artifacts if each.kind == kind), None)
        if artifact and (download or artifact.local_path or is_unpacked(artifact)):
            parts = [file.path for file in self.prepared if file.source == artifact.prepared_from]
            try:
                return unpack(artifact, names, self.progress, parts)
            except OperationError as error:
                self.progress.note(f"{error}; trying another source")
        return None

    def _companion(self, name: str, subfolders: Sequence[str]) -> Path:
        prefix = self._environment("companions", _COMPANIONS, name)
        if folder := _first_with([name], [prefix], subfolders):
            return folder
        raise OperationError(NO_BINARIES.error(f"{prefix} lacks {name}", hint="delete that folder and try again"))

    def _environment(self, name: str, packages: Sequence[str], what: str) -> Path:
        if not (self.may_fetch or installed(name)):
            raise OperationError(NO_BINARIES.error(f"{what} is not at hand", hint="--deep fetches it"))
        return _conda_environment(name, packages, self.progress, "install one, or pass --binaries DIR")


def find_binaries(version: Version, folder: Path | None = None, progress: Progress = SILENT) -> Binaries:
    """A finder that knows only the user's folder and conda-forge."""
    return Binaries(version, folder.absolute() if folder else None, progress)


def find_renderer(name: str, folder: Path | None, progress: Progress) -> Path:
    """The path of helm or kustomize: in the user's folder, on PATH, or from conda-forge."""
    if given := _first_with([name], [folder, folder / "extra"] if folder else [], ("", "bin")):
        return given.absolute() / name
    if on_path := shutil.which(name):
        return Path(on_path).absolute()
    hint = f"install {name}, or name its folder in TRUSTYGEN_BINARIES"
    return _conda_environment(name, [_RENDERER_PACKAGES[name]], progress, hint) / "bin" / name


def _conda_environment(name: str, packages: Sequence[str], progress: Progress, hint: str) -> Path:
    """The cached conda environment of that name, which is installed if it is missing."""
    if prefix := installed(name):
        return prefix
    installer = next(filter(None, map(shutil.which, _INSTALLERS)), None)
    if installer is None:
        message = f"none of {', '.join(_INSTALLERS)} is on PATH to fetch {', '.join(packages)}"
        raise OperationError(NO_BINARIES.error(message, hint=hint))
    with progress.task(f"installing {', '.join(packages)} from conda-forge"):
        return install_once(name, partial(_create_environment, installer, packages))


def _first_with(names: Sequence[str], prefixes: Sequence[Path], subfolders: Sequence[str]) -> Path | None:
    folders = (prefix / subfolder for prefix in prefixes for subfolder in subfolders)
    return next((folder for folder in folders if all((folder / name).is_file() for name in names)), None)


def _create_environment(installer: str, packages: Sequence[str], prefix: Path) -> None:
    command = [installer, "create", "--yes", "--prefix", str(prefix), "--override-channels"]
    result = run_program(*command, "--channel", "conda-forge", *packages)
    if result.returncode:
        said = "\n".join(result.stdout.strip().splitlines()[-8:])
        message = f"{Path(installer).name} could not install {', '.join(packages)}:\n{said}"
        raise OperationError(NO_BINARIES.error(message, hint="conda-forge lacks some minors; pass --binaries DIR"))
