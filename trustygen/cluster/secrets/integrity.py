"""Reads the files of a secrets folder, and proves that they belong together."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm

from trustygen.cluster.secrets import pki
from trustygen.cluster.secrets.encryption import ENCRYPTION_FILE, read_configuration
from trustygen.cluster.secrets.folder import RESTORE, Index, damaged, imported_name, read_file
from trustygen.cluster.secrets.profiles import AUTHORITIES, JOIN_TOKEN, LEAVES, PREVIOUS_TOKENS
from trustygen.cluster.secrets.value import user_entry
from trustygen.compiler.targets import Role
from trustygen.errors import InputError
from trustygen.findings import Finding

TOKEN = re.compile(rb"[a-z0-9]{6}\.[a-z0-9]{16}")
_RENEW = "restore it from a backup, or run `trustygen secrets renew` to replace it"
_Parsed = TypeVar("_Parsed")


def read_authorities(folder: Path) -> dict[str, bytes]:
    """Read the CAs and the service-account key, which are never replaced."""
    reader = _Reader(folder, RESTORE)
    for name in AUTHORITIES:
        reader.pair(name, signer=None)
    key, public = reader.parse("sa.key", pki.load_key), reader.parse("sa.pub", bytes.split)
    if key and public is not None and public != pki.public_pem(key).split():
        reader.refuse("sa.pub", "does not belong to sa.key")
    return reader.result()


def read_renewables(folder: Path, index: Index, authorities: Mapping[str, bytes]) -> dict[str, bytes]:
    """The leaves and the join tokens."""
    reader = _Reader(folder, _RENEW)
    for name, leaf in LEAVES.items():
        reader.pair(name, signer=authorities[f"{leaf.authority}.crt"])
    reader.tokens(JOIN_TOKEN, 1)
    if index.previous_tokens:
        reader.tokens(PREVIOUS_TOKENS, index.previous_tokens)
    return reader.result()


def read_imported(folder: Path, index: Index) -> dict[Role, dict[str, bytes]]:
    reader = _Reader(folder, "restore it from a backup, or import it again")
    roles: tuple[Role, ...] = ("master", "node")
    imported = {
        role: {name: reader.parse(imported_name(role, name), bytes) or b"" for name in index.imported.get(role, ())}
        for role in roles
    }
    reader.result()
    return imported


def read_user_secrets(folder: Path, index: Index) -> dict[str, bytes]:
    reader = _Reader(folder, "restore it from a backup, or run `trustygen secrets add` or `secrets remove` for it")
    contents = {name: reader.parse(user_entry(name), bytes) or b"" for name in index.user}
    reader.result()
    return contents


def read_encryption(folder: Path, index: Index) -> bytes | None:
    reader = _Reader(folder, RESTORE)
    configuration = reader.parse(ENCRYPTION_FILE, read_configuration) if index.encryption else None
    reader.result()
    return configuration


class _Reader:
    """Collects every problem. A parser's own message is never shown, as it could quote a key."""

    def __init__(self, folder: Path, hint: str) -> None:
        self._folder, self._hint = folder, hint
        self._files: dict[str, bytes] = {}
        self._findings: list[Finding] = []

    def parse(self, name: str, parser: Callable[[bytes], _Parsed]) -> _Parsed | None:
        content = read_file(self._folder, name)
        if content is None:
            self.refuse(name, "is missing")
            return None
        self._files[name] = content
        try:
            return parser(content)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            self.refuse(name, "is damaged")
            return None

    def pair(self, name: str, signer: bytes | None) -> None:
        """Check a certificate and its key. `signer` is the issuer's certificate; None for a CA, which signs its own."""
        certificate, key = self.parse(f"{name}.crt", pki.load_certificate), self.parse(f"{name}.key", pki.load_key)
        if certificate is None or key is None:
            return
        try:
            certificate.verify_directly_issued_by(pki.load_certificate(signer) if signer else certificate)
        except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
            self.refuse(f"{name}.crt", "was not signed by its CA in this folder" if signer else "is damaged")
            return
        if certificate.public_key() != key.public_key():
            self.refuse(f"{name}.key", f"does not belong to {name}.crt")

    def tokens(self, name: str, count: int) -> None:
        tokens = self.parse(name, bytes.split)
        if tokens is None:
            return
        if len(tokens) != count or not all(TOKEN.fullmatch(token) for token in tokens):
            self.refuse(name, "is damaged")
        self._files[name] = b"\n".join(tokens)  # without the newline that an editor adds

    def refuse(self, name: str, problem: str) -> None:
        self._findings.append(damaged(self._folder / name, problem, self._hint))

    def result(self) -> dict[str, bytes]:
        if self._findings:
            raise InputError(*self._findings)
        return self._files
