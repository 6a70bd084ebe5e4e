"""What expires when, and what no longer fits the spec."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from trustygen.cluster.secrets import pki
from trustygen.cluster.secrets.folder import exposed, is_ignored
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.secrets.profiles import AUTHORITIES, LEAVES, server_names
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding

SECRETS_STALE = Code(
    "secrets-stale",
    cause="The master's names or addresses have changed since the API's certificate was issued.",
    cure="Run `trustygen secrets init`, which reissues it, then `up` or `inject`.",
)
SECRETS_EXPIRED = Code(
    "secrets-expired",
    cause="A certificate in the secrets folder has expired.",
    cure="Run `trustygen secrets renew`, then `up` or `inject`. An expired CA takes a new cluster.",
)
SECRETS_EXPIRING = Code(
    "secrets-expiring",
    cause="A certificate in the secrets folder expires within monitor.certificate_warning_days.",
    cure="Run `trustygen secrets renew`, then `up` or `inject`. An expiring CA takes a new cluster.",
)
SECRETS_EXPOSED = Code(
    "secrets-exposed",
    cause="Other users may read the secrets folder, or git would not ignore it.",
    cure="Run `trustygen secrets init`, which mends the permissions and the folder's .gitignore.",
)
_RENEW = "run `trustygen secrets renew`, then `trustygen up` or `trustygen inject`"
_NEW_CLUSTER = "trustygen never replaces a CA: move to a new cluster, with a new name and secrets folder"


@dataclass(frozen=True)
class Certificate:
    name: str
    subject: str
    expires: datetime
    names: tuple[str, ...]  # of a server

    @property
    def days_left(self) -> int:
        """The days until the certificate expires, negative once it has."""
        return (self.expires - pki.now()).days


def certificates_of(secrets: Secrets) -> list[Certificate]:
    """The CAs, then the leaves."""
    loaded = {
        name: pki.load_certificate(secrets.files[f"{name}.crt"]) for name in (*AUTHORITIES, *LEAVES) if secrets.files
    }
    return [
        Certificate(
            name, item.subject.rfc4514_string(), item.not_valid_after_utc, tuple(sorted(pki.covered_names(item)))
        )
        for name, item in loaded.items()
    ]


def stale_leaves(cluster: Cluster, secrets: Secrets) -> list[Certificate]:
    """The leaves with outdated names. Those for three masters also fit one, whose nodes may still call the balancer."""
    fitting = (cluster, cluster.with_masters(3))
    return [
        item
        for item in certificates_of(secrets)
        if all(set(item.names) != server_names(item.name, each) for each in fitting)
    ]


def check_names(cluster: Cluster, secrets: Secrets) -> list[Finding]:
    findings = []
    for item in stale_leaves(cluster, secrets):
        wanted = server_names(item.name, cluster)
        differences = {"does not cover": wanted - set(item.names), "still covers": set(item.names) - wanted}
        problem = " and ".join(f"{verb} {', '.join(sorted(names))}" for verb, names in differences.items() if names)
        hint = "run `trustygen secrets init` to reissue it; the CA stays"
        findings.append(SECRETS_STALE.error(f"{secrets.folder / item.name}.crt {problem}", hint=hint))
    return findings


def check_expiry(cluster: Cluster, secrets: Secrets) -> list[Finding]:
    """Report the certificate that expires first, if that is soon. On a tie it names the CA."""
    first = min(certificates_of(secrets), key=lambda item: item.expires, default=None)
    if first is None or first.days_left >= cluster.monitor.certificate_warning_days:
        return []
    path, hint = f"{secrets.folder / first.name}.crt", _NEW_CLUSTER if first.name in AUTHORITIES else _RENEW
    if first.days_left < 0:
        return [SECRETS_EXPIRED.error(f"{path} expired on {first.expires:%Y-%m-%d}", hint=hint)]
    return [SECRETS_EXPIRING.warning(f"{path} expires on {first.expires:%Y-%m-%d}", hint=hint)]


def check_privacy(secrets: Secrets) -> list[Finding]:
    problems = [f"other users have access to {path}" for path in exposed(secrets.folder)[:1]]
    if not is_ignored(secrets.folder):
        problems.append(f"{secrets.folder} has lost its .gitignore")
    return [SECRETS_EXPOSED.warning(problem, hint="run `trustygen secrets init` to mend it") for problem in problems]
