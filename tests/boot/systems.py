"""The kinds of machine that boot tests run on, and the root filesystems and programs that those need.

`python -m tests.boot.systems` makes them all beforehand.
"""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from trustygen.artifacts.binaries import find_binaries
from trustygen.compiler.targets import OPERATING_SYSTEMS
from trustygen.lab.rehearse.bootstrap import extract_debian_package
from trustygen.lab.rehearse.rootfs import UPSTART_VARIABLE, choose_rootfs, make_rootfs

SPECS = {
    "trusty": {"os": "trusty"},
    "docker": {"os": "bookworm", "runtime": "docker", "kubernetes": "1.23"},
    "bookworm": {"os": "bookworm"},
}
# The product's default, or else what is nearest to it without upstart: 1.23 on Docker, with Python 3.4.
DEFAULT = "trusty" if os.environ.get(UPSTART_VARIABLE) else "docker"
OLD_PYTHON_VARIABLE = "TRUSTYGEN_TEST_OLD_PYTHON"
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trustygen/boot-tests"


def both(first):
    """Parameters for the default and for bookworm. CI runs only `first`, and so do tests marked `any_system`."""
    second = "bookworm" if first == DEFAULT else DEFAULT
    return [first, pytest.param(second, marks=[pytest.mark.lengthy, pytest.mark.second_system])]


def rootfs_for(cluster):
    """The root filesystem to give a rehearsal, or None to let it choose."""
    if cluster.os.init == "upstart" and not os.environ.get(UPSTART_VARIABLE):
        pytest.skip(f"{UPSTART_VARIABLE} names no root filesystem with upstart")
    return root_with_old_python() if (cluster.os.name, cluster.runtime) == ("bookworm", "docker") else None


def binaries_for(cluster):
    """The folder of Kubernetes to give a rehearsal, or None to let it ask conda-forge."""
    folder = os.environ.get("TRUSTYGEN_TEST_BINARIES")
    return Path(folder) if folder and (Path(folder) / cluster.kubernetes.series).is_dir() else None


def plain_root(system="bookworm"):
    rootfs = choose_rootfs(OPERATING_SYSTEMS[system])
    make_rootfs(rootfs)
    return rootfs.path


def root_with_old_python():
    """Bookworm with 3.4 as the first `python3` on PATH. cloud-init names /usr/bin/python3, and so keeps its own."""
    if not (python := os.environ.get(OLD_PYTHON_VARIABLE)):
        pytest.skip(f"{OLD_PYTHON_VARIABLE} names no Python 3.4 from conda-forge")

    def add_python(root):
        _copy(Path(python).parents[1], root / "opt/python3.4")
        (root / "usr/local/bin/python3").symlink_to("../../../opt/python3.4/bin/python3.4")

    return _changed_root("python3.4", add_python)


def root_with_containerd_2():
    """Bookworm with forky's containerd. It keeps its own runc, as forky's needs a newer glibc."""

    def replace_containerd(root):
        for name in ("containerd", "containerd-shim-runc-v2", "ctr"):
            shutil.copy(forky_programs() / name, root / "usr/bin")

    return _changed_root("containerd2", replace_containerd)


def forky_programs():
    """The folder of containerd 2 and etcd 3.5, unpacked from the host's own Debian mirror."""
    packages = "containerd,etcd-server,etcd-client"
    return _cached("forky", lambda folder: extract_debian_package(packages, folder, "forky")) / "usr/bin"


def prometheus():
    """conda-forge's program. Debian's cannot discover targets in Kubernetes."""
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba")
    create = ["micromamba", "create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"]
    folder = _cached("conda-prometheus", lambda draft: subprocess.run([*create, draft, "prometheus"], check=True))
    return folder / "bin/prometheus"


def with_forkys_etcd(folder, cluster):
    """Make `folder` a rehearsal's --binaries, with the cluster's Kubernetes and forky's etcd."""
    (folder / "bin").mkdir(parents=True)
    (folder / cluster.kubernetes.series).symlink_to(find_binaries(cluster.kubernetes, binaries_for(cluster)).kubernetes)
    for name in ("etcd", "etcdctl"):
        (folder / "bin" / name).symlink_to(forky_programs() / name)
    if given := os.environ.get("TRUSTYGEN_TEST_BINARIES"):
        (folder / "extra").symlink_to(Path(given, "extra"))
    return folder


def _changed_root(name, change):
    plain = plain_root()

    def make(root):
        _copy(plain, root)
        change(root)

    return _cached(f"{plain.name}-{name}", make)


def _copy(source, target):
    subprocess.run(["cp", "--archive", source, target], check=True)


def _cached(name, make):
    """A folder that `make` fills once, however many processes ask for it."""
    folder, draft = _CACHE / name, _CACHE / f"{name}.draft"
    _CACHE.mkdir(parents=True, exist_ok=True)
    with (_CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            shutil.rmtree(draft, ignore_errors=True)
            make(draft)
            draft.rename(folder)
    return folder


if __name__ == "__main__":
    root_with_old_python()
    root_with_containerd_2()
