"""Canonical's cloud images of Ubuntu, verified against its signed checksums."""

from __future__ import annotations

import base64
import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Literal

from trustygen.artifacts.downloads import fetch_document, fetch_file
from trustygen.artifacts.system_programs import find_tool
from trustygen.errors import InputError, OperationError
from trustygen.findings import Code
from trustygen.progress import SILENT, Progress

UNVERIFIED_IMAGE = Code(
    "unverified-image",
    cause="Canonical's checksums could not be verified with its signing key, or do not list the image.",
    cure="Install gpgv. A mirror may be out of step: try again later, or give your own with --rootfs or --image.",
)
BAD_IMAGE_SERVER = Code(
    "bad-image-server",
    cause="TRUSTYGEN_UBUNTU_IMAGES is neither a web address nor `none`.",
    cure="Set it to a mirror of https://cloud-images.ubuntu.com, or unset it.",
)
Kind = Literal["root", "disk"]

SERVER_VARIABLE = "TRUSTYGEN_UBUNTU_IMAGES"
DEFAULT_SERVER = "https://cloud-images.ubuntu.com"
# The "UEC Image Automatic Signing Key". Only this fingerprint is trusted, wherever the key itself comes from.
FINGERPRINT = "D2EB44626FDDC30B513D5BB71A5D6C4C7DB87C81"
KEYRING = Path("/usr/share/keyrings/ubuntu-cloudimage-keyring.gpg")
KEY_URL = f"https://keyserver.ubuntu.com/pks/lookup?op=get&options=mr&search=0x{FINGERPRINT}"
# What follows RELEASE-server-cloudimg-amd64 in the name of each file.
RELEASES: dict[str, dict[Kind, str]] = {
    "trusty": {"root": "-root.tar.gz"},
    "jammy": {"root": "-root.tar.xz", "disk": ".img"},
    "noble": {"root": "-root.tar.xz", "disk": ".img"},
}
_PROBE_SECONDS = 5


def image_server() -> str | None:
    """The address of Canonical's images, or None if the user has turned them off."""
    server = os.environ.get(SERVER_VARIABLE) or DEFAULT_SERVER
    if server == "none":
        return None
    if not re.fullmatch(r"https?://\S+", server):
        message = f"{SERVER_VARIABLE} is {server!r}"
        raise InputError(BAD_IMAGE_SERVER.error(message, hint=f"write an address such as {DEFAULT_SERVER}, or none"))
    return server.rstrip("/")


def why_unavailable(release: str) -> str | None:
    """The reason for which the release's checksums cannot be fetched, or None if they can."""
    if (server := image_server()) is None:
        return f"{SERVER_VARIABLE} is none"
    try:
        fetch_document(f"{server}/{release}/current/SHA256SUMS", timeout=_PROBE_SECONDS)
    except OperationError as error:
        return error.findings[0].message
    return None


def fetch_image(release: str, kind: Kind, progress: Progress = SILENT) -> Path:
    """The release's current root tarball or disk image, in the cache."""
    folder, name = f"{image_server()}/{release}/current", f"{release}-server-cloudimg-amd64{RELEASES[release][kind]}"
    sums_url = f"{folder}/SHA256SUMS"
    sums = fetch_document(sums_url)
    _verify(sums, fetch_document(f"{sums_url}.gpg"), sums_url)
    listed = re.search(rb"(?m)^([0-9a-f]{64}) [ *]%s$" % re.escape(name.encode()), sums)
    if listed is None:
        raise OperationError(UNVERIFIED_IMAGE.error(f"{sums_url} does not list {name}"))
    return fetch_file([f"{folder}/{name}"], f"sha256:{listed[1].decode()}", progress)


def _verify(sums: bytes, signature: bytes, sums_url: str) -> None:
    if (gpgv := find_tool("gpgv")) is None:
        raise OperationError(UNVERIFIED_IMAGE.error(f"verifying {sums_url} needs gpgv", hint="apt-get install gpgv"))
    with tempfile.TemporaryDirectory() as home:
        for name, content in {"key.gpg": _signing_key(), "signature": signature, "sums": sums}.items():
            Path(home, name).write_bytes(content)
        command = [gpgv, "--homedir", home, "--status-fd", "1", "--keyring", "./key.gpg", "signature", "sums"]
        done = subprocess.run(command, cwd=home, capture_output=True, text=True, errors="replace", check=False)
    # VALIDSIG ends with the primary key's fingerprint. A revoked or expired key has it too, but no GOODSIG.
    signed = re.search(rf"(?m)^\[GNUPG:\] VALIDSIG .* {FINGERPRINT}$", done.stdout)
    if done.returncode or not signed or "[GNUPG:] GOODSIG " not in done.stdout:
        said = "".join(f"\n    {line}" for line in done.stderr.splitlines()[-3:])
        raise OperationError(UNVERIFIED_IMAGE.error(f"{sums_url} is not signed by Canonical's key {FINGERPRINT}{said}"))


def _signing_key() -> bytes:
    """Canonical's signing key, in the binary form, which is the only one that gpgv reads."""
    if KEYRING.is_file():
        return KEYRING.read_bytes()
    armored = re.search(rb"(?s)BEGIN PGP PUBLIC KEY BLOCK.*?\n\r?\n(.*?)\n[=-]", fetch_document(KEY_URL))
    try:
        return base64.b64decode(armored[1] if armored else b"")
    except ValueError as error:
        raise OperationError(UNVERIFIED_IMAGE.error(f"{KEY_URL} did not answer with a key")) from error
