"""Finds stored secrets in the files of a build, however they came there: by path, link, copy or template."""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from trustygen.compiler.checks.credentials import holds_private_key, setting_that_holds
from trustygen.compiler.plan.model import File
from trustygen.compiler.spec.credentials import USE_A_SECRET
from trustygen.compiler.spec.model import Cluster, Template
from trustygen.findings import Code, Finding

SECRET_IN_BUILD = Code(
    "secret-in-build",
    cause="A file, pod, add-on or setting holds a file of the secrets folder. It would be in dist/, in the bucket, and "
    "in metadata that anyone who may view the instance can read.",
    cure="Deliver it with `files: [{path: PATH, secret: NAME}]`, where NAME is the one given to `secrets add`.",
)

_INDEX = "index.json"
_BOOKKEEPING = (_INDEX, "revisions", ".gitignore")
_PUBLIC = re.compile(rb"(-----BEGIN (CERTIFICATE|PUBLIC KEY)-----[\w\s+/=]+-----END \2-----\s*)+")
_SHORTEST, _SHORTEST_AS_A_PART = 4, 16  # bytes: shorter ones would match by chance
_MOST_FILES, _LARGEST = 2000, 1 << 20


def check_secret_copies(cluster: Cluster, files: Iterable[File], folder: Path | None) -> Iterator[Finding]:
    """Report files that hold a secret of `folder` (--secrets), or of any secrets folder that the spec reads from."""
    default = cluster.folder / "secrets"
    named = [
        *(file.source for file in cluster.files if file.source),
        *(Path(entry.name) for entry in (*cluster.pods, *cluster.addons) if isinstance(entry, Template)),
    ]
    candidates = {default, *(parent for path in named for parent in path.resolve().parents)}
    folders = {folder or default, *filter(_has_index, candidates)}
    secrets = {value: path for each in sorted(folders) for path, value in _secrets_in(each)}
    for file in dict.fromkeys(files) if secrets else ():
        value = next((value for value in secrets if _holds(file.content, value)), None)
        if value and not holds_private_key(file.content):  # that is an error of its own
            origin = file.origin or setting_that_holds(cluster, partial(_holds, secret=value))
            message = f"{file.path} holds {secrets[value]}, which would be readable in dist/, the bucket and metadata"
            yield SECRET_IN_BUILD.error(message, origin and replace(origin, excerpt=None), USE_A_SECRET)


def _holds(content: bytes, secret: bytes) -> bool:
    if len(secret) < _SHORTEST_AS_A_PART:
        return content.strip() == secret
    # In base64, only the whole groups of three bytes are the same with and without a line end.
    return secret in content or base64.b64encode(secret[: len(secret) // 3 * 3]) in content


def _has_index(folder: Path) -> bool:
    return b'"previous_tokens"' in _read(folder / _INDEX)


def _secrets_in(folder: Path) -> Iterator[tuple[Path, bytes]]:
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names if name not in _BOOKKEEPING)
    for path in sorted(islice(paths, _MOST_FILES)):
        value = _read(path).strip()
        if len(value) >= _SHORTEST and not _PUBLIC.fullmatch(value):
            yield path, value


def _read(path: Path) -> bytes:
    """Read a file, or return nothing if it cannot be read: a build needs no secrets."""
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= _LARGEST:
            return path.read_bytes()
    return b""
