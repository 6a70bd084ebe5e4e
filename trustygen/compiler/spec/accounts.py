"""Which service account each group's machines run as, and which groups get the same secrets."""

from __future__ import annotations

import hashlib

from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster

DEFAULT_ACCOUNT = "default"
_LONGEST_ACCOUNT_ID = 30


def audience_of(cluster: Cluster, group: Group) -> str:
    """The name shared by groups with the same secrets: `master`, `node`, or `pool-NAME` if `files` names that pool."""
    is_singled_out = not group.is_master and any(file.pools for file in cluster.secret_files(group))
    return f"pool-{group.pool}" if is_singled_out else group.role


def account_of(cluster: Cluster, group: Group) -> str:
    """The address of the group's service account, or `default` for the project's."""
    if account_id := managed_account_id(cluster, group):
        return account_address(cluster, account_id)
    return group.options.service_account or cluster.gce.service_account or DEFAULT_ACCOUNT


def managed_account_id(cluster: Cluster, group: Group) -> str | None:
    """The account that `up` makes for the group, if it makes one."""
    if cluster.gce.iam != "managed" or group.options.service_account:
        return None
    return account_id_for(cluster, audience_of(cluster, group) if cluster.uses_secret_manager else group.role)


def account_id_for(cluster: Cluster, audience: str) -> str:
    name = f"{cluster.name}-{audience}"
    if len(name) <= _LONGEST_ACCOUNT_ID:
        return name
    digest = hashlib.sha256(name.encode()).hexdigest()[:8]
    return f"{name[: _LONGEST_ACCOUNT_ID - len(digest) - 1].rstrip('-')}-{digest}"


def account_address(cluster: Cluster, account_id: str) -> str:
    domain, _, project = (cluster.gce.project or "PROJECT").rpartition(":")
    return f"{account_id}@{'.'.join(filter(None, (project, domain)))}.iam.gserviceaccount.com"
