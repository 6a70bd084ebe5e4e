"""Compute Engine's limit on a metadata value."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.layout import MAX_USER_DATA_BYTES
from trustygen.findings import Code, Finding

USER_DATA_TOO_LARGE = Code(
    "user-data-too-large",
    cause=f"The cloud-config is larger than the {MAX_USER_DATA_BYTES:,} bytes that Compute Engine allows a metadata "
    "value, even with only what a machine needs to fetch its release: our bootstrap, its settings and your CAs.",
    cure="Name fewer certificates under host.ca_certificates, or put them into the image.",
)


def check_bundle(bundle: Bundle) -> Iterator[Finding]:
    if len(bundle.cloud_config) <= MAX_USER_DATA_BYTES:
        return
    yield USER_DATA_TOO_LARGE.error(
        f"the user-data of {bundle.name} takes {len(bundle.cloud_config):,} bytes, "
        f"and Compute Engine allows {MAX_USER_DATA_BYTES:,}",
        hint=USER_DATA_TOO_LARGE.cure,
    )
