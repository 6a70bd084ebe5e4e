"""artifacts.yaml, the spec layer that lists a mirror's files."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import yaml

from trustygen.compiler.spec.load import SPEC_FORMAT
from trustygen.compiler.spec.model import PreparedFile
from trustygen.errors import InputError, require_format
from trustygen.findings import Code, Origin
from trustygen.text import decode

NOT_A_MIRROR = Code(
    "not-a-mirror",
    cause="The folder holds an artifacts.yaml that `mirror` did not write, or that has been damaged since.",
    cure="Move that file away, or choose another folder with -o.",
)

LAYER = "artifacts.yaml"
_HEADER = "# Written by `trustygen mirror`. Give it with -c, after the spec.\n"
_EXTRA = "# Images from --image, which later runs keep: "  # a comment, as it means nothing to a build


class PreviousMirror(NamedTuple):
    """The content of the artifacts.yaml that the previous run wrote."""

    manifests: dict[str, str]  # by image
    paths: set[str]
    extra_images: list[str]
    unexplained_images: list[str]  # of a layer that does not record --image: those that may have come from it


def layer_text(files: Iterable[PreparedFile], folder: Path, extra_images: Iterable[str]) -> bytes:
    lines = [_EXTRA + json.dumps(sorted(extra_images)), "---", f"format: {SPEC_FORMAT}", "artifacts:", "  prepared:"]
    for file in files:
        keys = {
            "from": file.source,
            "manifest": file.manifest,
            "images": file.images,
            "roles": file.roles,
            "pools": file.pools,
            "path": file.path.relative_to(folder).as_posix(),
            "sha256": file.digest.partition(":")[2],
        }
        lines += [
            f"    - kind: {file.kind}",
            *(f"      {k}: {json.dumps(value)}" for k, value in keys.items() if value),
        ]
    return (_HEADER + "\n".join(lines) + "\n").encode()


def read_previous(path: Path) -> PreviousMirror:
    if not path.exists():
        return PreviousMirror({}, set(), [], [])
    try:
        text = decode(path.read_bytes())
        if not text.startswith(_HEADER):
            raise ValueError
        layer = yaml.safe_load(text)
        require_format(path, int(layer["format"]), SPEC_FORMAT)
        entries = layer["artifacts"]["prepared"]
        manifests = {entry["from"]: str(entry["manifest"]) for entry in entries if "manifest" in entry}
        paths = {str(entry["path"]) for entry in entries}
        if recorded := re.search(f"(?m)^{re.escape(_EXTRA)}(.*)$", text):
            images = json.loads(recorded[1])
            if not isinstance(images, list) or not all(isinstance(image, str) for image in images):
                raise ValueError
            return PreviousMirror(manifests, paths, images, [])
        for_nodes = [str(entry["from"]) for entry in entries if "manifest" in entry and entry.get("roles") == ["node"]]
        return PreviousMirror(manifests, paths, [], for_nodes)
    except (ValueError, KeyError, TypeError, RecursionError, yaml.YAMLError) as error:
        message = f"{path} is not as `trustygen mirror` writes it; it was left as it is"
        raise InputError(NOT_A_MIRROR.error(message, Origin(str(path)), "move it away, or use -o")) from error
