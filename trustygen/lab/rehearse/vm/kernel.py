"""The kernel that boots a root filesystem as a virtual machine: Debian's, for clouds."""

from __future__ import annotations

from pathlib import Path

from trustygen.artifacts.cache import cache_folder, make_once
from trustygen.lab.rehearse.bootstrap import extract_debian_package
from trustygen.lab.rehearse.vm.qemu import KERNEL_FILE
from trustygen.progress import SILENT, Progress

MODULES_FOLDER = "modules"
_PACKAGE = "linux-image-cloud-amd64"


def kernel_folder() -> Path:
    return cache_folder() / "kernels" / _PACKAGE


def kernel_version(folder: Path) -> str:
    return next((folder / MODULES_FOLDER).iterdir()).name


def fetch_kernel(progress: Progress = SILENT) -> Path:
    """The folder with the kernel and its modules. It is made once."""

    def make(scratch: Path) -> Path:
        package, folder = scratch / "package", scratch / "kernel"
        with progress.task("fetching a kernel for virtual machines, once"):
            extract_debian_package(_PACKAGE, package)
        folder.mkdir()
        next(package.glob("boot/vmlinuz-*")).rename(folder / KERNEL_FILE)
        (package / "lib/modules").rename(folder / MODULES_FOLDER)
        return folder

    return make_once(kernel_folder(), make)
