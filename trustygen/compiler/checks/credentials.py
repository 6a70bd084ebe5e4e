"""Finds private keys and other credentials in the files that a build writes."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache

from trustygen.compiler.nested import dotted, texts_in
from trustygen.compiler.plan.model import File, Plan
from trustygen.compiler.spec.credentials import USE_A_SECRET, credential_warning
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding, Origin
from trustygen.redaction import find_credentials, kind_of_setting
from trustygen.text import decode

PRIVATE_KEY = Code(
    "private-key",
    cause="A file holds a private key. It would be in dist/, in the bucket, and in metadata that anyone who may "
    "view the instance can read.",
    cure="Store it with `trustygen secrets add NAME FILE`, and deliver it with `files: [{path: PATH, secret: NAME}]`.",
)

# The marker alone is not a key: a script may search for it. In a key, a line break or base64 follows it.
_PEM_KEY = re.compile(
    rb"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----[ \t]{0,80}(?:[\r\n]|\\{1,2}[nr]|[A-Za-z0-9+/]{16}|\Z)"
)
_PUTTY_KEY = re.compile(rb"PuTTY-User-Key-File-\d: ")
_BASE64_PEM = re.compile(rb"LS0tLS1CRUdJTi[A-Za-z0-9+/]{62,114}")
_LARGEST_SEARCHED = 1 << 20  # a larger file is data, not configuration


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
            origin = file.origin or setting_that_holds(cluster, holds_private_key)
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


def setting_that_holds(cluster: Cluster, has_secret: Callable[[bytes], bool]) -> Origin | None:
    """Where a secret that is in one of our own files came from."""
    components = {name: {"flags": part.flags, "config": part.config} for name, part in cluster.components.items()}
    jobs = [{"run": job.run, "env": job.env} for job in cluster.jobs]
    settings = texts_in({"pillar": cluster.pillar, "grains": cluster.grains, "components": components, "jobs": jobs})
    path = next((path for path, text in settings if has_secret(text.encode(errors="replace"))), ())
    return next(filter(None, (cluster.origin(*path[:length]) for length in range(len(path), 0, -1))), None)
