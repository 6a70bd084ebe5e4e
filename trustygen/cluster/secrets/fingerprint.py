"""The committed file that says which CA is the cluster's, for those who do not have its secrets yet."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from trustygen.atomic import write_file
from trustygen.cluster.secrets.folder import read_file
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError, require_format
from trustygen.findings import Code, Origin
from trustygen.text import decode

BAD_FINGERPRINT_FILE = Code(
    "bad-fingerprint-file",
    cause="The file that records the fingerprint of the cluster's CA is missing or damaged.",
    cure="Restore it from version control. If there never was one, `trustygen secrets init` writes it.",
)
WRONG_SECRETS = Code(
    "wrong-secrets",
    cause="The secrets folder holds another CA than the one recorded beside the spec, or the one a machine has.",
    cure="Name the cluster's own folder with --secrets. If its keys were rotated, run `trustygen secrets pull`.",
)
GET_THE_FOLDER = "name the cluster's own folder with --secrets; if its keys were rotated, run `trustygen secrets pull`"
_FORMAT = 1


def fingerprint_path(cluster: Cluster) -> Path:
    return cluster.folder / f"{cluster.name}.ca-fingerprint"


def recorded_fingerprint(cluster: Cluster) -> str | None:
    path = fingerprint_path(cluster)
    content = read_file(path.parent, path.name)
    if content is None:
        return None
    lines = [line.strip() for line in decode(content, "replace").splitlines()]
    text = "\n".join(line for line in lines if line and not line.startswith("#"))
    if version := re.match(r"format: ([0-9]{1,9})\n", text):
        require_format(path, int(version[1]), _FORMAT)
    if recorded := re.fullmatch(rf"format: {_FORMAT}\nca: (sha256:[0-9a-f]{{64}})", text):
        return recorded[1]
    raise InputError(
        BAD_FINGERPRINT_FILE.error(
            "this file should hold exactly one fingerprint", Origin(str(path)), "restore it from version control"
        )
    )


def record_fingerprint(cluster: Cluster, fingerprint: str) -> None:
    comment = "# Commit this file. It names the cluster's CA, so that nobody makes a second one by accident."
    write_file(fingerprint_path(cluster), f"{comment}\nformat: {_FORMAT}\nca: {fingerprint}\n".encode())


def check_fingerprint(cluster: Cluster, folder: Path, owner: str, fingerprints: Sequence[str]) -> bool:
    """Raise unless the folder, made for the cluster `owner`, has or had the recorded CA. False if none is recorded."""
    path, recorded = fingerprint_path(cluster), recorded_fingerprint(cluster)
    if recorded is None and owner != cluster.name:
        raise InputError(
            WRONG_SECRETS.error(
                f"{folder} holds the secrets of the cluster {owner}, not of {cluster.name}",
                hint=f"give each cluster its own folder with --secrets; if you renamed {owner}, "
                f"rename {owner}.ca-fingerprint to {path.name} and run `trustygen secrets init`",
            )
        )
    if recorded not in (None, *fingerprints):
        raise InputError(
            WRONG_SECRETS.error(
                f"{folder} holds the CA {fingerprints[0]}, but {path} says that this cluster's is {recorded}",
                hint=GET_THE_FOLDER,
            )
        )
    return recorded is not None
