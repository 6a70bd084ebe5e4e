"""What kube-secrets holds with Secret Manager: where a machine's secrets are, and their digest."""

from __future__ import annotations

import os
import re

from trustygen.compiler.spec.model import Cluster
from trustygen.errors import require_format

ENDPOINT_VARIABLE = "TRUSTYGEN_SECRET_MANAGER_ENDPOINT"
_GOOGLE_ENDPOINT = "https://secretmanager.googleapis.com"
REFERENCE_HEADER = "trustygen-secrets-reference"
_FORMAT = 1
TEAM = "team"  # the audience of the team's copy


def secret_id(cluster: Cluster, audience: str) -> str:
    return f"{cluster.name}-{audience}"


def secret_path(cluster: Cluster, audience: str) -> str:
    return f"projects/{cluster.gce.project}/secrets/{secret_id(cluster, audience)}"


def format_reference(cluster: Cluster, audience: str, digest: str) -> str:
    endpoint = (os.environ.get(ENDPOINT_VARIABLE) or _GOOGLE_ENDPOINT).rstrip("/")
    return f"{REFERENCE_HEADER} {_FORMAT}\nurl {endpoint}/v1/{secret_path(cluster, audience)}\nsha256 {digest}\n"


def referenced_digest(text: str | None) -> str | None:
    """The SHA-256 of the value that a reference stands for; None if the text is no reference."""
    header = re.match(rf"{REFERENCE_HEADER} ([0-9]{{1,9}})\n", text or "")
    if not header:
        return None
    require_format("kube-secrets", int(header[1]), _FORMAT)
    digest = re.search(r"(?m)^sha256 ([0-9a-f]{64})$", text or "")
    return digest[1] if digest else None
