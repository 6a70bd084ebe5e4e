"""admin.kubeconfig and its certificate, which each copy of the folder renews for itself."""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from trustygen.atomic import write_file
from trustygen.cluster.secrets import pki
from trustygen.cluster.secrets.folder import KUBECONFIG, read_file
from trustygen.cluster.secrets.integrity import UNREADABLE
from trustygen.cluster.secrets.kubeconfig import server_of
from trustygen.cluster.secrets.model import Secrets

_FILES = ("admin.crt", "admin.key")


def new_admin(files: Mapping[str, bytes]) -> dict[str, bytes]:
    return pki.new_client("admin", "admin", [pki.SUPERUSERS], pki.now() + pki.ADMIN_LIFETIME, files)


def stored_admin(folder: Path, files: Mapping[str, bytes]) -> dict[str, bytes] | None:
    """None if it is damaged, of another CA, or past half of its lifetime."""
    stored = {name: read_file(folder, name) or b"" for name in _FILES}
    with suppress(*UNREADABLE):
        certificate, authority = pki.load_certificate(stored["admin.crt"]), pki.load_certificate(files["ca.crt"])
        certificate.verify_directly_issued_by(authority)
        start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
        is_due = not start <= pki.now() < start + (end - start) / 2 and end < authority.not_valid_after_utc
        if certificate.public_key() == pki.load_key(stored["admin.key"]).public_key() and not is_due:
            return stored
    return None


def write_admin(secrets: Secrets, former_server: str | None = None) -> list[str]:
    """Write what is out of date, and name it. The address stays, unless it was the spec's `former_server`."""
    present = read_file(secrets.folder, KUBECONFIG) or b""
    server, tls_server_name = server_of(present) or (None, None)
    has_moved = server == former_server != secrets.api_server
    credentials = (secrets.keyring.trusted("ca.crt"), *secrets.admin.values())
    files = {name: content for name, content in secrets.admin.items() if read_file(secrets.folder, name) != content}
    # kubectl may have added to it, so only what is ours is compared.
    if has_moved or not server or not set(map(base64.b64encode, credentials)) <= set(re.split(rb"[\s\"',]+", present)):
        files[KUBECONFIG] = secrets.kubeconfig(None if has_moved else server, tls_server_name).encode()
    for name, content in files.items():
        write_file(secrets.folder / name, content, 0o600)
    return list(files)
