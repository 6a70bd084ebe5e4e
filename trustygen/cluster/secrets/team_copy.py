"""The secrets folder as one value, for the team's copy in Secret Manager."""

from __future__ import annotations

import base64
import json
import tempfile
from pathlib import Path
from typing import Literal

from trustygen.cluster.secrets import folder as disk
from trustygen.cluster.secrets.kubeconfig import server_of
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.secrets.profiles import PREVIOUS_TOKENS
from trustygen.cluster.secrets.revisions import STALE_SECRETS
from trustygen.cluster.secrets.store import open_secrets, opened_for_change
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError, require_format
from trustygen.findings import Code

NO_TEAM_COPY = Code(
    "no-team-copy",
    cause="Secret Manager holds no usable copy of this cluster's secrets folder.",
    cure="Set gce.secrets: secret-manager, and have whoever has the folder run `trustygen up` or `secrets push`.",
)
_FORMAT = 1

Pulled = Literal["created", "updated", "current", "ahead"]


def pack_folder(cluster: Cluster, secrets: Secrets) -> bytes:
    """Pack the folder without admin.kubeconfig, which follows from the rest and may name a tunnel on this computer."""
    with opened_for_change(cluster, secrets.folder) as index:
        revisions = disk.read_revisions(secrets.folder, index)
        if revisions[-1] != secrets.revision:
            raise InputError(STALE_SECRETS.error(f"{secrets.folder} changed meanwhile", hint="run this again"))
        files = {name: disk.read_file(secrets.folder, name) or b"" for name in index.secret_names()}
    files |= {disk.INDEX: index.encode(), disk.REVISIONS: disk.encode_revisions(revisions)}
    encoded = {name: base64.b64encode(content).decode() for name, content in files.items()}
    return json.dumps({"format": _FORMAT, "files": encoded}, sort_keys=True).encode()


def unpack_folder(cluster: Cluster, folder: Path, packed: bytes) -> Pulled:
    """Make the folder, or bring it forward. It changes only if the copy is whole, this cluster's, and newer."""
    files = _files_in(packed)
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
                message = f"{folder} and the team's copy each have a change that the other lacks"
                hint = "move the folder away, pull, and make your change again"
                raise InputError(STALE_SECRETS.error(message, hint=hint))
        server = server_of(disk.read_file(folder, disk.KUBECONFIG)) or (cluster.api_server, None)
        fresh = {name: files[name] for name in index.secret_names()}
        fresh[disk.KUBECONFIG] = copy.kubeconfig(*server).encode()
        disk.commit(folder, index, fresh, superseding=copy.revisions)
        if not index.previous_tokens:
            (folder / PREVIOUS_TOKENS).unlink(missing_ok=True)
    return "updated" if own else "created"


def _files_in(packed: bytes) -> dict[str, bytes]:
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
