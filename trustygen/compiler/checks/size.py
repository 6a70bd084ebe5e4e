"""Compute Engine's limit on a metadata value."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.emit.cloud_config import entry
from trustygen.compiler.layout import MAX_USER_DATA_BYTES
from trustygen.findings import Code, Finding

USER_DATA_TOO_LARGE = Code(
    "user-data-too-large",
    cause=f"The cloud-config is larger than the {MAX_USER_DATA_BYTES:,} bytes that Compute Engine allows a metadata "
    "value, even without the files that can travel in the release alone. It always lists every file, and holds every "
    "job and every component's settings.",
    cure="Put many small files into one archive that a job unpacks, and long settings into a file.",
)


def check_bundle(bundle: Bundle) -> Iterator[Finding]:
    if len(bundle.cloud_config) <= MAX_USER_DATA_BYTES:
        return
    left_out = set(bundle.release_only)
    held = sorted((file for file in bundle.files if file.path not in left_out), key=lambda file: -len(entry(file)))
    largest = ", ".join(f"{file.path} ({len(entry(file)):,})" for file in held[:3])
    yield USER_DATA_TOO_LARGE.error(
        f"the user-data of {bundle.name} takes {len(bundle.cloud_config):,} bytes, "
        f"and Compute Engine allows {MAX_USER_DATA_BYTES:,}",
        next((file.origin for file in bundle.files if file.origin), None),
        f"it lists {len(bundle.files):,} files; the largest that it must hold, in bytes as encoded: {largest}",
    )
