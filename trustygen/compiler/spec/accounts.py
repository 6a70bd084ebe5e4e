"""Which service account each group's machines run as."""

from __future__ import annotations

import hashlib

from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster

DEFAULT_ACCOUNT = "default"
_LONGEST_ACCOUNT_ID = 30


def account_of(cluster: Cluster, group: Group) -> str:
    """The address of the group's service account, or `default` for the project's."""
    if account_id := managed_account_id(cluster, group):
        return account_address(cluster, account_id)
    return group.options.service_account or cluster.gce.service_account or DEFAULT_ACCOUNT


def managed_account_id(cluster: Cluster, group: Group) -> str | None:
    """The account that `up` makes for the group, if it makes one."""
    if cluster.gce.iam != "managed" or group.options.service_account:
        return None
    return account_id_for(cluster, group.role)


def account_id_for(cluster: Cluster, role: str) -> str:
    name = f"{cluster.name}-{role}"
    if len(name) <= _LONGEST_ACCOUNT_ID:
        return name
    digest = hashlib.sha256(name.encode()).hexdigest()[:8]
    return f"{name[: _LONGEST_ACCOUNT_ID - len(digest) - 1].rstrip('-')}-{digest}"


def account_address(cluster: Cluster, account_id: str) -> str:
    domain, _, project = (cluster.gce.project or "PROJECT").rpartition(":")
    return f"{account_id}@{'.'.join(filter(None, (project, domain)))}.iam.gserviceaccount.com"
