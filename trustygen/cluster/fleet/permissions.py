"""Whether the user may make the proposed changes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from trustygen.cluster.fleet.changes import Change
from trustygen.cluster.fleet.kinds import KINDS
from trustygen.cluster.fleet.kinds.account import ACCOUNT
from trustygen.cluster.fleet.kinds.grant import GRANT
from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.compute_errors import COMPUTE_DENIED
from trustygen.cluster.gce.google_api import API_DENIED
from trustygen.cluster.gce.iam import ACT_AS, missing_on_account, missing_on_project
from trustygen.cluster.gce.storage import Storage
from trustygen.cluster.gce.storage_errors import lacks_permission
from trustygen.compiler.spec.accounts import account_of
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Finding

_TO_READ = (
    *(f"compute.{kind.collection}.list" for kind in KINDS),
    "compute.instances.get",
    "compute.instances.getGuestAttributes",
)
_TO_LOCK_AND_STAGE = ("storage.objects.get", "storage.objects.create", "storage.objects.delete")
_TO_GRANT = "storage.buckets.setIamPolicy"
_HINT = (
    "docs/reference/permissions.md lists the roles; "
    "a grant with a condition does not show here, and takes --no-preflight"
)


def check_permissions(
    compute: Compute, cluster: Cluster, changes: Iterable[Change], account: str | None
) -> Iterator[Finding]:
    """Name the permissions that the user lacks. `account` is the machines' service account, if it is known."""
    needed, accounts, changes = set(_TO_READ), set(), list(changes)
    new_accounts = {c.resource.body["email"] for c in changes if c.action == "create" and c.resource.kind == ACCOUNT}
    for change in changes:
        for action in ("delete", "create") if change.action == "replace" else (change.action,):
            permissions = set(change.resource.kind.permissions(change.resource, action))
            needed |= permissions
            if ACT_AS in permissions:
                own = account_of(cluster, group) if (group := change.resource.made_for) else None
                accounts.add(account if own in (None, "default") else own)
    # An account that does not exist yet can only inherit the permission from the project.
    if missing := missing_on_project(compute, needed if accounts & new_accounts else needed - {ACT_AS}):
        yield COMPUTE_DENIED.error(f"in the project {compute.project} you lack {', '.join(missing)}", hint=_HINT)
    for name in sorted(filter(None, accounts - new_accounts)):
        if missing_on_account(compute, name, [ACT_AS]):
            hint = "ask for roles/iam.serviceAccountUser on that account"
            yield COMPUTE_DENIED.error(f"you lack {ACT_AS} on the machines' account {name}", hint=hint)


def check_grant_permissions(storage: Storage, changes: Iterable[Change]) -> Iterator[Finding]:
    if any(change.resource.kind == GRANT for change in changes) and storage.missing_permissions([_TO_GRANT]):
        message = f"you lack {_TO_GRANT} on gs://{storage.bucket_name}, to grant the machines' accounts its folders"
        yield API_DENIED.error(message, hint="docs/reference/permissions.md lists the roles")


def check_bucket_permissions(storage: Storage) -> Iterator[Finding]:
    for permission in storage.missing_permissions(_TO_LOCK_AND_STAGE):
        yield from lacks_permission(f"use {storage.url('')}", permission, storage.bucket_name).findings
