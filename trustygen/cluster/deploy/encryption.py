"""Keeps a cluster whose Secrets are encrypted from losing the key to them."""

from __future__ import annotations

from trustygen.cluster.deploy.fixed_settings import CANNOT_CHANGE
from trustygen.cluster.secrets.model import Secrets
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError
from trustygen.findings import Code

WRONG_ENCRYPTION_KEY = Code(
    "wrong-encryption-key",
    cause="The cluster's Secrets are encrypted with another key than the secrets folder's encryption.json.",
    cure="Get the secrets folder from whoever turned encrypt_secrets on.",
)


def require_still_encrypted(cluster: Cluster, owner: str, fingerprint: str | None) -> None:
    """`fingerprint` is that of the key which `owner`, a master or its disk, has been given, if any."""
    if fingerprint and not cluster.encrypt_secrets:
        message = f"{owner} holds encrypted Secrets, which the API server could not read without encrypt_secrets"
        raise InputError(CANNOT_CHANGE.error(message, cluster.origin("encrypt_secrets"), "set encrypt_secrets: true"))


def require_same_key(cluster: Cluster, secrets: Secrets, owner: str, fingerprint: str | None) -> None:
    require_still_encrypted(cluster, owner, fingerprint)
    if fingerprint and fingerprint != secrets.encryption_fingerprint(cluster):
        message = f"{owner} holds Secrets that are encrypted with another key than the one in {secrets.folder}"
        raise InputError(WRONG_ENCRYPTION_KEY.error(message, hint=WRONG_ENCRYPTION_KEY.cure))
