"""What the cloud remembers of the secrets: the folder's last revision, and values that machines may still need."""

from __future__ import annotations

from collections.abc import Iterable

from trustygen.cluster.deploy.publish import revision_in
from trustygen.cluster.fleet.kinds.disk import DISK, REVISION_LABEL, add_labels, data_disk_path
from trustygen.cluster.fleet.kinds.instance import INSTANCE
from trustygen.cluster.fleet.kinds.secret import MACHINE_SECRET, TEAM_SECRET
from trustygen.cluster.fleet.kinds.template import TEMPLATE
from trustygen.cluster.fleet.model import Live, Resource
from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.machine_metadata import REVISION_KEY
from trustygen.cluster.gce.secret_manager import SecretManager
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.secrets.reference import referenced_digest
from trustygen.cluster.secrets.revisions import require_current
from trustygen.compiler.layout import SECRETS_KEY
from trustygen.compiler.spec.model import Cluster


def check_revision(cluster: Cluster, live: Live, secrets: Secrets) -> None:
    for secret in live.of_kind(TEAM_SECRET):
        require_current(cluster, secrets, "the team's copy", revision_in(secret.body))
    for disk in live.of_kind(DISK):
        require_current(cluster, secrets, "the cluster", disk.labels.get(REVISION_LABEL))


def record_revision(compute: Compute, cluster: Cluster, secrets: Secrets) -> None:
    """Record the folder's revision on the masters' disks, which outlive `down`, and in their metadata, for `inject`."""
    if not secrets.revision:
        return
    for group in cluster.masters:
        if compute.find(disk := data_disk_path(cluster, group), fields="name"):
            add_labels(compute, disk, {REVISION_LABEL: secrets.revision})
        if compute.instance_id(group.resource_name):
            compute.add_metadata(group.resource_name, {REVISION_KEY: secrets.revision})


def destroy_unused_values(compute: Compute, cluster: Cluster, wanted: Iterable[Resource]) -> None:
    """Destroy the values that no master and no template refers to. A running node has its own copy."""
    secrets = [resource for resource in wanted if resource.kind in (MACHINE_SECRET, TEAM_SECRET)]
    if not secrets:
        return
    machines = (*TEMPLATE.list_live(compute, cluster), *INSTANCE.list_live(compute, cluster))
    used = {referenced_digest(machine.metadata.get(SECRETS_KEY)) for machine in machines}
    client = SecretManager(compute)
    for secret in secrets:
        if secret.kind == MACHINE_SECRET:
            client.keep_only(secret.name, set(filter(None, [*used, secret.body["digest"]])))
        client.destroy_orphans(secret.name)
