"""Image archives in the form that loads fastest: one layer, no compression, and the name that pods ask for."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from tarfile import BLOCKSIZE
from typing import Any, NamedTuple

from trustygen.artifacts.mirror.archives import ScratchFolder, path_of, starts_with, unusable
from trustygen.artifacts.mirror.flatten import flattened
from trustygen.artifacts.pack.blob import Blob, Member, tar
from trustygen.compiler.plan.artifacts import file_digest
from trustygen.compiler.plan.images import ImageName

_ZSTD = b"\x28\xb5\x2f\xfd"
_LAYER_NOTE, _NOTE_FORMAT = "trustygen-layer", 1
_OCI = "application/vnd.oci.image"


class Image(NamedTuple):
    names: tuple[str, ...]
    config: Path
    layers: Sequence[Path]


def images_in(what: str, archive: Path, scratch: ScratchFolder) -> list[Image] | None:
    """The images of an archive of `docker save`. None if it has another form, such as that before Docker 1.10."""
    members = scratch.extract(what, archive, lambda name: True)
    if "manifest.json" not in members:
        return None
    try:
        return [
            Image(
                tuple(map(str, entry["RepoTags"] or ())),
                _file(members, entry["Config"]),
                [_file(members, layer) for layer in entry["Layers"]],
            )
            for entry in json.loads(_file(members, "manifest.json").read_bytes())
        ]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise unusable(what, "is not a whole image archive") from error


def _file(members: Mapping[str, Member], name: str) -> Path:
    member = members[posixpath.normpath(name)]
    if member.symlink:  # a layer that occurs twice
        return _file(members, posixpath.join(posixpath.dirname(name), member.symlink))
    return path_of(member)


def archive_of(image: Image, scratch: ScratchFolder) -> Blob:
    """Pack an image with a manifest.json for Docker, and an OCI index for containerd, which allows digests."""
    settings, originals = _verified(image, scratch)
    config, spans = Blob.of(image.config), flattened(originals)
    if spans:
        chunks = chain(chain.from_iterable(span.chunks() for span in spans), [bytes(2 * BLOCKSIZE)])
        merged = Blob.of(scratch.write(chunks))
        layers = [(f"sha256:{merged.sha256()}", merged)]
        history = [{"created_by": "trustygen mirror", "comment": f"the layers of sha256:{config.sha256()}"}]
        config = Blob.of_json(settings | {"rootfs": {"type": "layers", "diff_ids": [layers[0][0]]}, "history": history})
    else:
        layers = list(zip(settings["rootfs"]["diff_ids"], map(Blob.of, originals), strict=True))
    config_digest = f"sha256:{config.sha256()}"
    manifest = Blob.of_json(
        {
            "schemaVersion": 2,
            "mediaType": f"{_OCI}.manifest.v1+json",
            "config": _descriptor("config.v1+json", config_digest, config),
            "layers": [_descriptor("layer.v1.tar", digest, layer) for digest, layer in layers],
        }
    )
    manifest_digest = f"sha256:{manifest.sha256()}"
    described = _descriptor("manifest.v1+json", manifest_digest, manifest)
    named = [described | {"annotations": {"io.containerd.image.name": str(ImageName.parse(n))}} for n in image.names]
    listing = {"Config": _path(config_digest), "RepoTags": image.names, "Layers": [_path(d) for d, _ in layers]}
    files = {
        "manifest.json": Blob.of_json([listing]),  # first, so that a machine finds the name without reading the layers
        **({_LAYER_NOTE: _layer_note(layers[0][0], 0)} if spans else {}),
        "oci-layout": Blob.of_json({"imageLayoutVersion": "1.0.0"}),
        "index.json": Blob.of_json({"schemaVersion": 2, "manifests": named}),
        **{_path(digest): blob for digest, blob in ((manifest_digest, manifest), (config_digest, config), *layers)},
    }
    if spans:
        # The layer is the last member, and two empty blocks follow it.
        files[_LAYER_NOTE] = _layer_note(layers[0][0], _tar(files).size - 2 * BLOCKSIZE - layers[0][1].size)
    return _tar(files)


def _layer_note(digest: str, offset: int) -> Blob:
    """The note for agent/boot/importers.py: its format, the only layer's digest, and that layer's offset."""
    return Blob.of(f"{_NOTE_FORMAT} {digest} {offset}\n".encode())


def _tar(files: Mapping[str, Blob]) -> Blob:
    return tar(Member(name, content, 0o644) for name, content in files.items())


def _verified(image: Image, scratch: ScratchFolder) -> tuple[dict[str, Any], list[Path]]:
    """Check an image's platform and layer digests, and return its configuration and uncompressed layers."""
    what = f"the image {image.names[0]}"
    try:
        config = json.loads(image.config.read_bytes())
        platform = config.get("os", "linux"), config.get("architecture", "amd64")
        stated = config["rootfs"]["diff_ids"]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise unusable(what, "has no container's configuration") from error
    if platform != ("linux", "amd64"):
        raise unusable(what, f"is for {platform[0]}/{platform[1]}, not linux/amd64")
    if any(starts_with(layer, _ZSTD) for layer in image.layers):
        raise unusable(what, "has layers in zstd, which mirror cannot unpack")
    layers = [scratch.inflated(what, layer) for layer in image.layers]
    if list(map(file_digest, layers)) != stated:
        raise unusable(what, "has other layers than its configuration names")
    return config, layers


def _descriptor(kind: str, digest: str, content: Blob) -> dict[str, object]:
    return {"mediaType": f"{_OCI}.{kind}", "digest": digest, "size": content.size}


def _path(digest: str) -> str:
    return f"blobs/{digest.replace(':', '/')}"
