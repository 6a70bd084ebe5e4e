"""Whether the credentials that a cluster has handed out still open its API."""

from __future__ import annotations

import base64
import json
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from trustygen.compiler import layout
from trustygen.compiler.nested import value_at
from trustygen.lab.deep.stored.control_plane import ControlPlane
from trustygen.lab.deep.stored.symptoms import CREDENTIALS_REFUSED, Symptom

_ACCOUNTS = "/api/v1/namespaces/default/serviceaccounts"
_ACCOUNT = "trustygen-trial"
_ISSUER, _SIGNING_KEY = "service-account-issuer", "service-account-signing-key-file"
_TOKEN_FLAGS = (_ISSUER, "api-audiences", "service-account-key-file", _SIGNING_KEY)
_CERTIFICATE_FLAGS = ("client-ca-file", "authorization-mode", "authorization-config", "authentication-config")
_TOKEN_SECONDS = 3600


class Credential(NamedTuple):
    holders: str
    path: str  # one that it may read
    certificate: str | None = None
    token: str | None = None


ADMINISTRATOR = Credential("administrators' certificates", "/api/v1/namespaces/default", "addon-manager")


def node_certificate(plane: ControlPlane) -> Credential:
    return Credential("nodes' certificates", f"/api/v1/nodes/{plane.identity.name}", "kubelet")


def issued_token(plane: ControlPlane) -> list[Credential]:
    """Have the API server issue a token, as it does for a pod."""
    plane.api.request(_ACCOUNTS, "POST", {"metadata": {"name": _ACCOUNT}})
    reply = plane.api.request(f"{_ACCOUNTS}/{_ACCOUNT}/token", "POST", {"spec": {}})
    return _as_credential(value_at(reply.data, "status", "token"))


def token_as_signed_by(plane: ControlPlane, flags: Mapping[str, tuple[str, ...]], key: bytes) -> list[Credential]:
    """Sign a token as an API server with these flags does, for a backup holds no token of a pod."""
    account = plane.api.request(f"{_ACCOUNTS}/default").data.get("metadata", {})
    signer = serialization.load_pem_private_key(key, None)
    has_our_key = flags.get(_SIGNING_KEY) == (f"{layout.PKI}/sa.key",) and isinstance(signer, rsa.RSAPrivateKey)
    if not (has_our_key and _ISSUER in flags and account.get("uid")):
        plane.notes.skip("tokens from before", "the backup does not show how they were issued")
        return []
    assert isinstance(signer, rsa.RSAPrivateKey)
    now = int(time.time())
    claims = {
        "iss": flags[_ISSUER][0],
        "aud": ",".join(flags.get("api-audiences", flags[_ISSUER])).split(","),
        "sub": "system:serviceaccount:default:default",
        "iat": now,
        "nbf": now,
        "exp": now + _TOKEN_SECONDS,
        "kubernetes.io": {"namespace": "default", "serviceaccount": {"name": "default", "uid": account["uid"]}},
    }
    signed = b".".join(_encoded(json.dumps(part).encode()) for part in ({"alg": "RS256"}, claims))
    signature = signer.sign(signed, padding.PKCS1v15(), hashes.SHA256())
    return _as_credential((signed + b"." + _encoded(signature)).decode())


def is_accepted(plane: ControlPlane, credential: Credential) -> bool:
    headers = {"Authorization": f"Bearer {credential.token}"} if credential.token else None
    status = plane.client(credential.certificate).request(credential.path, headers=headers).status
    return status != 401 and (status != 403 or credential.token is not None)


def refused(plane: ControlPlane, credentials: list[Credential]) -> Iterator[Symptom]:
    for credential in credentials:
        # Its caches of accounts and roles may be a moment behind.
        if any(is_accepted(plane, credential) for _ in plane.polls(0.5)):
            continue
        message = f"the API server refuses {credential.holders} from before"
        if credential.token:
            message += ": pods lose the API until kubelet renews theirs, and a token kept elsewhere stops working"
            hint = "list the former issuer, audience or key after the new one"
            yield Symptom(CREDENTIALS_REFUSED, "tokens", message, _TOKEN_FLAGS, hint, "warning")
        else:
            hint = "keep trusting the cluster's CA, and keep the authorizers Node and RBAC"
            yield Symptom(CREDENTIALS_REFUSED, credential.holders, message, _CERTIFICATE_FLAGS, hint)


def _as_credential(token: str | None) -> list[Credential]:
    return [Credential("service account tokens", "/api", token=token)] if token else []


def _encoded(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")
