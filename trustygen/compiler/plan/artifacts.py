"""What machines download: the user's artifacts, else the pinned ones."""

from __future__ import annotations

import hashlib
import re
from functools import lru_cache
from pathlib import Path
from typing import Literal

from trustygen.compiler import downloads
from trustygen.compiler.plan.model import STAGED, Artifact
from trustygen.compiler.spec.model import ArtifactSource, Cluster
from trustygen.compiler.targets import Role
from trustygen.errors import InputError
from trustygen.findings import Code, Origin

Kind = Literal["kubernetes", "runtime", "runc", "cni", "image"]

NO_DIGEST = Code(
    "no-digest",
    cause="trustygen has no published digest for this version of Kubernetes, and machines run nothing unverified.",
    cure="Give `artifacts.kubernetes` a `url` with its `sha512`, or a local `path`; or name the minor alone.",
)
BAD_ARTIFACT = Code(
    "bad-artifact",
    cause="A local artifact cannot be read, is what a failed download leaves, or lacks the spec's digest.",
    cure="Mend the path or the digest, or download the file again.",
)

_FAILED_DOWNLOADS = {
    rb"\Z": "is empty",
    rb"(?i)\s*<(!doctype|html|\?xml)": "is a web page or a server's error message",
    rb"version https://git-lfs": "is a Git LFS pointer",
}


def plan_artifacts(cluster: Cluster, role: Role) -> tuple[Artifact, ...]:
    version, own = cluster.kubernetes, cluster.artifacts
    runtime = downloads.runtime_downloads(cluster.runtime, version, cluster.os.init)
    choices: list[tuple[Kind, ArtifactSource | None, downloads.Download | None]] = [
        ("kubernetes", own.kubernetes, None if own.kubernetes else _pinned_kubernetes(cluster)),
        ("runtime", own.runtime, runtime.get("runtime")),
        ("runc", own.runc, runtime.get("runc")),
        ("cni", own.cni, downloads.cni_download(version)),
        *(("image", image, None) for image in own.images if role in image.roles),
    ]
    artifacts = []
    for kind, source, pinned in choices:
        if source:
            artifacts.append(_from_source(kind, source))
        elif pinned:
            artifacts.append(Artifact(kind, pinned.digest, tuple(pinned.urls)))
    # The order of image archives means nothing, so it must not change the release.
    return tuple(sorted(dict.fromkeys(artifacts), key=lambda item: item.digest if item.kind == "image" else ""))


def _pinned_kubernetes(cluster: Cluster) -> downloads.Download:
    if download := downloads.kubernetes_download(cluster.kubernetes):
        return download
    url = f"https://dl.k8s.io/{cluster.kubernetes}/kubernetes-server-linux-amd64.tar.gz"
    hint = f"set artifacts.kubernetes to {{url: {url}, sha512: DIGEST}}, with the digest from that address plus .sha512"
    if pinned := downloads.pinned_version(cluster.kubernetes.minor):
        hint += f'; or write "{pinned.series}" for {pinned}'
    raise InputError(
        NO_DIGEST.error(f"no digest is known for Kubernetes {cluster.kubernetes}", cluster.origin("kubernetes"), hint)
    )


def _from_source(kind: Kind, source: ArtifactSource) -> Artifact:
    if source.path is None:
        assert source.digest is not None  # the schema asks for one with every address
        return Artifact(kind, source.digest, source.urls)
    try:
        _refuse_failed_download(source.path, source.origin)
        digest = file_digest(source.path)
        if source.digest and (found := file_digest(source.path, source.digest.partition(":")[0])) != source.digest:
            raise InputError(BAD_ARTIFACT.error(f"{source.path} has the digest {found}", source.origin))
    except OSError as error:
        raise InputError(BAD_ARTIFACT.error(f"cannot read {source.path}: {error.strerror}", source.origin)) from error
    return Artifact(kind, digest, (staged_url(source.path, digest),), source.path)


def staged_url(path: Path, digest: str) -> str:
    """Where `stage` puts a local file."""
    return f"{STAGED}artifacts/{digest.partition(':')[2]}/{re.sub(r'[^A-Za-z0-9._-]', '_', path.name)}"


def _refuse_failed_download(path: Path, origin: Origin | None) -> None:
    with path.open("rb") as stream:
        start = stream.read(64)
    for pattern, what in _FAILED_DOWNLOADS.items():
        if re.match(pattern, start):
            raise InputError(BAD_ARTIFACT.error(f"{path} {what}", origin, "download it again"))


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    status = path.stat()
    return _digest(path.absolute(), algorithm, (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=64)
def _digest(path: Path, algorithm: str, state: tuple[int, int, int]) -> str:
    """Hash a file. `state` only keys the cache, so that a large tarball is read once and not once per pool."""
    digest = hashlib.new(algorithm)
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return f"{algorithm}:{digest.hexdigest()}"
