"""Imports image archives through each runtime's own command line: neither API takes one."""

import re
import tarfile
from abc import ABCMeta, abstractmethod

from ..base.machine import RUN, Machine
from ..base.system import Result, lock, run, to_text
from .artifacts import is_gzip, read_archive
from .runtime import version_of

_LOAD_SECONDS, _QUERY_SECONDS = 600, 30
_LAYER_NOTE, _LAYER_FORMAT = "trustygen-layer", "1"
_TAR_HEADER_BYTES = 512


class Importer(metaclass=ABCMeta):
    """Every call has a time limit, so a frozen runtime cannot hold it."""

    def __init__(self, machine: Machine, command: "list[str]") -> None:
        self._machine, self._command = machine, command

    def _run(self, seconds: int, *arguments: str) -> Result:
        return run(self._command + list(arguments), seconds)

    @abstractmethod
    def answers(self, seconds: int) -> bool:
        """Whether it lists containers: a runtime that hangs may still tell its version."""

    @abstractmethod
    def has(self, tag: str) -> bool: ...

    @abstractmethod
    def load(self, archive: str, own_tag: str, wanted_tag: str) -> Result: ...

    @abstractmethod
    def kubelet_sees(self, tags: "list[str]") -> bool: ...

    @abstractmethod
    def release_layers(self, loads: "list[list[str]]") -> None:
        """Make the layers of interrupted loads go when their images do. Each load is the arguments of `load`."""


class DockerImporter(Importer):
    def answers(self, seconds: int) -> bool:
        return self._run(seconds, "ps", "--quiet").ok

    def has(self, tag: str) -> bool:
        return self._run(_QUERY_SECONDS, "inspect", "--type", "image", tag).ok

    def load(self, archive: str, own_tag: str, wanted_tag: str) -> Result:
        result = self._run(_LOAD_SECONDS, "load", "--input", archive)
        return self._run(_QUERY_SECONDS, "tag", own_tag, wanted_tag) if result.ok and own_tag != wanted_tag else result

    def kubelet_sees(self, tags: "list[str]") -> bool:
        return True

    def release_layers(self, loads: "list[list[str]]") -> None:
        """Docker keeps layers that no image names, and can remove them only along with one."""
        for arguments in loads:
            self.load(*arguments)


class ContainerdImporter(Importer):
    def answers(self, seconds: int) -> bool:
        return self._run(seconds, "tasks", "list", "--quiet").ok

    def has(self, tag: str) -> bool:
        names = self._run(_QUERY_SECONDS, "images", "list", "--quiet").output.split()
        return any(prefix + tag in names for prefix in ("", "docker.io/", "docker.io/library/"))

    def load(self, archive: str, own_tag: str, wanted_tag: str) -> Result:
        result = self._import_directly(archive)
        if not (result and result.ok):  # ctr 1.6 takes no compressed archive
            result = read_archive(archive, lambda source: self._command + ["images", "import", source], _LOAD_SECONDS)
        if result.ok and own_tag != wanted_tag:
            return self._run(_QUERY_SECONDS, "images", "tag", "--force", own_tag, wanted_tag)
        return result

    def kubelet_sees(self, tags: "list[str]") -> bool:
        """The CRI plugin learns of an import a moment later. Until then kubelet would pull the image, or back off."""
        rows = self._run(_QUERY_SECONDS, "images", "list").output.splitlines()
        known = " ".join(row.split()[0] for row in rows if "io.cri-containerd.image=managed" in row)
        return all(tag in known for tag in tags)

    def release_layers(self, loads: "list[list[str]]") -> None:
        """An import holds its layers with a lease that lasts a day."""
        for row in self._run(_QUERY_SECONDS, "leases", "list").output.splitlines():
            if "gc.expire" in row:
                self._run(_LOAD_SECONDS, "leases", "delete", "--sync", row.split()[0])

    def _import_directly(self, archive: str) -> "Result | None":
        """Load a mirror's image without the copy of its layer that an import would store, read and hash again.

        The archive's digest has been checked, and `mirror` has checked that tar alone can unpack the layer.
        None if it must be imported in the usual way, as with containerd 2, which imports through another service.
        """
        machine = self._machine
        note = _layer_note(archive) if machine["DIRECT_IMPORT"] == "true" else []
        if len(note) != 3 or note[0] != _LAYER_FORMAT or version_of("ctr")[:1] != (1,):
            return None
        layer, offset = note[1], int(note[2])
        with lock(machine.path(RUN, "locks", layer)):
            if not self._write_snapshot(archive, layer, offset):
                return None
            # One at a time: containerd locks a member by its name, and sleeps over that with its database locked.
            with lock(machine.path(RUN, "locks/import")), open(archive, "rb") as stream:
                without_layer = stream.read(offset - _TAR_HEADER_BYTES)
                result = run(self._command + ["images", "import", "-"], _LOAD_SECONDS, stdin=without_layer)
            # ctr keeps what it makes from garbage collection, until that label is removed.
            return result if self._snapshots("label", layer, "containerd.io/gc.root=").ok else None

    def _write_snapshot(self, archive: str, layer: str, offset: int) -> bool:
        draft = "trustygen-" + layer
        prepared = self._replacing(draft, "prepare", "--target", "/", draft)
        match = re.search(r"(?m)^mount -t bind (/.*/fs) / -o ", prepared.output)
        if match:
            tar = ["tar", "-xpb", "2048", "-C", match.group(1), "--numeric-owner", "--xattrs", "--xattrs-include", "*"]
            with open(archive, "rb", 0) as stream:
                stream.seek(offset)
                if run(tar, stdin=stream).ok and self._replacing(layer, "commit", layer, draft).ok:
                    return True
        self._snapshots("rm", draft)
        return False

    def _replacing(self, name: str, *arguments: str) -> Result:
        """A snapshot of that name may be what a power cut left. It stays only if a container uses it."""
        result = self._snapshots(*arguments)
        return result if result.ok or not self._snapshots("rm", name).ok else self._snapshots(*arguments)

    def _snapshots(self, *arguments: str) -> Result:
        return self._run(_LOAD_SECONDS, "snapshots", *arguments)


def _layer_note(archive: str) -> "list[str]":
    """What a mirror says of its archive's one layer: a format, its name and its offset."""
    if is_gzip(archive) or not tarfile.is_tarfile(archive):
        return []
    with tarfile.open(archive) as tar:
        stream = next((tar.extractfile(member) for member in tar if member.name == _LAYER_NOTE), None)
        return to_text(stream.read()).split() if stream else []


def importer_for(machine: Machine) -> Importer:
    socket_path = machine.path(machine["RUNTIME_SOCKET"])
    if machine["RUNTIME"] == "docker":
        return DockerImporter(machine, ["docker", "--host", "unix://" + socket_path])
    return ContainerdImporter(machine, ["ctr", "--address", socket_path, "--namespace", "k8s.io"])
