"""Root filesystems and single packages from Debian's and Ubuntu's archives, by mmdebstrap."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from trustygen.artifacts.system_programs import find_tool, run_program
from trustygen.errors import OperationError
from trustygen.findings import Code
from trustygen.lab.rehearse.tools import run_tool, tied_to_thread, tool

ROOTFS_FAILED = Code(
    "rootfs-failed",
    cause="mmdebstrap could not make the guests' root filesystem.",
    cure="Check that `apt-get update` works and that the disk has 1 GB free, or give one with --rootfs.",
)
# The nearest Debian to each Ubuntu, by its systemd, cloud-init and containerd.
STAND_INS = {"jammy": "bookworm", "noble": "trixie"}
_DPKG_OPTIONS = ("force-unsafe-io", *(f"path-exclude=/usr/share/{name}/*" for name in ("doc", "man", "locale")))
_APT_SETTINGS = re.compile(r"(?im)^Acquire::(?:https?::Proxy\S*|Check-Valid-Until|Check-Date) .*;$")


def host_archives() -> str:
    """The host's apt sources, as lines of `URI SUITE COMPONENT ORIGIN`."""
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
    """The release to make, and its lines for sources.list. With no lines, mmdebstrap chooses a mirror."""
    if wanted in STAND_INS and (ubuntu := _mirror("Ubuntu", archives)):
        return wanted, tuple(f"deb {ubuntu} {suite} main universe" for suite in (wanted, f"{wanted}-updates"))
    release, debian = STAND_INS.get(wanted, wanted), _mirror("Debian", archives)
    return release, (f"deb {debian} {release} main",) if debian else ()


def _mirror(vendor: str, archives: str) -> str | None:
    for uri, suite, component, origin in (line.split(None, 3) for line in archives.splitlines() if line.count(" ") > 2):
        named = origin == vendor or (origin.startswith("$(") and re.fullmatch(rf"\w+://[^/]+/{vendor.lower()}/", uri))
        if named and component == "main" and "-" not in suite:
            return uri
    return None


def bootstrap(
    release: str, sources: Sequence[str], packages: Sequence[str], target: Path, variant: str = "minbase"
) -> None:
    command = [
        # In namespaces of its own, neither its mounts nor its processes can outlive us.
        *tied_to_thread(tool("unshare"), "--mount-proc", "--pid", "--fork", "--kill-child"),
        *(tool("mmdebstrap"), "--mode=root", f"--variant={variant}", f"--include={','.join(packages)}"),
        *(f"--dpkgopt={option}" for option in _DPKG_OPTIONS),
        *(f"--aptopt={line}" for line in _APT_SETTINGS.findall(run_tool("apt-config", "dump"))),
        *(release, str(target), *sources),
    ]
    done = run_program(*command, umask=0o022)
    if done.returncode:
        ending = "\n".join(f"    {line}" for line in done.stdout.splitlines()[-12:])
        raise OperationError(ROOTFS_FAILED.error(f"mmdebstrap could not make {release}:\n{ending}"))


def extract_debian_package(package: str, target: Path, release: str = "bookworm") -> None:
    """Unpack a package and its dependencies into a new folder, and run none of their scripts."""
    bootstrap(*choose_release(release, host_archives()), [package], target, "extract")
