"""Tells a current secrets folder from an older copy, or from one that was changed separately.

A revision names one state in the folder's history, and is never used twice. A folder lists those that it has had, and
the cloud records the last one that it was given.
"""

from __future__ import annotations

import re
from pathlib import Path

from trustygen.cluster.secrets import folder as disk
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.secrets.store import opened_for_change
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError
from trustygen.findings import Code

STALE_SECRETS = Code(
    "stale-secrets",
    cause="The cluster, or the team's copy, has a change to the secrets that this folder lacks.",
    cure="Run `trustygen secrets pull`, or get the folder from whoever changed it last.",
)
BAD_REVISION = Code(
    "bad-revision",
    cause="A revision of the secrets folder is 32 hexadecimal digits.",
    cure="Copy it from the hint of stale-secrets.",
)


def require_current(secrets: Secrets, owner: str, recorded: str | None) -> None:
    """Raise unless the folder is at the revision that `owner` records, or has come from it."""
    if not recorded or recorded in secrets.revisions:
        return
    message = f"{owner} has a change to the secrets that {secrets.folder} lacks, and would lose it"
    hint = f"run `trustygen secrets pull`; only to discard that change, run `trustygen secrets supersede {recorded}`"
    raise InputError(STALE_SECRETS.error(message, hint=hint))


def supersede(cluster: Cluster, folder: Path, revision: str) -> None:
    """Declare the folder newer than a revision that it never had."""
    if not re.fullmatch(r"[0-9a-f]{32}", revision):
        raise InputError(BAD_REVISION.error(f"{revision!r} is not a revision", hint=BAD_REVISION.cure))
    with opened_for_change(cluster, folder) as index:
        disk.commit(folder, index, {}, superseding=[revision])
