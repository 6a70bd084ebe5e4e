"""Fits the bundles of an earlier build to today's spec, for `stage --from`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from trustygen.cluster.deploy.stage import find_local_files
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding

OTHER_BUCKET = Code(
    "other-bucket",
    cause="`stage --from` uses the spec's bucket, which is not the one in the build's metadata.json.",
    cure="The releases are the same in any bucket. Build with that gce.bucket if you use metadata.json itself.",
)


def in_bucket(
    bundles: Sequence[Bundle], bucket: str | None, source: Path, *, override: bool
) -> tuple[tuple[Bundle, ...], list[Finding]]:
    """Give `bucket` to the bundles that name none, or with `override` to all. Warn if that changes any."""
    moved = [bundle for bundle in bundles if bucket and bundle.bucket != bucket and (override or not bundle.bucket)]
    if not moved:
        return tuple(bundles), []
    message = f"staging in {bucket}, but the metadata.json in {source} names {moved[0].bucket or 'no bucket'}"
    warning = OTHER_BUCKET.warning(message, hint="take the metadata from `inject` or `export metadata`")
    return tuple(replace(bundle, bucket=bucket) if bundle in moved else bundle for bundle in bundles), [warning]


def local_artifacts(bundles: Sequence[Bundle], cluster: Cluster) -> dict[str, Path]:
    """The paths of the bundles' local artifacts by digest. Only the spec holds them."""
    artifacts = cluster.artifacts
    sources = (artifacts.kubernetes, artifacts.runtime, artifacts.runc, artifacts.cni, *artifacts.images)
    prepared = {file.digest: file.path for file in artifacts.prepared}
    return prepared | find_local_files(bundles, [item.path for item in sources if item and item.path])
