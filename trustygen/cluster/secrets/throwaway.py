"""Secrets for a rehearsal or a deep check, which must never see the cluster's real ones."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path

from trustygen.cluster.secrets import folder as disk
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.secrets.store import init_secrets, open_secrets
from trustygen.cluster.secrets.value import user_entry
from trustygen.compiler.spec.model import Cluster


def throwaway_secrets(cluster: Cluster, folder: Path) -> Secrets | None:
    """Make in `folder` whatever the cluster needs and it lacks, with a placeholder for each of the user's secrets.

    The CA's fingerprint goes in the folder's parent, not beside the spec. With an external master there is no CA:
    only the placeholders are made, and the result is None.
    """
    cluster = replace(cluster, folder=folder.parent)
    disk.make_folder(folder)
    if not cluster.master.external:
        init_secrets(cluster, folder)
    with disk.locked(folder):
        index = disk.read_index(folder) or disk.Index()
        names = {name for group in cluster.groups for name in cluster.secret_names(group)}
        if fresh := {user_entry(name): placeholder(name) for name in names if user_entry(name) not in index.files}:
            disk.commit(folder, replace(index, files=index.files | fresh.keys()), fresh)
    return None if cluster.master.external else open_secrets(cluster, folder)


def placeholder(name: str) -> bytes:
    """A stand-in for a user's secret. It is JSON, so it also passes as YAML and as a registry login without entries."""
    return json.dumps({"placeholder": name}).encode() + b"\n"
