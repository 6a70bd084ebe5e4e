"""Finds private keys, stored secrets and other credentials in a build's files, pods and add-ons."""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path

from trustygen.compiler.nested import KeyPath, dotted, texts_in
from trustygen.compiler.plan.document import Document
from trustygen.compiler.plan.model import File, Plan
from trustygen.compiler.spec.credentials import USE_A_SECRET, credential_warning
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.spec.workloads import Template
from trustygen.findings import Code, Finding, Origin
from trustygen.redaction import find_credentials, kind_of_setting
from trustygen.text import decode

PRIVATE_KEY = Code(
    "private-key",
    cause="A file holds a private key. It would be in dist/, in the bucket, and in metadata that anyone who may "
    "view the instance can read.",
    cure="Store it with `trustygen secrets add NAME FILE`, and deliver it with `files: [{path: PATH, secret: NAME}]`.",
)
SECRET_IN_BUILD = Code(
    "secret-in-build",
    cause="A file, pod, add-on or setting holds a file of the secrets folder. It would be in dist/, in the bucket, and "
    "in metadata that anyone who may view the instance can read.",
    cure="Deliver it with `files: [{path: PATH, secret: NAME}]`, where NAME is the one given to `secrets add`.",
)

# The marker alone is not a key: a script may search for it. In a key, a line break or base64 follows it.
_PEM_KEY = re.compile(
    rb"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----[ \t]{0,80}(?:[\r\n]|\\{1,2}[nr]|[A-Za-z0-9+/]{16}|\Z)"
)
_PUTTY_KEY = re.compile(rb"PuTTY-User-Key-File-\d: ")
_BASE64_PEM = re.compile(rb"LS0tLS1CRUdJTi[A-Za-z0-9+/]{62,114}")
_LARGEST_SEARCHED = 1 << 20  # a larger file is data, not configuration

# A definition's descriptions show made-up logins, and a Secret has a warning of its own.
_SKIPPED_KINDS = ("CustomResourceDefinition", "Secret")
_LONGEST_VALUE = 20_000  # a longer text is a dashboard or a program

_INDEX = "index.json"
_BOOKKEEPING = (_INDEX, "revisions", "rotation", ".gitignore")
_PUBLIC = re.compile(rb"(-----BEGIN (CERTIFICATE|PUBLIC KEY)-----[\w\s+/=]+-----END \2-----\s*)+")
_SHORTEST, _SHORTEST_AS_A_PART = 4, 16  # bytes: shorter ones would match by chance
_MOST_FILES, _LARGEST_SECRET = 2000, 1 << 20


