"""Takes the secrets folder through the phases in which every key is replaced. The machines follow the folder."""

from __future__ import annotations

import secrets as random
from collections.abc import Collection, Mapping
from pathlib import Path

from trustygen.agent.base.keyring import (
    AUTHORITIES,
    CROSS_SIGNED,
    ENCRYPTION,
    FORMER,
    ISSUE,
    NEXT,
    PHASES,
    RENEW,
    RETIRED,
    ROTATION,
    TRUST,
)
from trustygen.atomic import write_file
from trustygen.cluster.secrets import folder as disk
from trustygen.cluster.secrets import pki
from trustygen.cluster.secrets.encryption import with_new_key, writing_with_last_key
from trustygen.cluster.secrets.fingerprint import fingerprint_path
from trustygen.cluster.secrets.model import RETIRING, Secrets
from trustygen.cluster.secrets.revisions import STALE_SECRETS
from trustygen.cluster.secrets.store import open_secrets, opened_for_change, require_own_master, save
from trustygen.cluster.secrets.value import JOIN_TOKENS
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError
from trustygen.findings import Code

CANNOT_ROTATE = Code(
    "cannot-rotate",
    cause="Kubernetes 1.9 and older cannot accept old and new keys side by side.",
    cure="Move to a new cluster, with a new name and secrets folder.",
)
_LAST_PHASE = "phase 4 of 4, retire: masters stop accepting the old keys"
_KEPT_FOR_GOOD = ("ca.crt", "ca.key", "sa.pub")


def begin_rotation(cluster: Cluster, folder: Path) -> Secrets:
    """Add a successor to every key."""
    require_own_master(cluster, "replaced")
    if cluster.kubernetes.has_saltbase:
        message = f"Kubernetes {cluster.kubernetes.series} cannot accept two sets of keys at once"
        raise InputError(CANNOT_ROTATE.error(message, cluster.origin("kubernetes"), CANNOT_ROTATE.cure))
    secrets = open_secrets(cluster, folder, allow_stale=True)
    keys = pki.new_cluster_keys(f"-{random.token_hex(4)}")
    fresh = {NEXT + name: content for name, content in keys.items()} | {ROTATION: TRUST.encode()}
    if ENCRYPTION in secrets.files:
        fresh[ENCRYPTION] = with_new_key(secrets.files[ENCRYPTION])
    ends = [pki.load_certificate(secrets.files[f"{name}.crt"]).not_valid_after_utc for name in AUTHORITIES]
    secrets = _change(cluster, secrets, fresh, JOIN_TOKENS)
    # Nothing works under a CA that has expired, so there is nothing to keep serving.
    return secrets if min(ends) > pki.now() else advance(cluster, advance(cluster, secrets))


def describe(secrets: Secrets) -> str:
    return f"the keys are being replaced, in {PHASES.get(secrets.phase, _LAST_PHASE)}"


def rotation_advice(cluster: Cluster, secrets: Secrets) -> list[str]:
    """What is left for a person to do after a rotation."""
    lines = [
        f"Every key has been replaced. Commit {fingerprint_path(cluster)}, and back up {secrets.folder} again.",
        "Colleagues need `trustygen secrets pull`, or a new kubeconfig.",
    ]
    if cluster.backup:
        lines.append(
            "The old keys still open earlier backups. Delete those once `trustygen backup list` shows a new one."
        )
    if secrets.user:
        lines.append(f"Only you can replace your own secrets, with `secrets add`: {', '.join(secrets.user)}.")
    return lines


def is_unfinished(cluster: Cluster, secrets: Secrets) -> bool:
    """Whether the folder has a next state, for when every machine has this one."""
    return bool(secrets.phase) or (cluster.kubernetes.has_saltbase and JOIN_TOKENS[0] in secrets.files)


def advance(cluster: Cluster, secrets: Secrets) -> Secrets:
    """Go on to the next phase. Call it only when every machine is ready with these secrets."""
    files, phase = secrets.files, secrets.phase
    if phase == TRUST:
        return _change(cluster, secrets, _switched(files), [NEXT + name for name in pki.CLUSTER_KEYS])
    if phase == ISSUE:
        return _change(cluster, secrets, {ROTATION: RENEW.encode()}, [])
    if phase == RENEW:
        write_file(secrets.folder / RETIRING, b"", 0o600)
        retired = {RETIRED + name: b"".join(secrets.keyring.versions(name, FORMER, RETIRED)) for name in _KEPT_FOR_GOOD}
        return _change(cluster, secrets, retired, [ROTATION, *(name for name in files if name.startswith(FORMER))])
    (secrets.folder / RETIRING).unlink(missing_ok=True)
    return _change(cluster, secrets, {}, JOIN_TOKENS)


def _switched(files: Mapping[str, bytes]) -> dict[str, bytes]:
    successor = {name: files[NEXT + name] for name in pki.CLUSTER_KEYS}
    fresh = successor | {FORMER + name: files[name] for name in pki.CLUSTER_KEYS}
    fresh |= {CROSS_SIGNED: pki.cross_signed(successor, files), ROTATION: ISSUE.encode()}
    return fresh | ({ENCRYPTION: writing_with_last_key(files[ENCRYPTION])} if ENCRYPTION in files else {})


def _change(cluster: Cluster, secrets: Secrets, fresh: Mapping[str, bytes], removed: Collection[str]) -> Secrets:
    with opened_for_change(cluster, secrets.folder) as index:
        if disk.read_revisions(secrets.folder, index)[-1] != secrets.revision:
            raise InputError(STALE_SECRETS.error(f"{secrets.folder} changed meanwhile", hint="run this again"))
        return save(cluster, secrets.folder, index, fresh, removed).secrets
