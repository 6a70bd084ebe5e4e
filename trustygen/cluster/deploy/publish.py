"""Puts the team's copy of the secrets folder in Secret Manager, and fetches it."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any

from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.secret_manager import SecretManager
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.secrets.revisions import require_current
from trustygen.cluster.secrets.team_copy import NO_TEAM_COPY, files_of_team_copy, pack_folder
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError
from trustygen.findings import Code

SECRET_NOT_CREATED = Code(
    "secret-not-created",
    cause="Secret Manager lacks the secret for the team's copy.",
    cure="Create it with `trustygen up`, or with the script or module from `trustygen export`.",
)

_REVISION, _DIGEST = "trustygen-revision", "trustygen-sha256"  # annotations of the team's secret


def team_secret_name(cluster: Cluster) -> str:
    return f"{cluster.name}-team"


def revision_in(team_secret: Mapping[str, Any]) -> str | None:
    """The revision of the secrets folder that the team's secret holds."""
    revision: str | None = team_secret.get("annotations", {}).get(_REVISION)
    return revision


def push_team_copy(compute: Compute, cluster: Cluster, secrets: Secrets, *, dry_run: bool = False) -> bool:
    """Store the folder, and return whether it differed. Of two changes from the same copy, the second is refused."""
    if not cluster.uses_secret_manager:
        message = "the team's copy needs gce.secrets: secret-manager"
        raise InputError(NO_TEAM_COPY.error(message, cluster.origin("gce"), "set it, and run `trustygen up`"))
    client, name = SecretManager(compute), team_secret_name(cluster)
    if not (live := client.find(name)):
        raise InputError(SECRET_NOT_CREATED.error(f"Secret Manager has no secret {name}", hint=SECRET_NOT_CREATED.cure))

    def may_replace(secret: Mapping[str, Any]) -> None:
        require_current(secrets, "the team's copy", revision_in(secret))

    may_replace(live)
    if (differs := revision_in(live) != secrets.revision) and not dry_run:
        packed = pack_folder(cluster, secrets)
        annotations = {_REVISION: secrets.revision, _DIGEST: hashlib.sha256(packed).hexdigest()}
        client.store(name, packed, annotations, may_replace)
    return differs


def fetch_team_copy(compute: Compute, cluster: Cluster) -> dict[str, bytes]:
    client, name = SecretManager(compute), team_secret_name(cluster)
    secret = client.find(name) or {}
    if not (digest := secret.get("annotations", {}).get(_DIGEST)):
        hint = "have whoever has the folder run `trustygen up`"
        raise InputError(NO_TEAM_COPY.error(f"{compute.project} has no copy in the secret {name}", hint=hint))
    return files_of_team_copy(client.read(secret, digest))