@lru_cache(maxsize=256)  # pools share most of their files
def holds_private_key(content: bytes) -> bool:
    """Whether there is a PEM, OpenSSH, PGP or PuTTY private key, also inside JSON or in base64."""
    if _PEM_KEY.search(content) or _PUTTY_KEY.search(content):
        return True
    starts = (match[0][: len(match[0]) // 4 * 4] for match in _BASE64_PEM.finditer(content))
    return any(b"PRIVATE KEY" in base64.b64decode(start) for start in starts)


def check_credentials(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    entries = {entry.origin for entry in cluster.files}
    for file in plan.files:
        if holds_private_key(file.content) or (file.origin and holds_private_key(_searchable_text(file).encode())):
            message = f"{file.path} holds a private key, which would be readable in dist/, the bucket and metadata"
            origin = file.origin or _setting_that_holds(cluster, holds_private_key)
            yield PRIVATE_KEY.error(message, origin and replace(origin, excerpt=None), USE_A_SECRET)
        elif file.origin and file.origin in entries:
            yield from _check_entry(cluster, file)
    for path, value in texts_in({"pillar": cluster.pillar, "grains": cluster.grains}):
        kind = kind_of_setting(str(path[-1]), value) or _first_kind(value)
        if kind and any(_is_rendered_into(file, value) for file in plan.files):
            yield credential_warning(dotted(path), kind, cluster.origin(*path))


def _searchable_text(file: File) -> str:
    """The text of a user's file in any encoding that a spec may have. Empty for a large or binary file."""
    text = decode(file.content, "replace") if len(file.content) <= _LARGEST_SEARCHED else ""
    return "" if "\0" in text else text


def _is_rendered_into(file: File, value: str) -> bool:
    return file.path.endswith((".manifest", ".yaml", ".yml", ".json", ".command")) and value.encode() in file.content


@lru_cache(maxsize=256)
def _first_kind(text: str) -> str | None:
    return next((found.kind for found in find_credentials(text)), None)


def _check_entry(cluster: Cluster, file: File) -> Iterator[Finding]:
    text = _searchable_text(file)
    if not text.strip():
        return
    flags = cluster.components["kube-apiserver"].flags
    if "EncryptionConfig" in text and re.search(r"""\bsecret["']?\s*:\s*["']?[A-Za-z0-9+/]{16}""", text):
        hint = f"set `encrypt_secrets: true`, which makes and keeps the key; or {USE_A_SECRET}"
        yield credential_warning(file.path, "an encryption key", file.origin, hint)
    elif file.path in (*flags.get("token-auth-file", ()), *flags.get("basic-auth-file", ())):
        yield credential_warning(file.path, "the API's tokens or passwords", file.origin)
    elif re.search(r"(?m)^[\w.-]+:\$(1|2[aby]|5|6|y|apr1)\$", text):
        yield credential_warning(file.path, "a password's hash", file.origin)
    elif kind := _first_kind(text) or _kind_of_lone_value(file.path, text.strip()):
        yield credential_warning(file.path, kind, file.origin)


def _kind_of_lone_value(path: str, text: str) -> str | None:
    """The kind of credential in a file that holds one bare value, such as /etc/agent/token."""
    return kind_of_setting(path.removesuffix(".txt"), text) if re.fullmatch(r"\S{4,}", text) else None


def _setting_that_holds(cluster: Cluster, has_secret: Callable[[bytes], bool]) -> Origin | None:
    """Where a secret that is in one of our own files came from."""
    components = {name: {"flags": part.flags, "config": part.config} for name, part in cluster.components.items()}
    jobs = [{"run": job.run, "env": job.env} for job in cluster.jobs]
    settings = texts_in({"pillar": cluster.pillar, "grains": cluster.grains, "components": components, "jobs": jobs})
    path = next((path for path, text in settings if has_secret(text.encode(errors="replace"))), ())
    return next(filter(None, (cluster.origin(*path[:length]) for length in range(len(path), 0, -1))), None)


@lru_cache(maxsize=256)
def check_document(document: Document) -> tuple[Finding, ...]:
    hint = f"read it from a Secret that an add-on's `secret` entry makes, or from a file: {USE_A_SECRET}"
    found = _search_object(document.data, ())
    return tuple(credential_warning("this value", kind, document.origin(*path), hint) for path, kind in found)


def _search_object(value: object, path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, dict) and value.get("kind") not in _SKIPPED_KINDS:
        for key, item in value.items():
            name = value.get("name") if key == "value" else key if path[-1:] == ("data",) else None
            if isinstance(item, str) and (kind := _kind_by_name(name, item)):
                yield (*path, key), kind
            else:
                yield from _search_object(item, (*path, key))
    elif isinstance(value, list):
        for number, item in enumerate(value):
            yield from _search_object(item, (*path, number))
    elif isinstance(value, str) and 8 <= len(value) <= _LONGEST_VALUE:
        for found in find_credentials(value):
            if found.kind != "a secret key":  # here, "secret" is nearly always the name of one
                yield path, found.kind
                return


def _kind_by_name(name: object, value: str) -> str | None:
    is_name_of_secret = str(name).lower().endswith("secret") and re.fullmatch(
        r"[a-z][a-z0-9]*([-./][a-z0-9]+)+|[a-z]+", value
    )
    return kind_of_setting(name, value) if isinstance(name, str) and not is_name_of_secret else None


def check_secret_copies(cluster: Cluster, files: Iterable[File], folder: Path | None) -> Iterator[Finding]:
    """Report files that hold a secret of `folder` (--secrets), or of any secrets folder that the spec reads from."""
    default = cluster.secrets_folder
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
            origin = file.origin or _setting_that_holds(cluster, partial(_holds, secret=value))
            message = f"{file.path} holds {secrets[value]}, which would be readable in dist/, the bucket and metadata"
            yield SECRET_IN_BUILD.error(message, origin and replace(origin, excerpt=None), USE_A_SECRET)


def _holds(content: bytes, secret: bytes) -> bool:
    if len(secret) < _SHORTEST_AS_A_PART:
        return content.strip() == secret
    # In base64, only the whole groups of three bytes are the same with and without a line end.
    return secret in content or base64.b64encode(secret[: len(secret) // 3 * 3]) in content


def _has_index(folder: Path) -> bool:
    return b'"api_server"' in _read(folder / _INDEX)


def _secrets_in(folder: Path) -> Iterator[tuple[Path, bytes]]:
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names if name not in _BOOKKEEPING)
    for path in sorted(islice(paths, _MOST_FILES)):
        value = _read(path).strip()
        if len(value) >= _SHORTEST and not _PUBLIC.fullmatch(value):
            yield path, value


def _read(path: Path) -> bytes:
    """Read a file, or return nothing if it cannot be read: a build needs no secrets."""
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= _LARGEST_SECRET:
            return path.read_bytes()
    return b""
