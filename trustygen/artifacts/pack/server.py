"""A folder of Kubernetes binaries as kubernetes-server-linux-amd64.tar.gz."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from trustygen.artifacts.pack.blob import Blob, Member, tar
from trustygen.artifacts.pack.elf import read_needs
from trustygen.artifacts.pack.image import (
    MISSING_PROGRAM,
    Image,
    IptablesMode,
    Tree,
    add_busybox,
    add_iptables,
    image_archive,
)
from trustygen.artifacts.system_programs import run_program
from trustygen.compiler.downloads import KUBERNETES_IMAGES
from trustygen.compiler.targets import NO_CLOUD_PROBES, Version
from trustygen.errors import InputError
from trustygen.findings import Code

BINARY_VERSION = Code(
    "binary-version",
    cause="A Kubernetes binary does not tell its version, or the binaries of one folder differ in version.",
    cure="Use the binaries of one build, made with Kubernetes' own `make`, which stamps the version in.",
)

SERVER_TARBALL = "kubernetes-server-linux-amd64.tar.gz"
SERVER_BIN = "kubernetes/server/bin"
_RUN_ON_MACHINES = ("kubelet", "kubectl")
_REQUIRED = (*_RUN_ON_MACHINES, *KUBERNETES_IMAGES)
_OPTIONAL = (
    "apiextensions-apiserver",
    "cloud-controller-manager",
    "hyperkube",
    "kube-aggregator",
    "kube-log-runner",
    "kubeadm",
    "kubectl-convert",
    "mounter",
)
_VERSION_TIMEOUT = 60


class Server(NamedTuple):
    """The programs and images of a server tarball, whose content is read only when it is written."""

    release: str  # as the binaries print it, with any suffix
    version: Version
    iptables: IptablesMode
    programs: Mapping[str, Blob]
    images: Mapping[str, Image]


def binaries_in(folder: Path) -> Path:
    """The one of `folder` and its bin that holds all of Kubernetes. Raises InputError if neither does."""
    if not folder.is_dir():
        raise InputError(MISSING_PROGRAM.error(f"{folder} is not a folder"))
    if not (folder / "kubelet").is_file() and (folder / "bin").is_dir():
        folder = folder / "bin"
    if missing := [name for name in _REQUIRED if not (folder / name).is_file()]:
        hint = "give the folder that holds the binaries; in a Kubernetes checkout it is _output/bin"
        raise InputError(MISSING_PROGRAM.error(f"{folder} lacks {', '.join(missing)}", hint=hint))
    return folder


def read_server(
    folder: Path, rootfs: Path = Path("/"), iptables: IptablesMode | None = None, *, lean: bool = False
) -> Server:
    """Collect the programs and images of a server tarball from a folder of binaries.

    `rootfs` supplies libraries and iptables. `lean` leaves out the binaries that machines do not unpack.
    """
    folder = binaries_in(folder)
    names = _RUN_ON_MACHINES if lean else (*_REQUIRED, *(name for name in _OPTIONAL if (folder / name).is_file()))
    for name in _REQUIRED:
        read_needs(folder / name)
    release, version = read_version(folder, ("kubelet", *KUBERNETES_IMAGES))
    trees = {name: Tree(rootfs) for name in KUBERNETES_IMAGES}
    mode = add_iptables(trees["kube-proxy"], iptables)
    images = {}
    for name, tree in trees.items():
        tree.add_program(f"/usr/local/bin/{name}", folder / name)
        tree.copy_if_present("/etc/ssl/certs/ca-certificates.crt")
        if version.has_saltbase:  # those manifests start everything through a shell
            add_busybox(tree)
        tag = f"registry.k8s.io/{name}-amd64:{release.replace('+', '_')}"
        images[name] = Image((tag,), tree.layer(), command=(f"/usr/local/bin/{name}",))
    return Server(release, version, mode, {name: Blob.of((folder / name).resolve()) for name in names}, images)


def read_version(folder: Path, names: tuple[str, ...] = ("kubelet",)) -> tuple[str, Version]:
    with ThreadPoolExecutor() as pool:
        found = list(pool.map(_ask_version, [folder / name for name in names]))
    if len({version for _, version in found}) > 1:
        listing = ", ".join(f"{name} is {release}" for name, (release, _) in zip(names, found, strict=True))
        raise InputError(BINARY_VERSION.error(f"the binaries in {folder} differ in version: {listing}"))
    return found[0]


def _ask_version(program: Path) -> tuple[str, Version]:
    try:
        environment = {**os.environ, **NO_CLOUD_PROBES}
        said = run_program(program.absolute(), "--version", env=environment, timeout=_VERSION_TIMEOUT).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        reason = getattr(error, "strerror", None) or "it did not end"
        hint = "it must be executable, and this machine must run Linux on amd64"
        raise InputError(BINARY_VERSION.error(f"cannot run {program} --version: {reason}", hint=hint)) from error
    match = re.search(r"Kubernetes (v1\.(\d+)\.(\d+)[\w.+-]*)", said)
    if not match:
        raise InputError(BINARY_VERSION.error(f"{program} --version names no Kubernetes release: {said[:200]!r}"))
    return match[1], Version(int(match[2]), int(match[3]))


def server_archive(server: Server) -> Blob:
    """The server tarball, ordered so that machines can stop unpacking early: nodes' files, then masters'."""
    members = [Member("kubernetes"), Member("kubernetes/server"), Member(SERVER_BIN)]
    first_name: dict[Blob, str] = {}

    def add_programs(names: list[str]) -> None:
        for name in names:
            path, blob = f"{SERVER_BIN}/{name}", server.programs[name]
            earlier = first_name.setdefault(blob, path)  # with hyperkube, all are one file
            members.append(Member(path, blob) if earlier == path else Member(path, hard_link=earlier))

    add_programs(["kubelet"])
    names = sorted(server.images, key=lambda name: name != "kube-proxy")
    with ThreadPoolExecutor() as pool:
        for name, archive in zip(names, pool.map(image_archive, map(server.images.__getitem__, names)), strict=True):
            tag = server.images[name].tags[0].rpartition(":")[2]
            members.append(Member(f"{SERVER_BIN}/{name}.docker_tag", Blob.of(f"{tag}\n".encode()), 0o644))
            members.append(Member(f"{SERVER_BIN}/{name}.tar", archive, 0o644))
    add_programs([name for name in server.programs if name != "kubelet"])
    members.append(Member("kubernetes/version", Blob.of(f"{server.release}\n".encode()), 0o644))
    return tar(members)
