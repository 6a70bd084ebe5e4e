"""Warns when a master with an account of the user's cannot write its backups."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from trustygen.cluster.gce.bucket_access import BucketAccess
from trustygen.cluster.gce.compute import zone_in
from trustygen.cluster.gce.storage import WRITER_ROLE
from trustygen.compiler.spec.convert import SCOPE_PREFIX
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding

BUCKET_UNWRITABLE = Code(
    "bucket-unwritable",
    cause="The master's scopes, or the bucket's policy, do not show that it may write and delete backups. They then "
    "fail, and upgrades are refused.",
    cure=f"Give it the scope storage-rw, and its account {WRITER_ROLE} on the bucket. Or set master.backup: false.",
)
_WRITING_SCOPES = {SCOPE_PREFIX + s for s in ("devstorage.read_write", "devstorage.full_control", "cloud-platform")}


def check_account_writes(cluster: Cluster, access: BucketAccess, account: str) -> Iterator[Finding]:
    if not access.may_write(account):
        message = f"the policies of {access.url} and of its project do not show that {account} may write backups"
        yield _warning(cluster, message, access.how_to_grant(account, WRITER_ROLE))


def check_instance_writes(
    cluster: Cluster, group: Group, access: BucketAccess, instance: Mapping[str, Any]
) -> Iterator[Finding]:
    """Warn only of what is certain. In any other case the master's own report tells."""
    if not (group.is_master and cluster.backup):
        return
    name, account = instance["name"], instance["serviceAccounts"][0]
    address, scopes = account["email"], account.get("scopes", ())
    if _WRITING_SCOPES.isdisjoint(scopes):
        flags = f"--zone {zone_in(instance['selfLink'])} --service-account {address}"
        flags += f" --scopes {','.join(('storage-rw', *scopes))}"
        hint = f"stop it, then run `gcloud compute instances set-service-account {name} {flags}`"
        yield _warning(cluster, f"{name} cannot write backups: it lacks the scope storage-rw", hint)
    if access.may_write(address) is False:
        message = f"{name} cannot write backups: neither {access.url} nor its project lets {address} write"
        yield _warning(cluster, message, access.how_to_grant(address, WRITER_ROLE))


def _warning(cluster: Cluster, message: str, cure: str) -> Finding:
    return BUCKET_UNWRITABLE.warning(
        message, cluster.origin("master", "backup"), f"{cure}; or set master.backup: false"
    )
