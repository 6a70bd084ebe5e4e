"""A short-lived client certificate for one person, in a kubeconfig of their own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from trustygen.cluster.secrets import pki
from trustygen.cluster.secrets.folder import KUBECONFIG, read_file
from trustygen.cluster.secrets.kubeconfig import client_kubeconfig, server_of
from trustygen.cluster.secrets.model import EXTERNAL_SECRETS, Secrets
from trustygen.compiler.plan.identity import CERTIFIED_NAME
from trustygen.errors import InputError
from trustygen.findings import Code, Finding

BAD_IDENTITY = Code(
    "bad-identity",
    cause="A kubeconfig cannot have this user, group or lifetime.",
    cure="Use names of up to 64 bytes that do not start with system:, and a lifetime of at most 30 days.",
)
UNRESTRICTED_IDENTITY = Code(
    "unrestricted-identity",
    cause="The group system:masters bypasses RBAC, so nothing can take its rights away before the certificate expires.",
    cure="Bind the role cluster-admin to a group of your own, and use that.",
)

LONGEST_LIFETIME = timedelta(days=30)
_LONGEST_NAME_BYTES = 64  # X.509's limit for a common name and for an organization


@dataclass(frozen=True)
class Identity:
    kubeconfig: str = field(repr=False)
    server: str
    expires: datetime
    warnings: tuple[Finding, ...]


def issue_identity(
    secrets: Secrets, user: str, groups: Sequence[str], lifetime: timedelta, server: str | None = None
) -> Identity:
    """Issue a kubeconfig, and store nothing. Without `server`, it reaches the API as admin.kubeconfig does."""
    if not secrets.fingerprint:
        message = f"trustygen has no CA to sign with for the external master {secrets.api_server}"
        raise InputError(EXTERNAL_SECRETS.error(message, hint="ask that master's administrator"))
    groups = list(dict.fromkeys(groups))
    for title, name in (("user", user), *(("group", group) for group in groups if group != pki.SUPERUSERS)):
        _check_name(title, name)
    if not timedelta(0) < lifetime <= LONGEST_LIFETIME:
        message = f"a kubeconfig lasts between a minute and {LONGEST_LIFETIME.days} days"
        raise InputError(BAD_IDENTITY.error(message, hint="Kubernetes cannot revoke it, so keep it short"))
    authority_expires = pki.load_certificate(secrets.files["ca.crt"]).not_valid_after_utc
    if authority_expires <= pki.now():
        raise InputError(BAD_IDENTITY.error(f"the cluster's CA expired on {authority_expires:%Y-%m-%d}"))
    expires = min(pki.now() + lifetime, authority_expires)
    admins = server_of(read_file(secrets.folder, KUBECONFIG)) or (secrets.api_server, None)
    address, tls_server_name = (server, CERTIFIED_NAME) if server else admins
    files = pki.new_client("client", user, groups, expires, secrets.files)
    files["ca.crt"] = secrets.keyring.trusted("ca.crt")
    message = f"{user} will have every right, whatever RBAC says, until the certificate expires"
    warnings = [UNRESTRICTED_IDENTITY.warning(message, hint=UNRESTRICTED_IDENTITY.cure)] * (pki.SUPERUSERS in groups)
    text = client_kubeconfig(secrets.cluster, user, "client", files, address, tls_server_name)
    return Identity(text, address, expires, tuple(warnings))


def _check_name(title: str, name: str) -> None:
    if not (name.isprintable() and name == name.strip() and 0 < len(name.encode()) <= _LONGEST_NAME_BYTES):
        message = f"a {title}'s name has 1 to {_LONGEST_NAME_BYTES} bytes of printable text, and no space at either end"
        raise InputError(BAD_IDENTITY.error(message))
    if name.startswith("system:"):
        raise InputError(BAD_IDENTITY.error(f"the {title} {name} is reserved for Kubernetes' own components"))
