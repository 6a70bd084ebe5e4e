"""Writes a machine's metadata as files, for people who create instances their own way."""

from __future__ import annotations

from pathlib import Path

from trustygen.atomic import write_files
from trustygen.cluster.deploy.master import group_of
from trustygen.cluster.deploy.stage import NO_BUCKET
from trustygen.cluster.deploy.versions import require_trustygen
from trustygen.cluster.gce.machine_metadata import endpoint_for_machines, machine_metadata, require_room
from trustygen.cluster.secrets.store import open_secrets
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.emit.dist import refuse_secrets_in_dist
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError


def write_metadata(cluster: Cluster, bundle: Bundle, secrets_folder: Path, out: Path | None) -> tuple[Path, list[str]]:
    """Write a private file per key. Return the folder and the keys."""
    require_trustygen(cluster)
    if not bundle.release_url:
        message = "a machine fetches its release from a bucket, and the spec names none"
        hint = "set gce.bucket, such as gs://my-bucket/releases, and run `trustygen stage`"
        raise InputError(NO_BUCKET.error(message, cluster.origin("gce"), hint))
    secrets = open_secrets(cluster, secrets_folder)
    group = group_of(cluster, bundle)
    # Secret Manager promises that no key is in any metadata, so such a master waits for `inject`.
    value = None if group.is_master and cluster.uses_secret_manager else secrets.value_for(cluster, group)
    items = machine_metadata(bundle, value, endpoint_for_machines())
    require_room(bundle.name, items)
    folder = out or secrets.folder / "export" / bundle.name
    refuse_secrets_in_dist(folder)
    write_files(folder, {key: text.encode() for key, text in items.items()}, private=True)
    return folder, list(items)
