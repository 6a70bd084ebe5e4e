"""A backup's name and format. The command line reads backups with this module too.

A backup is a line of JSON, then etcd's snapshot under AES-256-CTR, then an HMAC-SHA256 of both.
"""

import binascii
import calendar
import contextlib
import hashlib
import hmac
import json
import os
import re
import subprocess
import tempfile
import time

from ..base.keyring import der_of
from ..base.system import Failure, digest_of, to_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import IO, Any

FORMAT = 1
SUFFIX = ".backup"
UPGRADE, REPLACED = "upgrade", "replaced"
LONGEST_HEADER = 4096
_ID = re.compile(r"(20\d{6}T\d{6}Z)-([0-9a-f]{8})(?:-(upgrade|replaced))?\Z", re.ASCII)
_STAMP = "%Y%m%dT%H%M%SZ"
_FIELDS = ("id", "key", "nonce", "kubernetes", "etcd", "encryption")
_TAG_BYTES = 32
_BLOCK_BYTES = 2**20


class BackupId:
    """TIME-LINEAGE[-REASON]. The lineage tells apart clusters that were founded in turn under one name."""

    def __init__(self, text: str) -> None:
        """Raises ValueError."""
        match = _ID.match(text)
        if not match:
            raise ValueError("not a backup's id")
        self.text, self.lineage, self.reason = text, match.group(2), match.group(3) or ""
        self.time = calendar.timegm(time.strptime(match.group(1), _STAMP))

    @classmethod
    def new(cls, moment: float, lineage: str, reason: str = "") -> "BackupId":
        return cls("-".join(filter(None, (time.strftime(_STAMP, time.gmtime(moment)), lineage, reason))))


class Keys:
    """Derived from a CA's private key, which every secrets folder and master has, and no node.

    The first key seals. The others are those that the cluster had before a rotation, and open its older backups.
    """

    def __init__(self, *ca_keys: bytes) -> None:
        self.fingerprints = [_derive(der_of(key), "fingerprint").hexdigest()[:16] for key in ca_keys]
        self._roots = dict(zip(self.fingerprints, map(der_of, ca_keys)))

    def authenticator(self, fingerprint: str) -> "hmac.HMAC":
        return hmac.new(_derive(self._roots[fingerprint], "authentication").digest(), digestmod=hashlib.sha256)

    def passphrase(self, header: "dict[str, Any]") -> bytes:
        return _derive(self._roots[header["key"]], "encryption " + header["nonce"]).hexdigest().encode()


def _derive(root: bytes, purpose: str) -> "hmac.HMAC":
    return hmac.new(root, ("trustygen backup " + purpose).encode(), hashlib.sha256)


def _damaged(problem: str) -> Failure:
    return Failure("backup-damaged", "the backup " + problem)


def parse_header(start: bytes) -> "dict[str, Any]":
    """The header at the start of a backup. It is not authenticated until a Verifier has seen the whole."""
    try:
        header = dict(json.loads(to_text(start[:LONGEST_HEADER].partition(b"\n")[0])))
        if header["format"] > FORMAT:
            raise Failure("backup-too-new", "the backup's format takes a newer trustygen")
        if all(re.match(r"[\w.-]*\Z", header[field], re.ASCII) for field in _FIELDS):
            return header
    except (KeyError, RuntimeError, TypeError, ValueError):
        pass
    raise _damaged("has no readable header")


class Verifier:
    """A stream to write a backup to. It holds only the start and the end."""

    def __init__(self, keys: Keys) -> None:
        self._authenticators = {fingerprint: keys.authenticator(fingerprint) for fingerprint in keys.fingerprints}
        self._start = self._end = b""

    def write(self, block: bytes) -> int:
        self._start += block[: LONGEST_HEADER - len(self._start)]
        unhashed = self._end + block
        for fingerprint, authenticator in self._authenticators.items():
            if len(self._start) < LONGEST_HEADER or fingerprint.encode() in self._start:
                authenticator.update(unhashed[:-_TAG_BYTES])
        self._end = unhashed[-_TAG_BYTES:]
        return len(block)

    def header(self, backup_id: str) -> "dict[str, Any]":
        """Raises Failure unless what was written is that backup, whole, and made with our keys."""
        header = parse_header(self._start)
        if header["key"] not in self._authenticators:
            raise Failure("backup-foreign", "the backup was made by a cluster with another CA")
        if not hmac.compare_digest(self._authenticators[header["key"]].digest(), self._end):
            raise _damaged("has been cut short or changed")
        if header["id"] != backup_id:
            raise _damaged("is {} under another name".format(header["id"]))
        return header


def blocks(stream: "IO[bytes]") -> "Iterator[bytes]":
    return iter(lambda: stream.read(_BLOCK_BYTES), b"")


def seal(keys: Keys, description: "dict[str, str]", snapshot: str, path: str) -> None:
    """Write a backup of `snapshot`, and prove that it opens to the same bytes."""
    fields = dict(description, format=FORMAT, key=keys.fingerprints[0], nonce=binascii.hexlify(os.urandom(16)).decode())
    header, authenticator = json.dumps(fields, sort_keys=True) + "\n", keys.authenticator(keys.fingerprints[0])
    authenticator.update(header.encode())
    with open(snapshot, "rb") as source, open(path, "wb") as target:
        target.write(header.encode())
        with _openssl("-e", keys.passphrase(fields), source) as encrypted:
            for block in blocks(encrypted):
                authenticator.update(block)
                target.write(block)
        target.write(authenticator.digest())
    digest = hashlib.sha256()
    for block in unseal(keys, verify(keys, path, description["id"]), path):
        digest.update(block)
    if digest.digest() != digest_of(snapshot, "sha256"):
        raise _damaged("does not decrypt to the snapshot")


def verify(keys: Keys, path: str, backup_id: str) -> "dict[str, Any]":
    """Its header."""
    verifier = Verifier(keys)
    with open(path, "rb") as stream:
        for block in blocks(stream):
            verifier.write(block)
    return verifier.header(backup_id)


def unseal(keys: Keys, header: "dict[str, Any]", path: str) -> "Iterator[bytes]":
    """The snapshot in a backup that has been verified."""
    with open(path, "rb", buffering=0) as source:  # unbuffered, as openssl reads on from here
        left = os.path.getsize(path) - len(source.readline(LONGEST_HEADER)) - _TAG_BYTES
        with _openssl("-d", keys.passphrase(header), source) as decrypted:
            for block in blocks(decrypted):
                yield block[: max(0, left)]
                left -= len(block)


@contextlib.contextmanager
def _openssl(direction: str, passphrase: bytes, source: "IO[bytes]") -> "Iterator[IO[bytes]]":
    """The passphrase goes through a pipe. It has 256 bits and serves once, so it needs no salt and no stretching."""
    reading, writing = os.pipe()
    os.write(writing, passphrase + b"\n")
    os.close(writing)
    # -md, because its default changed in openssl 1.1.
    command = ["openssl", "enc", direction, "-aes-256-ctr", "-md", "sha256", "-nosalt", "-pass", "fd:" + str(reading)]
    with open(reading, "rb"), tempfile.TemporaryFile() as errors:
        try:
            process = subprocess.Popen(command, stdin=source, stdout=subprocess.PIPE, stderr=errors, pass_fds=[reading])
        except FileNotFoundError:
            raise Failure("backup-failed", "this image has no openssl, which backups need") from None
        with process:
            assert process.stdout
            yield process.stdout
        if process.returncode:
            errors.seek(0)
            raise Failure("backup-failed", "openssl failed: " + to_text(errors.read())[-300:])
