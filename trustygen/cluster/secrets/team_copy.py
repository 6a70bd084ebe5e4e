"""Copies of the secrets folder: the team's in Secret Manager, and a master's."""

from __future__ import annotations

import base64
import json
import tempfile
from pathlib import Path
from typing import Literal

from trustygen.cluster.secrets import folder as disk
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.secrets.revisions import STALE_SECRETS
from trustygen.cluster.secrets.store import open_secrets, opened_for_change, save
from trustygen.cluster.secrets.value import parse_value
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError, require_format
from trustygen.findings import Code

NO_TEAM_COPY = Code(
    "no-team-copy",
    cause="Neither Secret Manager nor a running master has given a usable copy of this cluster's secrets folder.",
    cure="Have whoever has the folder run `trustygen up`, or get it from them.",
)
_FORMAT = 1

Pulled = Literal["created", "updated", "current", "ahead"]


def pack_folder(cluster: Cluster, secrets: Secrets) -> bytes:
    """Pack the folder without admin.*, which follows from the rest and may name a tunnel on this computer."""
    with opened_for_change(cluster, secrets.folder) as index:
        revisions = disk.read_revisions(secrets.folder, index)
        if revisions[-1] != secrets.revision:
            raise InputError(STALE_SECRETS.error(f"{secrets.folder} changed meanwhile", hint="run this again"))
        files = {name: disk.read_file(secrets.folder, name) or b"" for name in index.files}
    files |= {disk.INDEX: index.encode(), disk.REVISIONS: disk.encode_revisions(revisions)}
    encoded = {name: base64.b64encode(content).decode() for name, content in files.items()}
    return json.dumps({"format": _FORMAT, "files": encoded}, sort_keys=True).encode()


def unpack_folder(cluster: Cluster, folder: Path, files: dict[str, bytes]) -> Pulled:
    """Make the folder, or bring it forward. It changes only if the copy is whole, this cluster's, and newer."""
    if not disk.exists(folder):
        disk.make_folder(folder)
    with disk.locked(folder):
        own = disk.read_index(folder)
        disk.protect(folder)
        index, copy = _verified(cluster, folder, files)
        if own:
            revisions = disk.read_revisions(folder, own)
            if revisions[-1] == copy.revision:
                # The copy may have superseded revisions that the cluster has recorded.
                disk.commit(folder, own, {}, superseding=copy.revisions)
                return "current"
            if revisions[-1] not in copy.revisions:
                if copy.revision in revisions:
                    return "ahead"
                message = f"{folder} and the cluster's copy each have a change that the other lacks"
                hint = "move the folder away, pull, and make your change again"
                raise InputError(STALE_SECRETS.error(message, hint=hint))
        disk.commit(folder, index, {name: files[name] for name in index.files}, superseding=copy.revisions)
        save(cluster, folder, disk.read_index(folder) or index, {})
    return "updated" if own else "created"


def files_of_master(cluster: Cluster, value: str) -> dict[str, bytes]:
    files = parse_value(value) or {}
    if disk.REVISIONS not in files:
        message = "the master has only the part of the folder that trustygen 0.2 gave it"
        raise InputError(NO_TEAM_COPY.error(message, hint=NO_TEAM_COPY.cure))
    index = disk.Index(cluster.name, cluster.api_server, frozenset(files) - {disk.REVISIONS})
    return files | {disk.INDEX: index.encode()}


def files_of_team_copy(packed: bytes) -> dict[str, bytes]:
    try:
        document = json.loads(packed)
        require_format("the team's copy", document["format"], _FORMAT)
        files = {name: base64.b64decode(text, validate=True) for name, text in document["files"].items()}
        if disk.INDEX in files and all(name == Path(name).name and name[0] != "." for name in files):
            return files
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise InputError(NO_TEAM_COPY.error("the team's copy is not one that trustygen wrote", hint=NO_TEAM_COPY.cure))


def _verified(cluster: Cluster, folder: Path, files: dict[str, bytes]) -> tuple[disk.Index, Secrets]:
    """Open the copy as any folder is opened, in a scratch folder that is as private as the real one."""
    with tempfile.TemporaryDirectory(dir=folder, prefix=disk.SCRATCH_PREFIX) as name:
        scratch = Path(name)
        for file, content in files.items():
            (scratch / file).write_bytes(content)
        secrets = open_secrets(cluster, scratch, allow_stale=True)
        return disk.read_index(scratch) or disk.Index(), secrets
