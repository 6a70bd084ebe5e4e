"""Puts the machines' secrets and the team's copy in Secret Manager, and fetches that copy."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.secret_manager import SecretManager, parts_of
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.secrets.reference import TEAM, secret_id
from trustygen.cluster.secrets.revisions import require_current
from trustygen.cluster.secrets.team_copy import NO_TEAM_COPY, Pulled, pack_folder, unpack_folder
from trustygen.compiler.spec.accounts import audience_of
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError
from trustygen.findings import Code

SECRET_NOT_CREATED = Code(
    "secret-not-created",
    cause="Secret Manager lacks one of the secrets that gce.secrets: secret-manager needs.",
    cure="Create them with `trustygen up`, or with the script or module from `trustygen export`.",
)

_REVISION, _DIGEST = "trustygen-revision", "trustygen-sha256"  # annotations of the team's secret


def revision_in(team_secret: Mapping[str, Any]) -> str | None:
    """The revision of the secrets folder that the team's secret holds."""
    revision: str | None = team_secret.get("annotations", {}).get(_REVISION)
    return revision


def publish(
    compute: Compute, cluster: Cluster, secrets: Secrets, groups: Iterable[Group], *, dry_run: bool = False
) -> list[str]:
    """Store the team's copy, then these groups' secrets. Returns the names of the secrets that lacked theirs."""
    _require_secret_manager(cluster)
    client, audiences = SecretManager(compute), {audience_of(cluster, group): group for group in groups}
    live = {audience: client.find(secret_id(cluster, audience)) or {} for audience in (TEAM, *audiences)}
    if missing := [secret_id(cluster, audience) for audience, secret in live.items() if not secret]:
        message = f"Secret Manager has no secret {', '.join(missing)}"
        raise InputError(SECRET_NOT_CREATED.error(message, hint=SECRET_NOT_CREATED.cure))
    require_current(cluster, secrets, "the team's copy", revision_in(live[TEAM]))
    changed = [TEAM] if revision_in(live[TEAM]) != secrets.revision else []
    if changed and not dry_run:
        push_team_copy(client, cluster, secrets)
    for audience, group in audiences.items():
        value = secrets.value_for(cluster, group).encode()
        if not parts_of(live[audience], hashlib.sha256(value).hexdigest()):
            changed.append(audience)
            if not dry_run:
                client.store(secret_id(cluster, audience), value)
    return [secret_id(cluster, audience) for audience in changed]


def push_team_copy(client: SecretManager, cluster: Cluster, secrets: Secrets) -> None:
    """Store the folder as the team's copy. Of two changes made from the same copy, the second is refused."""
    packed = pack_folder(cluster, secrets)
    client.store(
        secret_id(cluster, TEAM),
        packed,
        {_REVISION: secrets.revision, _DIGEST: hashlib.sha256(packed).hexdigest()},
        lambda live: require_current(cluster, secrets, "the team's copy", revision_in(live)),
    )


def pull_team_copy(compute: Compute, cluster: Cluster, folder: Path) -> Pulled:
    _require_secret_manager(cluster)
    client, name = SecretManager(compute), secret_id(cluster, TEAM)
    secret = client.find(name) or {}
    if not (digest := secret.get("annotations", {}).get(_DIGEST)):
        hint = "have whoever has the folder run `trustygen up`"
        raise InputError(NO_TEAM_COPY.error(f"{compute.project} has no copy in the secret {name}", hint=hint))
    return unpack_folder(cluster, folder, client.read(secret, digest))


def _require_secret_manager(cluster: Cluster) -> None:
    if not cluster.uses_secret_manager:
        message = "the team's copy needs gce.secrets: secret-manager"
        raise InputError(NO_TEAM_COPY.error(message, cluster.origin("gce"), "set it, and run `trustygen up`"))
