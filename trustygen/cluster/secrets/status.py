"""What expires when, and who else could read the folder."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from trustygen.agent.base.keyring import AUTHORITIES
from trustygen.cluster.secrets import pki
from trustygen.cluster.secrets.folder import exposed, is_ignored
from trustygen.cluster.secrets.model import Secrets
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding

SECRETS_EXPIRED = Code(
    "secrets-expired",
    cause="A CA in the secrets folder has expired.",
    cure="Run `trustygen secrets rotate`, then `up` or `inject`.",
)
SECRETS_EXPIRING = Code(
    "secrets-expiring",
    cause="A CA in the secrets folder expires within monitor.certificate_warning_days.",
    cure=SECRETS_EXPIRED.cure,
)
SECRETS_EXPOSED = Code(
    "secrets-exposed",
    cause="Other users may read the secrets folder, or git would not ignore it.",
    cure="Run `trustygen secrets init`, which mends the permissions and the folder's .gitignore.",
)


@dataclass(frozen=True)
class Certificate:
    name: str
    subject: str
    expires: datetime

    @property
    def days_left(self) -> int:
        """The days until the certificate expires, negative once it has."""
        return (self.expires - pki.now()).days


def certificates_of(secrets: Secrets) -> list[Certificate]:
    """The CAs, then the administrator's."""
    files = {**secrets.files, **secrets.admin}
    loaded = {name: pki.load_certificate(files[f"{name}.crt"]) for name in (*AUTHORITIES, "admin") if secrets.admin}
    return [Certificate(name, item.subject.rfc4514_string(), item.not_valid_after_utc) for name, item in loaded.items()]


def check_expiry(cluster: Cluster, secrets: Secrets) -> list[Finding]:
    """Report the CA that expires first, if that is soon."""
    first = min(certificates_of(secrets)[:-1], key=lambda item: item.expires, default=None)
    if first is None or first.days_left >= cluster.monitor.certificate_warning_days:
        return []
    path, hint = f"{secrets.folder / first.name}.crt", "run `trustygen secrets rotate`, then `trustygen up`"
    if first.days_left < 0:
        return [SECRETS_EXPIRED.error(f"{path} expired on {first.expires:%Y-%m-%d}", hint=hint)]
    return [SECRETS_EXPIRING.warning(f"{path} expires on {first.expires:%Y-%m-%d}", hint=hint)]


def check_privacy(secrets: Secrets) -> list[Finding]:
    problems = [f"other users have access to {path}" for path in exposed(secrets.folder)[:1]]
    if not is_ignored(secrets.folder):
        problems.append(f"{secrets.folder} has lost its .gitignore")
    return [SECRETS_EXPOSED.warning(problem, hint="run `trustygen secrets init` to mend it") for problem in problems]
