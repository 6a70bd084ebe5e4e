"""Cuts the archives of programs down to what a role unpacks, with no compression and in their official layout."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from trustygen.artifacts.mirror.archives import ScratchFolder, path_of, unusable
from trustygen.artifacts.mirror.images import archive_of, images_in
from trustygen.artifacts.pack.blob import Blob, Member, tar
from trustygen.artifacts.pack.server import SERVER_BIN
from trustygen.compiler.targets import Role

_PROGRAMS: Mapping[Role, tuple[str, ...]] = {"master": ("kubelet", "kubectl"), "node": ("kubelet",)}


class Part(NamedTuple):
    """The programs of one role, or else one image, from Kubernetes' tarball."""

    name: str
    content: Blob
    roles: tuple[Role, ...]
    images: tuple[str, ...]
    is_image: bool = False


def kubernetes_parts(
    tarball: Path, images: Mapping[Role, set[tuple[str, str]]], scratch: ScratchFolder
) -> Iterator[Part]:
    """Split the server tarball. `images` gives each role's NAME.tar files, with the tags that pods use."""
    what = "the kubernetes artifact"
    every_image = sorted({image for own in images.values() for image in own})
    wanted = {*(name for role in images for name in _PROGRAMS[role]), *(f"{name}.tar" for name, _ in every_image)}
    # Every program of a hyperkube build is a link to the first.
    members = scratch.extract(what, tarball, lambda path: path.removeprefix(f"{SERVER_BIN}/") in {*wanted, "hyperkube"})
    _require(what, wanted, members)
    unsplit = set()
    for name, tag in every_image:
        found = images_in(f"{name}.tar of {what}", path_of(members[f"{SERVER_BIN}/{name}.tar"]), scratch)
        if found and len(found) == 1:
            roles = tuple(role for role in images if (name, tag) in images[role])
            yield Part(name, archive_of(found[0]._replace(names=(tag,)), scratch), roles, (tag,), is_image=True)
        else:
            unsplit.add((name, tag))
    for role, own in images.items():
        inside = sorted(own & unsplit)
        names = dict.fromkeys((*_PROGRAMS[role], *(f"{name}.tar" for name, _ in inside)))
        content = tar(members[f"{SERVER_BIN}/{name}"] for name in names)
        yield Part(f"kubernetes-{role}", content, (role,), tuple(tag for _, tag in inside))


def cni_archive(archive: Path, plugins: Collection[str], scratch: ScratchFolder) -> Blob:
    what = "the cni artifact"
    members = scratch.extract(what, archive, lambda path: posixpath.basename(path) in plugins)
    _require(what, plugins, members)
    return tar(members[name] for name in sorted(members))


def runtime_archive(archive: Path, scratch: ScratchFolder) -> Blob:
    """Check and decompress a runtime's archive. It stays whole, as each release has other programs."""
    what = "the runtime artifact"
    plain = scratch.inflated(what, archive)
    scratch.extract(what, plain, lambda path: False)
    return Blob.of(plain)


def _require(what: str, names: Collection[str], members: Mapping[str, Member]) -> None:
    if missing := set(names) - {posixpath.basename(path) for path, member in members.items() if member.content}:
        raise unusable(what, f"lacks {', '.join(sorted(missing))}")
