"""A saltbase tree, in a folder or a tarball. Nothing outside it can be read through it."""

from __future__ import annotations

import functools
import os
import posixpath
import tarfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path

from trustygen.compiler.layout import is_within
from trustygen.compiler.saltbase.diagnostics import BAD_TREE, OUTSIDE_TREE
from trustygen.data_folders import data_folder
from trustygen.errors import InputError
from trustygen.findings import Origin
from trustygen.text import decode_text

MAX_FILE_BYTES = 1_000_000
MAX_TARBALL_BYTES = 200_000_000
_SALTBASE_PLACES = ("", "saltbase", "cluster/saltbase", "kubernetes/saltbase", "kubernetes/cluster/saltbase")
_ADDONS = "kube-addons"


class _Folder:
    def __init__(self, path: Path, label: str) -> None:
        self.root, self.label = Path(os.path.realpath(path)), label

    def _inside(self, path: str, origin: Origin | None) -> Path:
        real = Path(os.path.realpath(self.root / path))
        if not real.is_relative_to(self.root):
            raise InputError(OUTSIDE_TREE.error(f"{self.label}/{path} is a link that leads out of the tree", origin))
        return real

    def read(self, path: str, origin: Origin | None) -> bytes | None:
        real = self._inside(path, origin)
        try:
            if not real.is_file():
                return None
            with real.open("rb") as stream:
                return stream.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise InputError(BAD_TREE.error(f"cannot read {self.label}/{path}: {error.strerror}", origin)) from error

    def list(self, folder: str, origin: Origin | None) -> list[str]:
        top = self._inside(folder, origin)
        names = []
        for parent, folders, files in os.walk(top):
            links = [name for name in folders if Path(parent, name).is_symlink()]
            if links:
                shown = f"{self.label}/{Path(parent, links[0]).relative_to(self.root)}"
                raise InputError(OUTSIDE_TREE.error(f"{shown} is a link to a folder, which is not followed", origin))
            names += [Path(parent, name).relative_to(top).as_posix() for name in files]
        return names


class _Tarball:
    def __init__(self, path: Path, label: str) -> None:
        status = path.stat()
        self.label, self.files = label, _unpack(path.resolve(), label, status.st_mtime_ns, status.st_size)

    def read(self, path: str, origin: Origin | None) -> bytes | None:
        if path in self.files and self.files[path] is None:
            raise InputError(OUTSIDE_TREE.error(f"{self.label}/{path} is a link that leads out of the tree", origin))
        return self.files.get(path)

    def list(self, folder: str, origin: Origin | None) -> list[str]:
        return [name.removeprefix(f"{folder}/") for name in self.files if name.startswith(f"{folder}/")]


@functools.lru_cache(maxsize=2)
def _unpack(path: Path, label: str, *stamp: int) -> dict[str, bytes | None]:
    """Each file's content, in memory; None for a link to anything but another file of the tarball."""
    files: dict[str, bytes | None] = {}
    links: dict[str, str] = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                if member.offset_data + member.size > MAX_TARBALL_BYTES:
                    raise tarfile.TarError(f"it unpacks to more than {MAX_TARBALL_BYTES:,} bytes")
                name = posixpath.normpath(member.name)
                if member.issym() or member.islnk():
                    base = posixpath.dirname(name) if member.issym() else ""
                    links[name] = posixpath.normpath(posixpath.join(base, member.linkname))
                elif member.isfile() and (stream := archive.extractfile(member)):
                    files[name] = stream.read(MAX_FILE_BYTES + 1)
    except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        raise InputError(BAD_TREE.error(f"{label} is not a folder or a salt tarball: {reason}")) from error
    return files | {name: files.get(target) for name, target in links.items()}


_Store = _Folder | _Tarball


