"""Takes the secrets of `export metadata` out of the master's metadata, once its disk holds them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from trustygen.agent.base.keyring import digest_of
from trustygen.cluster.deploy.master import LiveMachine, check_live_secrets, history_of
from trustygen.cluster.gce.compute import Compute, metadata_of
from trustygen.cluster.gce.machine_metadata import HISTORY_KEY, has_role, is_reference
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.status.machine import MachineStatus, look_at
from trustygen.compiler.layout import SECRETS_KEY
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError, MachineError
from trustygen.findings import Code
from trustygen.progress import SILENT, Progress

SECRETS_NOT_STORED = Code(
    "secrets-not-stored",
    cause="The master does not report that its disk holds the secrets that are in its metadata, so they stay there.",
    cure="Wait with `trustygen status --wait`, then run `trustygen secrets scrub` again.",
)
NOT_THE_MASTER = Code(
    "not-the-master",
    cause="The instance is not this cluster's master.",
    cure="Name the master with --instance.",
)


def scrub(
    compute: Compute,
    cluster: Cluster,
    secrets: Secrets,
    name: str,
    *,
    dry_run: bool = False,
    progress: Progress = SILENT,
) -> bool:
    """Remove kube-secrets, and return whether it was there.

    Raises MachineError unless the master has stored that value.
    """

    # Asked again whenever another writer comes between, who may have brought newer secrets.
    def without_secrets(found: dict[str, Any]) -> dict[str, str]:
        metadata = metadata_of(found)
        if not has_role(metadata, cluster.name, "master"):
            message = f"{name} is not the master of {cluster.name}; nothing was removed"
            raise InputError(NOT_THE_MASTER.error(message, hint="name the master with --instance"))
        value = metadata.get(SECRETS_KEY)
        if is_reference(metadata):
            return metadata
        if value is not None:
            check_live_secrets(secrets, value)
            if reason := _reason_to_keep(look_at(compute, name), digest_of(value)):
                hint = "wait with `trustygen status --wait`, then try again"
                raise MachineError(SECRETS_NOT_STORED.error(f"{name} {reason}; nothing was removed", hint=hint))
            # After `export metadata`, nothing else records that the master has a key.
            if key := LiveMachine(compute, found).encryption_fingerprint:
                metadata[HISTORY_KEY] = replace(history_of(cluster, secrets), encryption=key).text()
        return {key: text for key, text in metadata.items() if key != SECRETS_KEY}

    with progress.task(f"checking that {name} has stored its secrets"):
        if not dry_run:
            return compute.edit_metadata(name, without_secrets)
        found = compute.instance(name)
        return without_secrets(found) != metadata_of(found)


def default_master_name(cluster: Cluster) -> str:
    if not cluster.masters:
        raise InputError(NOT_THE_MASTER.error("the master is external, and holds no secrets of trustygen's"))
    return cluster.masters[0].resource_name


def _reason_to_keep(status: MachineStatus, digest: str) -> str | None:
    if status.report is None or status.state == "silent":
        return f"has no current report ({status.message})"
    if status.report.state == "updating":
        return "is updating, and may yet roll back"
    if status.report.secrets_sha256 is None:
        return "has not stored its secrets on its disk yet"
    if status.report.secrets_sha256 != digest:
        return "has stored other secrets than those in its metadata"
    return None
