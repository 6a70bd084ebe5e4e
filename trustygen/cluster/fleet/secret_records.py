"""What the cloud remembers of the secrets folder: its last revision."""

from __future__ import annotations

from trustygen.cluster.deploy.publish import revision_in, team_secret_name
from trustygen.cluster.fleet.kinds.disk import DISK, REVISION_LABEL, add_labels, data_disk_path
from trustygen.cluster.fleet.kinds.secret import SECRET
from trustygen.cluster.fleet.model import Live
from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.machine_metadata import REVISION_KEY
from trustygen.cluster.gce.secret_manager import SecretManager
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.secrets.revisions import require_current
from trustygen.compiler.spec.model import Cluster


def check_revision(live: Live, secrets: Secrets) -> None:
    for secret in live.of_kind(SECRET):
        require_current(secrets, "the team's copy", revision_in(secret.body))
    for disk in live.of_kind(DISK):
        require_current(secrets, "the cluster", disk.labels.get(REVISION_LABEL))


def record_revision(compute: Compute, cluster: Cluster, secrets: Secrets) -> None:
    """Record the folder's revision on the masters' disks, which outlive `down`, and in their metadata, for `inject`."""
    for group in cluster.masters:
        if compute.find(disk := data_disk_path(cluster, group), fields="name"):
            add_labels(compute, disk, {REVISION_LABEL: secrets.revision})
        if compute.instance_id(group.resource_name):
            compute.add_metadata(group.resource_name, {REVISION_KEY: secrets.revision})


def destroy_orphaned_versions(compute: Compute, cluster: Cluster) -> None:
    if cluster.uses_secret_manager:
        SecretManager(compute).destroy_orphans(team_secret_name(cluster))
