"""The projects in which a secrets folder has served, so that a spec's layers do not give two clusters one CA."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from trustygen.atomic import write_file
from trustygen.cluster.secrets.folder import read_file
from trustygen.cluster.secrets.model import Secrets
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import TrustygenError
from trustygen.findings import Code, Finding

SHARED_SECRETS = Code(
    "shared-secrets",
    cause="A new cluster would get the keys of its namesake in another project, so a key to one would open both.",
    cure="Give each environment its own `name` and `secrets_folder`, and run `trustygen secrets init`.",
)
_PROJECTS = "projects"  # one on each line. It is not in the index, so it changes no revision and no machine gets it


def check_unshared(cluster: Cluster, secrets: Secrets) -> Iterator[Finding]:
    """Call it before a cluster is founded. Those that share their keys already are left alone."""
    if (projects := _projects(secrets)) and cluster.gce.project not in projects:
        message = f"{secrets.folder} holds the keys of {cluster.name} in {projects[0]}, not in {cluster.gce.project}"
        hint = f"give each its own name and secrets_folder; if that one is gone, delete {secrets.folder / _PROJECTS}"
        yield SHARED_SECRETS.error(message, cluster.origin("gce", "project"), hint)


def record_project(cluster: Cluster, secrets: Secrets) -> None:
    if cluster.gce.project not in (projects := _projects(secrets)):
        with suppress(TrustygenError):  # a folder that is read-only still serves
            write_file(secrets.folder / _PROJECTS, "\n".join([*projects, f"{cluster.gce.project}\n"]).encode(), 0o600)


def _projects(secrets: Secrets) -> list[str]:
    return (read_file(secrets.folder, _PROJECTS) or b"").decode(errors="replace").split()
