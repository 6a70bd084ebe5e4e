"""What both `up` and `inject` check before they give a machine its metadata."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from trustygen.cluster.deploy.etcd_upgrade import check_etcd_upgrade
from trustygen.cluster.deploy.fixed_settings import CANNOT_CHANGE, check_fixed_settings
from trustygen.cluster.deploy.master import LiveMachine
from trustygen.cluster.deploy.versions import check_master_change
from trustygen.cluster.gce.bucket_access import BucketAccess
from trustygen.cluster.gce.storage import VIEWER_ROLE
from trustygen.cluster.secrets.model import Secrets
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.targets import Version
from trustygen.errors import InputError
from trustygen.findings import Code, Finding

WRONG_ENCRYPTION_KEY = Code(
    "wrong-encryption-key",
    cause="The cluster's Secrets are encrypted with another key than the secrets folder's encryption.json.",
    cure="Get the secrets folder from whoever turned encrypt_secrets on.",
)
BUCKET_UNREADABLE = Code(
    "bucket-unreadable",
    cause="Neither the bucket nor its project lets the machines' service account read releases and artifacts.",
    cure=f"Grant the account {VIEWER_ROLE} on the bucket.",
)


def require_same_secrets(cluster: Cluster, secrets: Secrets, machine: LiveMachine) -> None:
    """Raise unless the folder has the machine's CA and encryption key, and its revision or a later one."""
    machine.check_secrets(cluster, secrets)
    require_same_key(cluster, secrets, machine.instance["name"], machine.encryption_fingerprint)


def check_master_updates(
    cluster: Cluster, running: Version | None, updates: Iterable[tuple[Bundle, LiveMachine]]
) -> list[Finding]:
    """Why masters whose data is of version `running` cannot take these bundles. Of three, the first speaks for all."""
    if refusals := list(check_master_change(cluster, running)):
        return refusals
    for bundle, master in updates:
        if refusals := [*check_fixed_settings(cluster, bundle, master), *check_etcd_upgrade(cluster, bundle, master)]:
            return refusals
    return []


def check_bucket_readable(cluster: Cluster, access: BucketAccess, account: str) -> Iterator[Finding]:
    """An error if the account cannot read releases, without which no machine boots; a warning if that is unknown."""
    verdict, origin = access.may_read(account), cluster.origin("gce", "bucket")
    hint = access.how_to_grant(account, VIEWER_ROLE)
    if verdict is False:
        yield BUCKET_UNREADABLE.error(f"neither {access.url} nor its project lets {account} read it", origin, hint)
    elif verdict is None:
        message = f"cannot tell whether {account} may read {access.url}, from what you may see of it and of its project"
        yield BUCKET_UNREADABLE.warning(message, origin, f"to be sure, {hint}")


def require_still_encrypted(cluster: Cluster, owner: str, fingerprint: str | None) -> None:
    """Raise if the spec turns encryption off for `owner`, a master or its disk, whose key has this fingerprint."""
    if fingerprint and not cluster.encrypt_secrets:
        message = f"{owner} holds encrypted Secrets, which the API server could not read without encrypt_secrets"
        raise InputError(CANNOT_CHANGE.error(message, cluster.origin("encrypt_secrets"), "set encrypt_secrets: true"))


def require_same_key(cluster: Cluster, secrets: Secrets, owner: str, fingerprint: str | None) -> None:
    require_still_encrypted(cluster, owner, fingerprint)
    if fingerprint and fingerprint != secrets.encryption_fingerprint(cluster):
        message = f"{owner} holds Secrets that are encrypted with another key than the one in {secrets.folder}"
        raise InputError(WRONG_ENCRYPTION_KEY.error(message, hint=WRONG_ENCRYPTION_KEY.cure))
