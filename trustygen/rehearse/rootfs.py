"""The guests' root filesystem: the user's own, or one that mmdebstrap makes once."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from trustygen.errors import InputError, OperationError
from trustygen.findings import Code
from trustygen.progress import SILENT, Progress
from trustygen.rehearse.adjust import datasource_files
from trustygen.rehearse.state import locked
from trustygen.rehearse.tools import cache_folder, find_tool, run_tool, tool
from trustygen.targets import OperatingSystem

UPSTART_VARIABLE = "TRUSTYGEN_UPSTART_ROOTFS"
NEEDS_ROOTFS = Code(
    "needs-rootfs",
    cause="No archive carries upstart any more, so trustygen cannot make a root filesystem for trusty.",
    cure=f"Give one with --rootfs or {UPSTART_VARIABLE}, or rehearse on systemd with --set os=bookworm.",
)
BAD_ROOTFS = Code(
    "bad-rootfs",
    cause="The given folder is not a root filesystem that can boot this build.",
    cure="docs/rehearsal.md lists what it must hold.",
)
ROOTFS_FAILED = Code(
    "rootfs-failed",
    cause="mmdebstrap could not make the guests' root filesystem.",
    cure="Check that `apt-get update` works and that the disk has 1 GB free, or give one with --rootfs.",
)
_PACKAGES = (
    *("systemd", "systemd-sysv", "dbus", "cloud-init", "containerd", "docker.io", "curl", "ca-certificates"),
    *("iptables", "iproute2", "conntrack", "logrotate", "openssl", "e2fsprogs", "kmod", "procps"),
    *("busybox-static", "catatonit"),  # for the images of test pods and of pause
)
_DPKG_OPTIONS = ("force-unsafe-io", *(f"path-exclude=/usr/share/{name}/*" for name in ("doc", "man", "locale")))
_STAND_IN = "bookworm"
_FORMAT = 1
_INIT_PROGRAMS = {"systemd": ("lib/systemd/systemd", "usr/lib/systemd/systemd"), "upstart": ("sbin/initctl",)}
_APT_SETTINGS = re.compile(r"(?im)^Acquire::(?:https?::Proxy\S*|Check-Valid-Until|Check-Date) .*;$")


@dataclass(frozen=True)
class Rootfs:
    path: Path
    release: str | None = None  # None: the user's own
    sources: tuple[str, ...] = ()  # lines of a sources.list; none leaves the choice to mmdebstrap

    @property
    def is_ready(self) -> bool:
        return self.path.is_dir()


def choose_rootfs(system: OperatingSystem, given: Path | None = None) -> Rootfs:
    if given is None and system.init == "upstart":
        if not os.environ.get(UPSTART_VARIABLE):
            message = f"os: {system.name} boots with upstart, and no archive has a root filesystem with it any more"
            hint = f"give yours with --rootfs DIR or {UPSTART_VARIABLE}, or rehearse on systemd with --set os=bookworm"
            raise InputError(NEEDS_ROOTFS.error(message, hint=hint))
        given = Path(os.environ[UPSTART_VARIABLE])
    if given is not None:
        _check_given(given, system)
        return Rootfs(given.resolve())
    release, sources = choose_release(system.name, _archives())
    recipe = hashlib.sha256(repr((_FORMAT, _PACKAGES)).encode()).hexdigest()[:8]
    return Rootfs(cache_folder() / "rootfs" / f"{release}-{recipe}", release, sources)


def _check_given(root: Path, system: OperatingSystem) -> None:
    if not root.is_dir():
        raise InputError(BAD_ROOTFS.error(f"the root filesystem {root} is not a folder"))
    wanted = {
        "/sbin/init": os.path.lexists(root / "sbin/init"),
        system.init: any(os.path.lexists(root / path) for path in _INIT_PROGRAMS[system.init]),
        "cloud-init": bool(datasource_files(root)),
    }
    if missing := [name for name, present in wanted.items() if not present]:
        raise InputError(BAD_ROOTFS.error(f"{root} cannot boot os: {system.name}: it has no {', no '.join(missing)}"))


def _archives() -> str:
    if find_tool("apt-get") is None:
        return ""
    fields = "$(REPO_URI) $(RELEASE) $(COMPONENT) $(ORIGIN)"
    try:
        # The second also lists sources that have never been fetched, but does not know their origin.
        return "".join(
            run_tool("apt-get", "indextargets", "--format", fields, *more) for more in ([], ["--no-release-info"])
        )
    except OperationError:
        return ""


def choose_release(wanted: str, archives: str) -> tuple[str, tuple[str, ...]]:
    """The release to make and its sources, from lines of `URI SUITE COMPONENT ORIGIN`."""

    def mirror(vendor: str) -> str | None:
        for uri, suite, component, origin in (
            line.split(None, 3) for line in archives.splitlines() if line.count(" ") > 2
        ):
            named = origin == vendor or (
                origin.startswith("$(") and re.fullmatch(rf"\w+://[^/]+/{vendor.lower()}/", uri)
            )
            if named and component == "main" and "-" not in suite:
                return uri
        return None

    if wanted != _STAND_IN and (ubuntu := mirror("Ubuntu")):
        return wanted, tuple(f"deb {ubuntu} {suite} main universe" for suite in (wanted, f"{wanted}-updates"))
    debian = mirror("Debian")
    return _STAND_IN, (f"deb {debian} {_STAND_IN} main",) if debian else ()


def make_rootfs(rootfs: Rootfs, progress: Progress = SILENT) -> None:
    if rootfs.is_ready:
        return
    with (
        progress.task(f"making a {rootfs.release} root filesystem, once; it takes a few minutes"),
        locked(rootfs.path.parent),
    ):
        if rootfs.is_ready:  # another run made it meanwhile
            return
        draft = rootfs.path.with_name("draft")
        shutil.rmtree(draft, ignore_errors=True)
        try:
            _bootstrap(rootfs, draft)
            _disable_runtimes(draft)
            draft.rename(rootfs.path)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _bootstrap(rootfs: Rootfs, target: Path) -> None:
    assert rootfs.release
    command = [
        # In namespaces of its own, neither its mounts nor its processes can outlive us.
        *(tool("setpriv"), "--pdeathsig", "KILL", tool("unshare"), "--mount-proc", "--pid", "--fork", "--kill-child"),
        *(tool("mmdebstrap"), "--mode=root", "--variant=minbase", f"--include={','.join(_PACKAGES)}"),
        *(f"--dpkgopt={option}" for option in _DPKG_OPTIONS),
        *(f"--aptopt={line}" for line in _APT_SETTINGS.findall(run_tool("apt-config", "dump"))),
        *(rootfs.release, str(target), *rootfs.sources),
    ]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False, umask=0o022
    )
    if done.returncode:
        ending = "\n".join(f"    {line}" for line in done.stdout.decode(errors="replace").splitlines()[-12:])
        raise OperationError(ROOTFS_FAILED.error(f"mmdebstrap could not make {rootfs.release}:\n{ending}"))


def _disable_runtimes(root: Path) -> None:
    """A stock image starts neither: that is the build's work."""
    for pattern in (
        "etc/systemd/system/*.wants/docker.*",
        "etc/systemd/system/*.wants/containerd.*",
        "etc/rc?.d/*docker",
    ):
        for link in root.glob(pattern):
            link.unlink()
