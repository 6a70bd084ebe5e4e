"""The image tags that a release tarball states."""

from __future__ import annotations

import re
import tarfile
from functools import lru_cache
from pathlib import Path

from isal import igzip, isal_zlib

from trustygen.compiler.downloads import KUBERNETES_IMAGES
from trustygen.compiler.spec.model import Cluster


def image_tags(cluster: Cluster) -> dict[str, str]:
    """The tag that machines give each Kubernetes image. A build is offline, so only a local tarball is read."""
    tags = dict.fromkeys(KUBERNETES_IMAGES, str(cluster.kubernetes))
    source = cluster.artifacts.kubernetes
    if source and source.path and source.path.is_file():
        status = source.path.stat()
        tags |= _stated_tags(source.path.absolute(), (status.st_ino, status.st_size, status.st_ctime_ns))
    return tags


@lru_cache(maxsize=4)
def _stated_tags(path: Path, state: tuple[int, int, int]) -> dict[str, str]:
    wanted = {f"{name}.docker_tag": name for name in KUBERNETES_IMAGES}
    tags = {}
    try:
        with path.open("rb") as raw:
            is_gzip = raw.peek(2)[:2] == b"\x1f\x8b"
            stream = igzip.open(raw) if is_gzip else raw  # type: ignore[no-untyped-call]
            with tarfile.open(fileobj=stream, mode="r:") as archive:
                for member in archive:
                    name = wanted.get(member.name.rpartition("/")[2]) if member.isfile() else None
                    if name and (content := archive.extractfile(member)):
                        tags[name] = content.read(200).decode("ascii", "replace").strip()
                    if len(tags) == len(wanted):
                        break
    except (OSError, EOFError, tarfile.TarError, isal_zlib.error):  # type: ignore[misc]
        pass  # the machine that unpacks it says what is wrong with it
    return {name: tag for name, tag in tags.items() if re.fullmatch(r"\w[\w.-]{0,127}", tag, re.ASCII)}
