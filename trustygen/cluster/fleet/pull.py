"""The work behind `secrets pull`."""

from __future__ import annotations

from pathlib import Path

from trustygen.cluster.deploy.publish import pull_team_copy
from trustygen.cluster.fleet.access import write_kubeconfig
from trustygen.cluster.gce.compute import compute_for
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.secrets.store import open_secrets
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import OperationError
from trustygen.progress import Progress


def pull_secrets(cluster: Cluster, folder: Path, progress: Progress) -> tuple[Secrets, str]:
    """Update the folder from the team's copy, and aim a new folder's kubeconfig at the API. Also return the outcome."""
    compute = compute_for(cluster)
    outcome = pull_team_copy(compute, cluster, folder)
    secrets = open_secrets(cluster, folder, allow_stale=True)
    if outcome == "created":
        try:
            write_kubeconfig(compute, cluster, secrets)
        except OperationError as error:
            progress.note(f"admin.kubeconfig names the master's internal address: {error}")
    return secrets, outcome
