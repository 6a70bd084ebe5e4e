"""Puts releases and local artifacts where machines will look for them."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO, Literal

from trustygen.cluster.gce.parallel import in_parallel
from trustygen.cluster.gce.storage import ObjectInfo, Storage, crc32c_of
from trustygen.cluster.gce.storage_errors import lacks_permission
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError, OperationError
from trustygen.findings import Code, Finding
from trustygen.progress import SILENT, Progress
from trustygen.wording import counted

NO_BUCKET = Code(
    "no-bucket",
    cause="The build names no bucket, so its release has no address.",
    cure="Set gce.bucket, such as gs://my-bucket/releases.",
)
NOT_STAGED = Code(
    "not-staged",
    cause="A release or a local artifact is not in the bucket, so a machine could not fetch it.",
    cure="Run `trustygen stage`.",
)
STAGED_DIFFERS = Code(
    "staged-differs",
    cause="An object is named after one digest and holds other bytes. trustygen never overwrites an object.",
    cure="Find out who changed it, delete it, and run `trustygen stage` again.",
)
ARTIFACT_UNAVAILABLE = Code(
    "artifact-unavailable",
    cause="A build needs a local artifact that is unreadable, has changed, or is no longer named by the spec.",
    cure="Put the file back and name it under `artifacts`, or build again.",
)

_THREADS = 8
_LARGE_BYTES = 1 << 20
_BLOCK_BYTES = 1 << 20
OTHER_BUCKET = Code(
    "other-bucket",
    cause="`stage --from` uses the spec's bucket, which is not the one in the build's metadata.json.",
    cure="The releases are the same in any bucket. Build with that gce.bucket if you use metadata.json itself.",
)


@dataclass(frozen=True)
class Staged:
    url: str
    digest: str  # sha256:HEX or sha512:HEX
    size: int
    action: Literal["uploaded", "present", "would-upload"]
    kind: str  # release, or an artifact's kind
    groups: tuple[str, ...]  # who fetches it: master, node, node-POOL


@dataclass
class _Object:
    storage: Storage
    name: str
    kind: str
    digest: str
    source: bytes | Path | None = field(repr=False)  # None: it has to be staged already
    groups: list[str] = field(default_factory=list)
    size: int = 0
    crc32c: str | None = None
    stored: ObjectInfo | None = None

    @property
    def url(self) -> str:
        return self.storage.url(self.name)

    @property
    def label(self) -> str:
        return str(self.source) if isinstance(self.source, Path) else self.name


def stage(
    bundles: Sequence[Bundle],
    *,
    endpoint: str | None = None,
    local_files: Mapping[str, Path] | None = None,
    dry_run: bool = False,
    check_write_access: bool = True,
    progress: Progress = SILENT,
) -> list[Staged]:
    """Upload what is missing. `local_files` gives, by digest, the artifacts of bundles that were read from disk."""
    with progress.task("comparing with the bucket"):
        objects = _bucket_objects(bundles, endpoint, local_files or {})
    missing = [item for item in objects if item.stored is None]
    if unavailable := [_unavailable(item) for item in missing if item.source is None]:
        raise InputError(*unavailable)

    if dry_run:
        for storage, item in {item.storage: item for item in missing if check_write_access}.items():
            if lacking := storage.missing_permissions(["storage.objects.create"]):
                raise lacks_permission(f"write {item.url}", lacking[0], storage.bucket_name)
    else:
        # Artifacts go first, so that a release in the bucket is one that can boot.
        for item in (item for item in missing if item.kind != "release"):
            with progress.task(f"uploading {item.label}", item.size if item.size > _LARGE_BYTES else None) as report:
                _upload(item, report)
        if releases := [item for item in missing if item.kind == "release"]:
            with progress.task(f"uploading {counted(len(releases), 'release')}"):
                in_parallel(_upload, releases, _THREADS)

    action: Literal["uploaded", "would-upload"] = "would-upload" if dry_run else "uploaded"
    return [
        Staged(item.url, item.digest, item.size, "present" if item.stored else action, item.kind, tuple(item.groups))
        for item in objects
    ]


def require_staged(bundles: Sequence[Bundle], *, endpoint: str | None = None) -> None:
    """Raise unless machines would find these releases and their local artifacts."""
    findings = [
        NOT_STAGED.error(f"{_describe(item)} is not staged at {item.url}", hint="run `trustygen stage` first")
        for item in _bucket_objects(bundles, endpoint, {})
        if item.stored is None
    ]
    if findings:
        raise InputError(*findings)


def in_bucket(
    bundles: Sequence[Bundle], bucket: str | None, source: Path, *, override: bool
) -> tuple[tuple[Bundle, ...], list[Finding]]:
    """Give `bucket` to earlier bundles that name none, or with `override` to all. Warn if that changes any."""
    moved = [bundle for bundle in bundles if bucket and bundle.bucket != bucket and (override or not bundle.bucket)]
    if not moved:
        return tuple(bundles), []
    message = f"staging in {bucket}, but the metadata.json in {source} names {moved[0].bucket or 'no bucket'}"
    warning = OTHER_BUCKET.warning(message, hint="take the metadata from `inject` or `export metadata`")
    return tuple(replace(bundle, bucket=bucket) if bundle in moved else bundle for bundle in bundles), [warning]


def local_artifacts(bundles: Sequence[Bundle], cluster: Cluster) -> dict[str, Path]:
    """The paths of an earlier build's local artifacts, by digest. Only the spec holds them."""
    artifacts = cluster.artifacts
    sources = (artifacts.kubernetes, artifacts.runtime, artifacts.runc, artifacts.cni, *artifacts.images)
    wanted = {artifact.digest for bundle in bundles for artifact in bundle.artifacts if artifact.object_name}
    found = {file.digest: file.path for file in artifacts.prepared}
    for path in (item.path for item in sources if item and item.path and item.path.is_file()):
        for algorithm in {digest.partition(":")[0] for digest in wanted}:
            if (digest := _measure(path, algorithm)[0]) in wanted:
                found[digest] = path
    return found


