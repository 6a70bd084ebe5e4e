"""Reads the files of a secrets folder, and proves that they belong together."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from trustygen.agent.base.keyring import (
    AUTHORITIES,
    ENCRYPTION,
    FORMER,
    NEXT,
    PHASES,
    RETIRED,
    ROTATION,
    USER_PREFIX,
    Keyring,
    pem_blocks,
)
from trustygen.cluster.secrets import pki
from trustygen.cluster.secrets.encryption import read_configuration
from trustygen.cluster.secrets.folder import RESTORE, damaged, read_file
from trustygen.errors import InputError

# A parser's own message is never shown, as it could quote a key.
UNREADABLE = (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm)
_HINTS = {
    USER_PREFIX: "restore it from a backup, or run `trustygen secrets add` or `secrets remove` for it",
    "imported.": "restore it from a backup, or import it again",
}


def read_files(folder: Path, names: frozenset[str]) -> dict[str, bytes]:
    """Raises with every problem."""
    found = {name: read_file(folder, name) for name in sorted(names)}
    files = {name: content for name, content in found.items() if content is not None}
    problems = {**dict(_mismatches(files)), **dict.fromkeys(found.keys() - files.keys(), "is missing")}
    if ENCRYPTION in files:
        try:
            files[ENCRYPTION] = read_configuration(files[ENCRYPTION])
        except ValueError:
            problems[ENCRYPTION] = "is damaged"
    if problems:
        raise InputError(*(damaged(folder / name, problems[name], _hint(name)) for name in sorted(problems)))
    return files


def _hint(name: str) -> str:
    return next((hint for prefix, hint in _HINTS.items() if name.startswith(prefix)), RESTORE)


def _mismatches(files: Mapping[str, bytes]) -> Iterator[tuple[str, str]]:
    """Each file that is no key or certificate, or not its partner's. A retired pair vouches for a rotated folder."""
    if ROTATION in files and Keyring(files).phase not in PHASES:
        yield ROTATION, "is damaged"
    pairs = [*((f"{name}.crt", f"{name}.key") for name in AUTHORITIES), ("sa.pub", "sa.key")]
    for prefix in ("", NEXT, FORMER, RETIRED):
        for public, private in ((prefix + public, prefix + private) for public, private in pairs):
            keys = {name: _public_keys(name, files[name]) for name in (public, private) if name in files}
            yield from ((name, "is damaged") for name in keys if not keys[name])
            if public in keys and private not in keys and public != f"{RETIRED}sa.pub":
                yield private, "is missing"
            if len(keys) == 2 and all(keys.values()) and keys[public] != keys[private]:
                yield private, f"does not belong to {public}"


def _public_keys(name: str, content: bytes) -> list[object]:
    """Empty if the file is damaged."""
    try:
        return [_public_key(name, block) for block in pem_blocks(content)]
    except UNREADABLE:
        return []


def _public_key(name: str, pem: bytes) -> object:
    if name.endswith(".key"):
        return pki.load_key(pem).public_key()
    if name.endswith(".pub"):
        return load_pem_public_key(pem)
    certificate = pki.load_certificate(pem)
    certificate.verify_directly_issued_by(certificate)
    return certificate.public_key()
