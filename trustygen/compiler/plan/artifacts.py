"""What machines download: the user's artifacts, else the pinned ones, or a mirror's files in their place."""

from __future__ import annotations

import hashlib
import re
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Literal

from trustygen.compiler import downloads
from trustygen.compiler.plan.images import ImageName, containers_in, static_pod_images
from trustygen.compiler.plan.model import STAGED, Addon, Artifact, Plan
from trustygen.compiler.spec.model import ArtifactSource, Cluster, PreparedFile
from trustygen.compiler.targets import Role
from trustygen.errors import InputError
from trustygen.findings import Code, Finding, Origin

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
NOT_MIRRORED = Code(
    "not-mirrored",
    cause="The mirror lacks a download or an image, so machines need the internet or a registry for it.",
    cure="Run `trustygen mirror` again after a change of the spec or of trustygen. Waive what you left out on purpose.",
)

Kind = Literal["kubernetes", "runtime", "runc", "cni", "image"]

_FAILED_DOWNLOADS = {
    rb"\Z": "is empty",
    rb"(?i)\s*<(!doctype|html|\?xml)": "is a web page or a server's error message",
    rb"version https://git-lfs": "is a Git LFS pointer",
}

_RUNTIME = ("runtime", "runc")
_HINT = "run `trustygen mirror` again"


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
    return Artifact(kind, digest, (_staged_url(source.path, digest),), source.path)


def _staged_url(path: Path, digest: str) -> str:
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


def with_prepared_files(cluster: Cluster, plan: Plan, problems: list[Finding]) -> Plan:
    """The plan with the mirror's files for its downloads, warning of any it lacks. `stage` verifies the files."""
    files = [file for file in cluster.artifacts.prepared if plan.group.gets(file)]
    chosen = [file for file in files if file.is_from_registry]
    kept: list[Artifact] = []
    lacking: list[str] = []
    for artifact in plan.artifacts:
        parts = [file for file in files if file.source == artifact.digest]
        if _can_replace(artifact, parts, plan):
            chosen += parts
            continue
        kept.append(artifact)
        is_left_out = artifact.kind in _RUNTIME and not any(file.kind in _RUNTIME for file in files)  # --no-runtime
        if not (artifact.local_path or artifact.urls[0].startswith("gs://") or is_left_out):
            lacking.append(f"the {artifact.kind} download")

    addons: list[Addon] = []
    for addon in plan.addon_files:
        if file := next((file for file in files if file.kind == "addon" and file.source == addon.digest), None):
            chosen.append(file)
            addon = replace(addon, url=_staged_url(file.path, file.digest), digest=file.digest)
        elif addon.url and not addon.url.startswith("gs://"):
            lacking.append(f"the add-on {addon.name}")
        elif addon.fetched and not any(file.source == addon.fetched.pin for file in files):
            message = f"the mirror lacks the add-on {addon.name}, so a build fetches it"
            problems.append(NOT_MIRRORED.warning(message, addon.origin, _HINT))
        addons.append(addon)

    # An archive that the mirror has not seen may hold any image.
    if not any(artifact.kind == "image" for artifact in kept):
        lacking += (f"the image {name}" for name in _images_to_pull(cluster, plan, chosen))
    origin = cluster.origin("artifacts", "prepared")
    problems += (NOT_MIRRORED.warning(f"the mirror lacks {what}", origin, _HINT) for what in lacking)

    split_off = {name for file in chosen if file.kind == "image" for name in file.images}
    artifacts = sorted({*kept, *map(_staged, chosen)}, key=lambda artifact: (artifact.kind, artifact.digest))
    return replace(
        plan,
        artifacts=tuple(artifacts),
        images={name: tag for name, tag in plan.images.items() if tag not in split_off},
        addon_files=tuple(addons),
    )


def _can_replace(artifact: Artifact, parts: list[PreparedFile], plan: Plan) -> bool:
    wanted_images = set(plan.images.values()) if artifact.kind == "kubernetes" else set()
    has_images = wanted_images <= {name for part in parts for name in part.images}
    return has_images and any(part.kind == artifact.kind for part in parts)


def _images_to_pull(cluster: Cluster, plan: Plan, own: list[PreparedFile]) -> list[ImageName]:
    """The images that the mirror lacks. An add-on's pods may run on any machine, so any group's files count."""
    here = (*plan.images.values(), *(name for file in own for name in file.images))
    anywhere = (name for file in cluster.artifacts.prepared for name in file.images)
    of_addons = {ImageName.parse(found["image"]) for addon in plan.addons for found in containers_in(addon.data)}
    of_pods = static_pod_images(plan) - set(map(ImageName.parse, here))
    return sorted(of_pods | (of_addons - set(map(ImageName.parse, anywhere)) if of_addons else set()))


def _staged(file: PreparedFile) -> Artifact:
    return Artifact(file.kind, file.digest, (_staged_url(file.path, file.digest),), file.path, file.source)
