"""Changes that destroy data or its protection. Each is a warning, and none is applied without consent."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from trustygen.cluster.deploy.master import LiveMachine
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError
from trustygen.findings import Code, Finding
from trustygen.wording import counted

DATA_LOSS = Code(
    "data-loss",
    cause="The plan deletes a master's disk, the team's copy of the secrets, backups, audit logs, or objects that "
    "it cannot name.",
    cure="Look for a forgotten -c or --set. If it is meant, confirm it, or pass --allow-loss.",
)
PROTECTION_LOSS = Code(
    "protection-loss",
    cause="The plan turns backups off, or leaves one master of three.",
    cure=DATA_LOSS.cure,
)
LOSS_NOT_ALLOWED = Code(
    "loss-not-allowed",
    cause="The change destroys data, its protection, pods or most of the nodes. --yes alone does not consent to that.",
    cure="Look for a forgotten -c or --set. If it is meant, pass --allow-loss.",
)


def refuse_losses(losses: Sequence[Finding]) -> None:
    if losses:
        message = "nothing was changed, because " + "; ".join(loss.message for loss in losses)
        raise InputError(LOSS_NOT_ALLOWED.error(message, hint=LOSS_NOT_ALLOWED.cure))


def backups_kept_by(master: LiveMachine) -> int:
    """How many backups its metadata tells it to keep; 0 if it takes none."""
    kept = master.setting("BACKUP_KEEP") or ""
    return int(kept) if kept.isdecimal() else 0


def backup_losses(cluster: Cluster, kept: int) -> Iterator[Finding]:
    """Warn if the spec keeps fewer backups than the `kept` that the cluster keeps now."""
    origin = cluster.origin("master", "backup")
    if kept and not cluster.backup:
        yield PROTECTION_LOSS.warning(f"this turns the backups of {cluster.name} off", origin)
    elif cluster.backup and cluster.backup.keep < kept:
        message = f"this keeps {counted(cluster.backup.keep, 'backup')} in place of {kept}, and deletes the older ones"
        yield DATA_LOSS.warning(message, origin)


def master_losses(cluster: Cluster, master: LiveMachine) -> Iterator[Finding]:
    """What is lost when this master alone takes up the spec."""
    yield from backup_losses(cluster, backups_kept_by(master))
    if master.setting("ETCD_NAME") and not cluster.has_balancer:
        message = f"this makes {master.name}, one of three masters, the only one"
        yield PROTECTION_LOSS.warning(message, cluster.origin("master", "count"))
