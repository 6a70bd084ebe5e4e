"""The work behind `secrets pull`."""

from __future__ import annotations

from pathlib import Path

from trustygen.cluster.deploy.delivery import fetch_from_master
from trustygen.cluster.deploy.master import find_master
from trustygen.cluster.deploy.publish import fetch_team_copy
from trustygen.cluster.fleet.access import write_kubeconfig
from trustygen.cluster.gce.compute import Compute, compute_for
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.secrets.projects import record_project
from trustygen.cluster.secrets.store import open_secrets, require_own_master
from trustygen.cluster.secrets.team_copy import NO_TEAM_COPY, files_of_master, unpack_folder
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import OperationError
from trustygen.progress import Progress

_ANSWER_SECONDS = 120


def pull_secrets(cluster: Cluster, folder: Path, progress: Progress) -> tuple[Secrets, str]:
    """Update the folder from the team's copy or a master's, and also return the outcome."""
    require_own_master(cluster, "fetched")
    compute = compute_for(cluster)
    files = fetch_team_copy(compute, cluster) if cluster.uses_secret_manager else _of_master(compute, cluster, progress)
    outcome = unpack_folder(cluster, folder, files)
    secrets = open_secrets(cluster, folder, allow_stale=True)
    record_project(cluster, secrets)
    if outcome == "created":
        try:
            write_kubeconfig(compute, cluster, secrets)
        except OperationError as error:
            progress.note(f"admin.kubeconfig names the master's internal address: {error}")
    return secrets, outcome


def _of_master(compute: Compute, cluster: Cluster, progress: Progress) -> dict[str, bytes]:
    master = find_master(compute, cluster)
    if not (master and master.is_running):
        hint = "start one; if it is deleted and its disk is kept, see docs/how-to/backups.md"
        raise OperationError(NO_TEAM_COPY.error(f"no master of {cluster.name} is running", hint=hint))
    with progress.task(f"asking {master.name} for the secrets folder"):
        return files_of_master(cluster, fetch_from_master(compute, master.name, _ANSWER_SECONDS))
