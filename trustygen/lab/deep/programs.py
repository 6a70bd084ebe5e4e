"""Chooses the binaries that judge, and compares their versions with those that machines will run."""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from trustygen.artifacts.pack.server import BINARY_VERSION
from trustygen.compiler import downloads
from trustygen.compiler.plan.model import Artifact, Plan
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError, OperationError
from trustygen.findings import Code, Finding
from trustygen.lab.deep import fetch
from trustygen.lab.deep.binaries import NO_BINARIES, cache_folder, find_binaries, installed
from trustygen.lab.deep.launches import PROGRAM_NAMES, Program, pod_of, tool_launch
from trustygen.lab.deep.sandbox import Sandbox
from trustygen.progress import Progress

OTHER_VERSION = Code(
    "other-version",
    cause="The deep check ran another version of a component than machines will, so its verdict may differ.",
    cure="Pass the machines' own binaries with --binaries DIR, or waive the finding.",
)

_KUBERNETES = (*downloads.KUBERNETES_IMAGES, "kubelet", "kubectl")
_RUNTIME_FILES = {"containerd": ("containerd", "ctr"), "docker": ("dockerd", "containerd", "runc")}
_DEBIAN_PACKAGES = {"containerd": ("containerd",), "docker": ("docker.io", "containerd", "runc")}
_VERSION = re.compile(r"\d+\.\d+\.\d+")


@dataclass
class Programs:
    """By component, with kubectl and ctr."""

    found: dict[str, Program] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)  # why, and the cure

    @property
    def versions(self) -> dict[str, str]:
        names = {"kubelet": "kubernetes", "etcd": "etcd", "containerd": "containerd", "docker": "docker"}
        return {shown: self.found[name].version for name, shown in names.items() if name in self.found}


class Finder:
    """Without `may_fetch`, it downloads nothing, and raises OperationError if Kubernetes or etcd is not at hand."""

    def __init__(self, cluster: Cluster, plan: Plan, folder: Path | None, progress: Progress, may_fetch: bool) -> None:
        self._cluster, self._progress, self._may_fetch = cluster, progress, may_fetch
        self._folder = folder.absolute() if folder else None
        self._artifacts = plan.artifacts
        self._conda = find_binaries(cluster.kubernetes, None, progress)

    def find(self, sandbox: Sandbox) -> Programs:
        """`sandbox` is for asking them their versions."""
        programs, runtime = Programs(), self._cluster.runtime
        folder = self._kubernetes()
        version = _with_version(sandbox, "kubelet", Program((folder / "kubelet").resolve(), "")).version
        if series_of(version) != self._cluster.kubernetes.series:
            message = f"{folder} holds Kubernetes {version}, but the spec is for {self._cluster.kubernetes.series}"
            raise InputError(BINARY_VERSION.error(message))
        programs.found = {name: Program((folder / name).resolve(), version) for name in _KUBERNETES}
        programs.found["etcd"] = _with_version(sandbox, "etcd", Program(self._etcd().resolve(), ""))
        for candidate in self._runtimes():
            with suppress(OperationError):
                programs.found[runtime] = found = _with_version(sandbox, PROGRAM_NAMES.get(runtime, runtime), candidate)
                if runtime == "containerd":
                    programs.found["ctr"] = found._replace(path=found.path.with_name("ctr"))
                return programs
        files = ", ".join(_RUNTIME_FILES[runtime])
        programs.missing[runtime] = f"there is no binary of it; install it, or put {files} in the folder of --binaries"
        return programs

    def _kubernetes(self) -> Path:
        series = self._cluster.kubernetes.series
        if self._folder:
            if folder := self._given(_KUBERNETES):
                return folder
            message = f"{self._folder} does not hold Kubernetes {series}"
            hint = f"it needs {', '.join(_KUBERNETES)}, in itself, in bin or in {series}/bin"
            raise InputError(NO_BINARIES.error(message, hint=hint))
        cached = installed(f"kubernetes-{series}")
        if folder := self._unpacked("kubernetes", _KUBERNETES, download=False):
            return folder
        if cached and not self._cluster.artifacts.kubernetes:
            return cached / "bin"
        if folder := self._unpacked("kubernetes", _KUBERNETES, download=self._may_fetch):
            return folder
        self._require(bool(cached), f"Kubernetes {series}")
        return self._conda.kubernetes

    def _etcd(self) -> Path:
        if folder := self._given(("etcd",)):
            return folder / "etcd"
        for artifact in self._artifacts:
            if artifact.kind == "image" and artifact.local_path and "etcd" in artifact.local_path.name:
                with suppress(OperationError):
                    return fetch.unpack(artifact, ("etcd",), self._progress) / "etcd"
        self._require(bool(installed("companions")), "etcd")
        return self._conda.program("etcd")

    def _runtimes(self) -> Iterator[Program]:
        runtime = self._cluster.runtime
        files, packages = _RUNTIME_FILES[runtime], _DEBIAN_PACKAGES[runtime]
        if folder := self._given(files) or self._unpacked("runtime", files, download=False):
            yield Program((folder / files[0]).resolve(), "")
        for root in sorted((cache_folder() / "rootfs").glob("*-*")):
            yield from (Program(path, "", root) for path in root.glob(f"usr/*bin/{files[0]}"))
        if folder := installed(f"debian-{runtime}"):
            yield Program(folder / files[0], "")
        if (path := shutil.which(files[0])) and all(map(shutil.which, files)):
            yield Program(Path(path).resolve(), "")
        sources: tuple[Callable[[], Path | None], ...] = (
            partial(self._unpacked, "runtime", files, download=True),
            partial(fetch.unpack_packages, f"debian-{runtime}", packages, files, self._progress),
        )
        for source in sources if self._may_fetch else ():
            if folder := source():
                yield Program(folder / files[0], "")

    def _given(self, names: tuple[str, ...]) -> Path | None:
        top, series = self._folder, self._cluster.kubernetes.series
        folders = [top / prefix / end for prefix in (series, "", "extra") for end in ("", "bin")] if top else []
        return next((folder for folder in folders if all((folder / name).is_file() for name in names)), None)

    def _unpacked(self, kind: str, names: tuple[str, ...], *, download: bool) -> Path | None:
        artifact: Artifact | None = next((each for each in self._artifacts if each.kind == kind), None)
        if artifact and (download or artifact.local_path or fetch.is_unpacked(artifact)):
            parts = [file.path for file in self._cluster.artifacts.prepared if file.source == artifact.prepared_from]
            try:
                return fetch.unpack(artifact, names, self._progress, parts)
            except OperationError as error:
                self._progress.note(f"{error}; trying another source")
        return None

    def _require(self, is_at_hand: bool, what: str) -> None:
        if not (is_at_hand or self._may_fetch):
            raise OperationError(NO_BINARIES.error(f"{what} is not at hand", hint="--deep fetches it"))


