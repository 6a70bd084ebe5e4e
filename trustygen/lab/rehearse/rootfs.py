"""The guests' root filesystem: the user's own, Canonical's, or one that mmdebstrap makes. Each is made once."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trustygen.artifacts.cache import cache_folder, cache_key, make_once
from trustygen.artifacts.system_programs import run_program
from trustygen.compiler.targets import OperatingSystem
from trustygen.errors import InputError
from trustygen.findings import Code
from trustygen.lab.rehearse import ubuntu_images
from trustygen.lab.rehearse.adjust import datasource_files
from trustygen.lab.rehearse.bootstrap import bootstrap, choose_release, host_archives
from trustygen.lab.rehearse.tools import tool
from trustygen.progress import SILENT, Progress

UPSTART_VARIABLE = "TRUSTYGEN_UPSTART_ROOTFS"
NEEDS_ROOTFS = Code(
    "needs-rootfs",
    cause="Canonical's image of trusty cannot be fetched, and no Debian with upstart can stand in for it.",
    cure=f"Give a folder or tarball with --rootfs or {UPSTART_VARIABLE}, or rehearse with --set os=bookworm.",
)
BAD_ROOTFS = Code(
    "bad-rootfs",
    cause="The given folder or tarball is not a root filesystem that can boot this build.",
    cure="docs/reference/images.md lists what it must hold.",
)
_PACKAGES = (
    *("systemd", "systemd-sysv", "dbus", "cloud-init", "containerd", "docker.io", "curl", "ca-certificates"),
    *("iptables", "iproute2", "conntrack", "logrotate", "openssl", "e2fsprogs", "kmod", "procps", "udev"),
    *("busybox-static", "catatonit"),  # for the images of test pods and of pause
)
_SPLIT_OFF = {"trixie": ("docker-cli", "mount")}  # no longer brought in by the packages above
_FORMAT = 1
_INIT_PROGRAMS = {"systemd": ("lib/systemd/systemd", "usr/lib/systemd/systemd"), "upstart": ("sbin/initctl",)}


@dataclass(frozen=True)
class Rootfs:
    path: Path
    system: OperatingSystem
    kind: Literal["given", "canonical", "bootstrapped"]
    given: Path | None = None  # the user's folder or tarball
    release: str = ""  # what is bootstrapped, which may stand in for `system`
    sources: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    why_not_canonical: str | None = None

    @property
    def is_ready(self) -> bool:
        return self.path.is_dir()

    @property
    def needs_mmdebstrap(self) -> bool:
        return self.kind == "bootstrapped" and not self.is_ready

    @property
    def has_disk_image(self) -> bool:
        """Whether virtual machines boot Canonical's disk in its place. Trusty's has kernel 3.13, where Docker fails."""
        return self.kind == "canonical" and self.system.init == "systemd"

    def describe(self) -> str:
        """A sentence on how this differs from the real machines' boot disk."""
        name = self.system.name
        if self.kind == "given":
            return f"the root filesystem is {self.given}, not a Compute Engine image of {name}"
        if self.kind == "canonical":
            return f"the root filesystem is Canonical's generic cloud image of {name}, without Google's guest agent"
        if self.release == name:
            return f"the root filesystem is a minimal {name}, without Google's guest agent, its udev rules or SSH"
        return (
            f"the root filesystem is a minimal Debian {self.release}, a stand-in for {name}: {self.why_not_canonical}"
        )


def choose_rootfs(system: OperatingSystem, given: Path | None = None) -> Rootfs:
    if given is None and system.init == "upstart" and os.environ.get(UPSTART_VARIABLE):
        given = Path(os.environ[UPSTART_VARIABLE])
    if given is not None:
        return _given_rootfs(system, given)
    if system.name not in ubuntu_images.RELEASES:
        return _bootstrapped_rootfs(system)
    canonical = Rootfs(_cached(f"{system.name}-canonical"), system, "canonical")
    if canonical.is_ready and ubuntu_images.image_server():
        return canonical
    if (reason := ubuntu_images.why_unavailable(system.name)) is None:
        return canonical
    if system.init == "upstart":
        message = f"os: {system.name} boots with upstart, and Canonical's image of it is not available: {reason}"
        hint = f"give yours with --rootfs DIR or {UPSTART_VARIABLE}, or rehearse on systemd with --set os=bookworm"
        raise InputError(NEEDS_ROOTFS.error(message, hint=hint))
    return _bootstrapped_rootfs(system, reason)


