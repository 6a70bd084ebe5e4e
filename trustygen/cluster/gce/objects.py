"""Reads an object of any bucket by its gs:// address."""

from __future__ import annotations

from collections.abc import Callable

from trustygen.cluster.gce.storage import Storage


def download_object(url: str, write: Callable[[bytes], object]) -> bool:
    """Pass the object's bytes to `write`, and return whether it exists."""
    bucket, _, name = url.removeprefix("gs://").partition("/")
    return bool(Storage(f"gs://{bucket}").download(name, write))