def _with_version(sandbox: Sandbox, name: str, program: Program) -> Program:
    # A link would lead elsewhere inside a sandbox.
    program = program._replace(path=program.path.resolve(), system=program.system.resolve())
    process = sandbox.start(tool_launch(name, program, ("--version",), {}))
    status = process.status(wait=600)
    if status != 0 or not (match := _VERSION.search(process.log())):
        message = f"{program.path} does not run here: {process.log().strip()[-200:] or f'status {status}'}"
        raise OperationError(NO_BINARIES.error(message, hint="pass binaries for this computer with --binaries DIR"))
    return program._replace(version=match[0])


def series_of(version: str) -> str:
    return version.rpartition(".")[0]


def own_version(cluster: Cluster, plan: Plan, component: str) -> str | None:
    """The version that machines run, if the spec tells."""
    if component == "kubelet":
        return cluster.kubernetes.number
    if component == cluster.runtime:
        pinned = downloads.runtime_downloads(cluster.runtime, cluster.kubernetes, cluster.os.init)["runtime"]
        return None if cluster.artifacts.runtime else pinned.version
    pod = pod_of(plan, component)
    image = str(pod.document.data["spec"]["containers"][0].get("image")) if pod else ""
    match = _VERSION.search(image.rpartition("/")[2])
    return match[0] if match else None


def version_warnings(cluster: Cluster, plan: Plan, versions: Mapping[str, str]) -> list[Finding]:
    own = {name: own_version(cluster, plan, "kubelet" if name == "kubernetes" else name) for name in versions}
    others = [f"{name} {found} for {own[name]}" for name, found in versions.items() if own[name] not in (None, found)]
    message = f"the deep check ran other versions than machines will: {', '.join(others)}"
    return [OTHER_VERSION.warning(message, hint="pass their own with --binaries DIR")] if others else []