def _bootstrapped_rootfs(system: OperatingSystem, why_not_canonical: str | None = None) -> Rootfs:
    release, sources = choose_release(system.name, host_archives())
    packages = _PACKAGES + _SPLIT_OFF.get(release, ())
    path = _cached(release, packages)
    return Rootfs(path, system, "bootstrapped", None, release, sources, packages, why_not_canonical)


def _given_rootfs(system: OperatingSystem, given: Path) -> Rootfs:
    if given.is_dir():
        rootfs = Rootfs(given.resolve(), system, "given", given.resolve())
    elif given.is_file():
        status = given.stat()
        path = _cached("tarball", (given.resolve(), status.st_size, status.st_ctime_ns))
        rootfs = Rootfs(path, system, "given", given.resolve())
    else:
        raise InputError(BAD_ROOTFS.error(f"the root filesystem {given} is not a folder or a tarball"))
    if rootfs.is_ready:
        _require_bootable(rootfs.path, system, given)
    return rootfs


def _cached(name: str, recipe: object = None) -> Path:
    return cache_folder() / "rootfs" / f"{name}-{cache_key((_FORMAT, recipe))[:8]}"


def missing_for_boot(root: Path, init: str) -> list[str]:
    wanted = {
        "/sbin/init": os.path.lexists(root / "sbin/init"),
        init: any(os.path.lexists(root / path) for path in _INIT_PROGRAMS[init]),
        "cloud-init": bool(datasource_files(root)),
    }
    return [name for name, present in wanted.items() if not present]


def _require_bootable(root: Path, system: OperatingSystem, source: Path) -> None:
    if missing := missing_for_boot(root, system.init):
        raise InputError(BAD_ROOTFS.error(f"{source} cannot boot os: {system.name}: it has no {', no '.join(missing)}"))


def make_rootfs(rootfs: Rootfs, progress: Progress = SILENT) -> None:
    def make(scratch: Path) -> Path:
        root = scratch / "root"
        if rootfs.kind == "bootstrapped":
            with progress.task(f"making a {rootfs.release} root filesystem, once; it takes a few minutes"):
                bootstrap(rootfs.release, rootfs.sources, rootfs.packages, root)
        else:
            tarball = rootfs.given or ubuntu_images.fetch_image(rootfs.system.name, "root", progress)
            with progress.task(f"unpacking {tarball.name}, once"):
                _unpack(tarball, root)
            _require_bootable(root, rootfs.system, tarball)
        _disable_runtimes(root)
        return root

    make_once(rootfs.path, make)


def _unpack(tarball: Path, target: Path) -> None:
    """Unpack without /dev, which guests get anew, and with numeric owners: the host's users are not theirs."""
    target.mkdir()
    target.chmod(0o755)
    options = ("--numeric-owner", "--anchored", "--exclude=dev/*", "--exclude=./dev/*", "--force-local")
    done = run_program(tool("tar"), "--extract", *options, "--file", tarball, "--directory", target, umask=0o022)
    if done.returncode:
        said = next(iter(done.stdout.strip().splitlines()), "tar failed")
        raise InputError(BAD_ROOTFS.error(f"cannot unpack {tarball}: {said}"))


def _disable_runtimes(root: Path) -> None:
    """Keep Docker and containerd from starting at boot. On a stock image that is the build's work."""
    for pattern in (
        "etc/systemd/system/*.wants/docker.*",
        "etc/systemd/system/*.wants/containerd.*",
        "etc/rc?.d/*docker",
    ):
        for link in root.glob(pattern):
            if link.parent.resolve().is_relative_to(root.resolve()):  # a tarball's links may point at the host
                link.unlink()