def _bucket_objects(bundles: Sequence[Bundle], endpoint: str | None, local_files: Mapping[str, Path]) -> list[_Object]:
    """The bundles' objects, each once, with what the bucket holds under its name."""
    if not all(bundle.bucket for bundle in bundles):
        hint = "set gce.bucket in the spec, or pass --set gce.bucket=gs://BUCKET/PREFIX"
        raise InputError(NO_BUCKET.error("no bucket is named to stage the release in", hint=hint))
    storages = {url: Storage(url, endpoint) for url in {bundle.bucket or "" for bundle in bundles}}
    by_url: dict[str, _Object] = {}
    for bundle in bundles:
        storage = storages[bundle.bucket or ""]
        wanted = [
            _Object(storage, name, item.kind, item.digest, item.local_path or local_files.get(item.digest))
            for item in bundle.artifacts
            if (name := item.object_name)
        ]
        wanted.append(_Object(storage, bundle.object_name, "release", f"sha256:{bundle.sha256}", bundle.release))
        for item in wanted:
            by_url.setdefault(item.url, item).groups.append(bundle.name)
    objects = list(by_url.values())
    if differing := [finding for finding in in_parallel(_compare, objects, _THREADS) if finding]:
        raise OperationError(*differing)
    for storage in {item.storage for item in objects} - {item.storage for item in objects if item.stored}:
        storage.require_bucket()
    return objects


def _compare(item: _Object) -> Finding | None:
    if item.source is not None:
        digest, item.size, item.crc32c = _measure(item.source, item.digest.partition(":")[0])
        if digest != item.digest:
            message = f"{item.label} has changed since the build"
            raise InputError(ARTIFACT_UNAVAILABLE.error(message, hint="build again"))
    item.stored = item.storage.stat(item.name)
    if item.stored and item.source is None:
        item.size = item.stored.size
    elif item.stored and (item.stored.size, item.stored.crc32c) != (item.size, item.crc32c):
        return _differs(item)
    return None


def _upload(item: _Object, on_progress: Callable[[int], None] = lambda done: None) -> None:
    assert item.source is not None and item.crc32c is not None
    content_type = "application/gzip" if item.name.endswith((".gz", ".tgz")) else "application/octet-stream"
    with _open(item.source) as stream:
        if not item.storage.upload(item.name, stream, item.size, item.crc32c, content_type, on_progress=on_progress):
            raise OperationError(_differs(item))


def _measure(source: bytes | Path, algorithm: str) -> tuple[str, int, str]:
    """The digest, size and crc32c, computed in one pass so that they describe the same bytes."""
    digest = hashlib.new(algorithm)

    def blocks(stream: BinaryIO) -> Iterator[bytes]:
        while block := stream.read(_BLOCK_BYTES):
            digest.update(block)
            yield block

    with _open(source) as stream:
        crc32c = crc32c_of(blocks(stream))
        return f"{algorithm}:{digest.hexdigest()}", stream.tell(), crc32c


def _open(source: bytes | Path) -> BinaryIO:
    try:
        return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")
    except OSError as error:
        raise InputError(ARTIFACT_UNAVAILABLE.error(f"cannot read {error.filename}: {error.strerror}")) from error


def _describe(item: _Object) -> str:
    return f"the release of {item.groups[0]}" if item.kind == "release" else f"the {item.kind} artifact"


def _differs(item: _Object) -> Finding:
    return STAGED_DIFFERS.error(
        f"{item.url} exists, but does not hold {_describe(item)}; it was left as it is",
        hint=f"remove it with `gcloud storage rm {item.url}`, then run `trustygen stage`",
    )


def _unavailable(item: _Object) -> Finding:
    return ARTIFACT_UNAVAILABLE.error(
        f"{_describe(item)} of this build ({item.digest}) is not staged, and is none of the spec's files",
        hint="give the spec of that build with -c, with the file in place",
    )
