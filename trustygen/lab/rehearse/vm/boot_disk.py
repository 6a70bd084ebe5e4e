"""The disk from which a rehearsal's virtual machines start: its root filesystem, or a copy of the user's image.

Each machine writes to an overlay of its own.
"""

from __future__ import annotations

import json
import subprocess
from pathlib import Path

from trustygen.artifacts.cache import cache_folder, make_once
from trustygen.errors import InputError, OperationError
from trustygen.findings import Code
from trustygen.lab.rehearse.bootstrap import extract_debian_package
from trustygen.lab.rehearse.settings import Settings
from trustygen.lab.rehearse.state import base_disk
from trustygen.lab.rehearse.tools import SANDBOX_FAILED, module_command, run_tool
from trustygen.lab.rehearse.vm.qemu import BOOT_DISK_GB, KERNEL_FILE
from trustygen.progress import SILENT, Progress

BAD_IMAGE = Code(
    "bad-image",
    cause="The disk image cannot be read, or it or the root filesystem lacks what a virtual machine needs.",
    cure="The message names all that is missing. docs/reference/images.md lists what a disk must hold.",
)
_FORMATS = "give a whole disk: raw, qcow2, or a .tar.gz that holds disk.raw"
_SECTOR = 512
_BOOT_CODE_BYTES = 440
MODULES_FOLDER = "modules"
_KERNEL_PACKAGE = "linux-image-cloud-amd64"


def require_image(image: Path) -> None:
    if not image.is_file():
        raise InputError(BAD_IMAGE.error(f"the image {image} is not a file", hint=_FORMATS))


def make_base_disk(state: Path, runtime: str, progress: Progress = SILENT) -> list[str]:
    """Make the base disk, and return the optional things that it lacks, which may include `runtime`."""
    settings, disk = Settings.read(state), base_disk(state)
    source = settings.image or settings.rootfs
    with progress.task(f"making a boot disk from {source}"):
        if settings.image:
            _copy_image(Path(settings.image), disk)
            offsets = _partition_offsets(disk, source)
        else:
            run_tool("mkfs.ext4", "-q", "-d", settings.rootfs, disk, f"{BOOT_DISK_GB}G")
            offsets = [0]
        found = _customize(state, runtime, offsets)
    if found is None:
        raise InputError(BAD_IMAGE.error(f"no partition of {source} holds a Linux system that this host can mount"))
    required = [*found["required"], *(["BIOS boot loader"] if settings.image and not _has_boot_code(disk) else [])]
    if required:
        raise InputError(BAD_IMAGE.error(f"{source} cannot boot this build: it has no {', no '.join(required)}"))
    return found["optional"]


def _copy_image(image: Path, disk: Path) -> None:
    try:
        if not image.name.endswith((".tar.gz", ".tgz")):
            run_tool("qemu-img", "convert", "-O", "raw", image, disk)
            return
        run_tool("tar", "--extract", "--gzip", "--file", image, "--directory", disk.parent, "disk.raw")
    except OperationError as error:
        raise InputError(BAD_IMAGE.error(f"cannot read {image}: {error.findings[0].message}", hint=_FORMATS)) from error
    (disk.parent / "disk.raw").rename(disk)
    if disk.is_symlink() or not disk.is_file():
        raise InputError(BAD_IMAGE.error(f"disk.raw in {image} is not a plain file", hint=_FORMATS))


def _partition_offsets(disk: Path, source: str) -> list[int]:
    """The offsets of a disk's partitions, the largest partition first."""
    try:
        table = run_tool("partx", "--raw", "--noheadings", "--output", "SECTORS,START", disk)
    except OperationError as error:
        raise InputError(BAD_IMAGE.error(f"{source} has no partition table", hint=_FORMATS)) from error
    partitions = sorted((tuple(map(int, line.split())) for line in table.splitlines()), reverse=True)
    return [start * _SECTOR for _, start in partitions]


def _has_boot_code(disk: Path) -> bool:
    with disk.open("rb") as stream:
        return any(stream.read(_BOOT_CODE_BYTES))


def _customize(state: Path, runtime: str, offsets: list[int]) -> dict[str, list[str]] | None:
    command = [*module_command("trustygen.lab.rehearse.vm.customize"), str(state), runtime, *map(str, offsets)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode:
        raise OperationError(SANDBOX_FAILED.error(f"cannot prepare the boot disk: {done.stderr.strip()}"))
    found: dict[str, list[str]] | None = json.loads(done.stdout)
    return found


def kernel_folder() -> Path:
    return cache_folder() / "kernels" / _KERNEL_PACKAGE


def kernel_version(folder: Path) -> str:
    return next((folder / MODULES_FOLDER).iterdir()).name


def fetch_kernel(progress: Progress = SILENT) -> Path:
    """The folder with Debian's cloud kernel, which boots a root filesystem, and its modules. It is made once."""

    def make(scratch: Path) -> Path:
        package, folder = scratch / "package", scratch / "kernel"
        with progress.task("fetching a kernel for virtual machines, once"):
            extract_debian_package(_KERNEL_PACKAGE, package)
        folder.mkdir()
        next(package.glob("boot/vmlinuz-*")).rename(folder / KERNEL_FILE)
        (package / "lib/modules").rename(folder / MODULES_FOLDER)
        return folder

    return make_once(kernel_folder(), make)
