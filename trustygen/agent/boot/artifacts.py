"""Fetches, unpacks and links the artifacts that the release lists, each as `KIND DIGEST URL...`."""

import gzip
import os

from ..base.machine import RUN, STATE, Machine
from ..base.steps import for_each
from ..base.system import Failure, Result, feed, flush, lock, log, remove, remove_tree, run
from ..clients.download import download
from .first_boot import is_unflushed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

FOLDER = STATE + "/artifacts"
_TAR = ["tar", "--extract", "--no-same-owner", "--read-full-records", "--blocking-factor", "512"]


def folders_of(machine: Machine, *kinds: str) -> "list[str]":
    return [_folder(machine, kind, digest) for kind, digest, _ in machine.table("artifacts", 3) if kind in kinds]


def _folder(machine: Machine, kind: str, digest: str) -> str:
    """Each role unpacks its own part of Kubernetes."""
    return machine.path(FOLDER, "{}-{}-{}".format(machine["ROLE"], kind, digest.partition(":")[2][:16]))


def obtain(machine: Machine, *kinds: str) -> None:
    rows = [row for row in machine.table("artifacts", 3) if row[0] in kinds]
    for_each(machine, lambda row: _obtain(machine, row[0], row[1], row[2].split()), rows)


def _obtain(machine: Machine, kind: str, digest: str, urls: "list[str]") -> None:
    """Its folder exists only once it is verified and whole."""
    folder = _folder(machine, kind, digest)
    draft = machine.path(FOLDER, "." + os.path.basename(folder))
    archive, unpacked = draft + "/download", draft + "/unpacked"
    with lock(machine.path(RUN, "locks", os.path.basename(folder))):
        if os.path.isdir(folder):
            return
        remove_tree(draft)
        os.makedirs(unpacked)
        try:
            download(machine, archive, digest, machine.number("DEADLINE_DOWNLOAD"), urls)
            _unpack(machine, kind, archive, unpacked)
            for name in [] if is_unflushed(machine) else os.listdir(unpacked) + [""]:
                flush(os.path.join(unpacked, name))
            os.rename(unpacked, folder)
        except Failure as failure:
            raise Failure(failure.code, "{}: {}".format(kind, failure.message)) from failure
        finally:
            remove_tree(draft)
    log("{} {} is here".format(kind, digest))


def _unpack(machine: Machine, kind: str, archive: str, folder: str) -> None:
    if kind in ("runc", "image"):
        os.chmod(archive, 0o755 if kind == "runc" else 0o644)
        os.rename(archive, folder + ("/runc" if kind == "runc" else "/image.tar"))
        return
    if kind == "kubernetes":
        names = (
            ["kubelet"] + ["kubectl"] * machine.is_master + [name + ".tar" for name, _ in machine.table("images", 2)]
        )
        # --occurrence lets tar stop at the last member that it was asked for.
        options = ["--occurrence", "--strip-components", "3"] + ["kubernetes/server/bin/" + name for name in names]
    elif kind == "cni":
        options = ["--no-anchored", "--transform", "s|.*/||"] + machine["CNI_PLUGINS"].split()
    else:
        options = ["--strip-components", "1"]
    result = read_archive(archive, lambda source: _TAR + ["--file", source, "--directory", folder] + options)
    if not result.ok:
        raise Failure("artifact-unusable", " ".join(result.errors.splitlines()[:3]))


def is_gzip(path: str) -> bool:
    with open(path, "rb") as stream:
        return stream.read(2) == b"\x1f\x8b"


def read_archive(path: str, command_for: "Callable[[str], list[str]]", timeout: "int | None" = None) -> Result:
    """Run a program on the path, or on `-` with the file inflated. zlib takes a quarter less time than gzip."""
    if not is_gzip(path):
        return run(command_for(path), timeout)
    with gzip.open(path) as source:
        return feed(command_for("-"), source, timeout)


def link_programs(machine: Machine, folder: str, *kinds: str) -> None:
    os.makedirs(machine.path(folder), exist_ok=True)
    for source in folders_of(machine, *kinds):
        for name in os.listdir(source):
            if not name.endswith(".tar") and os.path.isfile(source + "/" + name):
                link(source + "/" + name, machine.path(folder, name))


def link(target: str, path: str) -> None:
    """The path names a program at every moment."""
    draft = os.path.dirname(path) + "/.draft." + os.path.basename(path)
    remove(draft)
    os.symlink(target, draft)
    os.replace(draft, path)
