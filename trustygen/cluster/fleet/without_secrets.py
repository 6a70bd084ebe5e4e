"""A plan for those who lack the secrets folder: every machine is taken to keep the secrets that it has."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from trustygen.cluster.deploy.guards import require_still_encrypted
from trustygen.cluster.deploy.master import LiveMachine
from trustygen.cluster.fleet.kinds.disk import DISK, ENCRYPTION_LABEL
from trustygen.cluster.fleet.kinds.managed_group import MANAGED_GROUP
from trustygen.cluster.fleet.model import Inputs, Live
from trustygen.cluster.gce.machine_metadata import HISTORY_KEY, machine_metadata
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.secrets.store import open_secrets
from trustygen.compiler.layout import SECRETS_KEY
from trustygen.compiler.pipeline import Build
from trustygen.compiler.spec.model import Cluster

NOT_COMPARED = "there is no secrets folder, so this plan takes every machine to keep the secrets that it has"


def secrets_if_present(cluster: Cluster, folder: Path, *, required: bool) -> Secrets | None:
    """Open the secrets folder. None if there is none, and it is not required."""
    return open_secrets(cluster, folder) if required or folder.exists() else None


def inputs_without_secrets(
    build: Build, live: Live, masters: Mapping[str, LiveMachine], endpoint: str | None
) -> Inputs:
    cluster = build.cluster
    for disk in live.of_kind(DISK):
        require_still_encrypted(cluster, f"the {disk}", disk.labels.get(ENCRYPTION_LABEL))
    templates = {live.pool_of(group): live.ours.get(group.template) for group in live.of_kind(MANAGED_GROUP)}
    present = {name: master.metadata for name, master in masters.items()}
    for group in cluster.node_groups.values():
        if template := templates.get(group.pool):
            present[group.name] = template.metadata
    metadata = {}
    # Pools that get the same secrets of the user's have the same value.
    names = {group.name: tuple(cluster.secret_names(group)) for group in cluster.node_groups.values()}
    values = {names[name]: present[name].get(SECRETS_KEY) for name in names if name in present}
    for bundle in build.bundles:
        kept = present.get(bundle.name, {})
        value = kept.get(SECRETS_KEY) or values.get(names[bundle.name]) if bundle.name in names else None
        history = {HISTORY_KEY: kept[HISTORY_KEY]} if HISTORY_KEY in kept else {}
        metadata[bundle.name] = machine_metadata(bundle, value, endpoint) | history
    return Inputs(cluster, metadata, encryption_fingerprint="unknown" if cluster.encrypt_secrets else None)
