"""The kernel that boots a root filesystem as a virtual machine: Debian's, for clouds."""

from __future__ import annotations

import shutil
from pathlib import Path

from trustygen.lab.rehearse.bootstrap import extract_debian_package
from trustygen.lab.rehearse.state import locked
from trustygen.lab.rehearse.tools import cache_folder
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
    folder = kernel_folder()
    with locked(folder.parent):
        if folder.is_dir():
            return folder
        draft = folder.with_name("draft")
        shutil.rmtree(draft, ignore_errors=True)
        try:
            (draft / "kept").mkdir(parents=True)
            with progress.task("fetching a kernel for virtual machines, once"):
                extract_debian_package(_PACKAGE, draft / "tree")
            next(draft.glob("tree/boot/vmlinuz-*")).rename(draft / "kept" / KERNEL_FILE)
            (draft / "tree/lib/modules").rename(draft / "kept" / MODULES_FOLDER)
            (draft / "kept").rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder
