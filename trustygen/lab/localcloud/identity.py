"""Google's identity tokens for instances, and the public keys that verify them."""

from __future__ import annotations

import hashlib
import threading
import time
from functools import cache
from typing import Any

from cryptography.hazmat.primitives import serialization
from google.auth import crypt, jwt

from trustygen.cluster.secrets import pki
from trustygen.lab.localcloud.iam import PROJECT_NUMBER
from trustygen.lab.localcloud.machines import Machine

KEYS_PATH = "/oauth2/v1/certs"
_LIFETIME_SECONDS = 3600
_LOCK = threading.Lock()


def _signer() -> tuple[Any, str]:
    """One key serves all the servers of a process."""
    with _LOCK:  # or two first callers would each make one
        return _make_signer()


@cache
def _make_signer() -> tuple[Any, str]:
    key = pki.new_rsa_key()
    certificate = pki.pem_of(pki.self_signed("local cloud", key))
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return crypt.RSASigner.from_string(pem, hashlib.sha1(certificate).hexdigest()), certificate.decode()


def public_keys() -> dict[str, str]:
    signer, certificate = _signer()
    return {signer.key_id: certificate}


def identity_token(machine: Machine, audience: str, *, full: bool, now: float | None = None) -> str:
    """Only the full format names the instance and the account's address."""
    issued = int(time.time() if now is None else now)
    account_id = str(int(hashlib.sha256(str(machine.service_account).encode()).hexdigest(), 16))[:21]
    claims: dict[str, Any] = {"iss": "https://accounts.google.com", "aud": audience, "sub": account_id}
    claims |= {"azp": account_id, "iat": issued, "exp": issued + _LIFETIME_SECONDS}
    if full:
        instance = {
            "project_id": machine.project,
            "project_number": int(PROJECT_NUMBER),
            "zone": machine.zone,
            "instance_id": str(machine.id),
            "instance_name": machine.name,
            "instance_creation_timestamp": int(machine.created),
        }
        claims |= {"email": machine.service_account, "email_verified": True, "google": {"compute_engine": instance}}
    return str(jwt.encode(_signer()[0], claims).decode())
