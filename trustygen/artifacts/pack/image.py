"""An image archive in the form of `docker save`, which Docker and containerd both load."""

from __future__ import annotations

from typing import NamedTuple

from trustygen.artifacts.pack.blob import Blob, Member, tar
from trustygen.artifacts.system_programs import SYSTEM_PATH

_CREATED = "1970-01-01T00:00:00Z"


class Image(NamedTuple):
    tags: tuple[str, ...]
    layer: Blob
    entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = ()


def image_archive(image: Image) -> Blob:
    layer_id = image.layer.sha256()
    config = Blob.of_json(
        {
            "architecture": "amd64",
            "os": "linux",
            "created": _CREATED,
            "config": {
                "Env": [f"PATH={SYSTEM_PATH}"],
                "Entrypoint": image.entrypoint or None,
                "Cmd": image.command or None,
                "WorkingDir": "/",
            },
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{layer_id}"]},
            "history": [{"created": _CREATED, "created_by": "trustygen pack"}],
        }
    )
    config_name, layer_name = f"{config.sha256()}.json", f"{layer_id}/layer.tar"
    manifest = Blob.of_json([{"Config": config_name, "RepoTags": image.tags, "Layers": [layer_name]}])
    return tar(
        [
            # First, so that a machine can read the tags without reading the layer.
            Member("manifest.json", manifest, 0o644),
            Member(config_name, config, 0o644),
            Member(layer_id),
            Member(layer_name, image.layer, 0o644),
        ]
    )