@dataclass(frozen=True, eq=False)
class Root:
    """The layered folders in which a `salt://` path, or a pillar file, is looked up."""

    # Each is a store, a folder in it, and the path at which that folder appears. The first that has a file wins.
    layers: tuple[tuple[_Store, str, str], ...]
    _files: dict[str, tuple[str, str] | None] = field(default_factory=dict, repr=False)

    def read(self, path: str, origin: Origin | None = None) -> tuple[str, str] | None:
        """The file's name, as findings show it, and its text; None if there is no such file."""
        if path not in self._files:
            self._files[path] = self._read(path, origin)
        return self._files[path]

    def _read(self, path: str, origin: Origin | None) -> tuple[str, str] | None:
        for store, inner in self._places(path, origin):
            content = store.read(inner, origin)
            if content is None:
                continue
            name = posixpath.normpath(f"{store.label}/{inner}")
            if len(content) > MAX_FILE_BYTES:
                raise InputError(BAD_TREE.error(f"{name} is past the limit of {MAX_FILE_BYTES:,} bytes", origin))
            return name, decode_text(content, name, BAD_TREE)
        return None

    def list(self, folder: str, origin: Origin | None = None) -> list[str]:
        """The files below `folder`, relative to it."""
        return sorted({name for store, inner in self._places(folder, origin) for name in store.list(inner, origin)})

    def _places(self, path: str, origin: Origin | None) -> tuple[tuple[_Store, str], ...]:
        clean = posixpath.normpath(path)
        if clean.startswith("/") or clean.partition("/")[0] == ".." or "\0" in clean:
            raise InputError(OUTSIDE_TREE.error(f"the path {path!r} leads out of the tree", origin))
        return tuple(
            (store, posixpath.normpath(posixpath.join(folder, clean.removeprefix(at).lstrip("/"))))
            for store, folder, at in self.layers
            if not at or is_within(clean, at)
        )


@dataclass(frozen=True, eq=False)
class Tree:
    name: str
    states: Root
    pillar: Root | None

    @property
    def is_from_kubernetes(self) -> bool:
        """Whether it is the saltbase of Kubernetes 1.1 to 1.9, or descends from one."""
        return self.pillar is not None and self.pillar.read("docker-images.sls") is not None


def open_tree(path: Path) -> Tree:
    """Open a folder with top.sls, a saltbase folder, a Kubernetes checkout or a release's salt tarball."""
    label = _label(path)
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on some errors)
        raise InputError(BAD_TREE.error(f"the manifest tree {label} does not exist"))
    if not (path.is_dir() or path.is_file()):
        raise InputError(BAD_TREE.error(f"{label} is not a folder or a salt tarball"))
    store: _Store = _Folder(path, label) if path.is_dir() else _Tarball(path, label)
    if store.read("top.sls", None) is not None:
        return Tree(label, Root(((store, "", ""),)), None)
    for place in _SALTBASE_PLACES:
        salt, pillar = posixpath.join(place, "salt"), posixpath.join(place, "pillar")
        if store.read(f"{salt}/top.sls", None) is not None:
            has_pillar = store.read(f"{pillar}/top.sls", None) is not None
            states = Root((*_addons(store, place), (store, salt, "")))
            return Tree(label, states, Root(((store, pillar, ""),)) if has_pillar else None)
    hint = "name a folder with top.sls or salt/top.sls, a checkout of Kubernetes 1.1 to 1.9, or kubernetes-salt.tar.gz"
    raise InputError(BAD_TREE.error(f"{label} holds no saltbase tree: there is no top.sls", hint=hint))


def _addons(store: _Store, place: str) -> tuple[tuple[_Store, str, str], ...]:
    """The layer that maps a checkout's cluster/addons to salt/kube-addons, as Kubernetes' release build does."""
    if place:
        return ((store, posixpath.join(posixpath.dirname(place), "addons"), _ADDONS),)
    if isinstance(store, _Folder) and store.root.name == "saltbase":
        beside = store.root.with_name("addons")
        if beside.is_dir() and not beside.is_symlink():
            return ((_Folder(beside, posixpath.normpath(f"{store.label}/../addons")), "", _ADDONS),)
    return ()


def _label(path: Path) -> str:
    if path == data_folder("manifests"):
        return "manifests"
    return (path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path).as_posix()
