"""Where the spec uses the user's own secrets."""

from __future__ import annotations

from trustygen.cluster.secrets.model import SECRET_MISSING
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Finding


def groups_with(cluster: Cluster, name: str) -> list[str]:
    """The names of the groups whose machines get the secret."""
    return [group.name for group in cluster.groups if any(file.secret == name for file in cluster.secret_files(group))]


def check_removal(cluster: Cluster, name: str) -> list[Finding]:
    """Warn of each file that still needs the secret."""
    hint = "take the entry out of `files`, or add the secret again, before the next up or inject"
    needy = (file for file in cluster.files if file.secret == name)
    return [SECRET_MISSING.warning(f"{file.path} still needs the secret {name}", file.origin, hint) for file in needy]
