"""Compute Engine's limit on a metadata value."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.emit.bundle import Bundle
from trustygen.emit.cloud_config import entry
from trustygen.findings import Code, Finding

# The other limit, 512,000 bytes for all values, leaves room for the rest of ours beside any user-data that fits.
MAX_VALUE_BYTES = 262_144

USER_DATA_TOO_LARGE = Code(
    "user-data-too-large",
    cause=f"The cloud-config is larger than the {MAX_VALUE_BYTES:,} bytes that Compute Engine allows a metadata value.",
    cure="Take the largest files out of the spec: bake them into the image, or let a pod bring them.",
)


def check_bundle(bundle: Bundle) -> Iterator[Finding]:
    if len(bundle.cloud_config) <= MAX_VALUE_BYTES:
        return
    by_size = sorted(bundle.files, key=lambda file: len(entry(file)), reverse=True)
    largest = ", ".join(f"{file.path} ({len(entry(file)):,})" for file in by_size[:3])
    yield USER_DATA_TOO_LARGE.error(
        f"the user-data of {bundle.name} takes {len(bundle.cloud_config):,} bytes, "
        f"and Compute Engine allows {MAX_VALUE_BYTES:,}",
        next((file.origin for file in by_size if file.origin), None),
        f"its largest files, in bytes as encoded: {largest}",
    )
