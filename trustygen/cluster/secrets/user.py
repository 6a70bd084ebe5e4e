"""Add and remove the user's own secrets, which `files[].secret` puts on machines."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from trustygen.agent.base.keyring import USER_PREFIX
from trustygen.cluster.secrets import folder as disk
from trustygen.cluster.secrets.model import SECRET_MISSING, check_size
from trustygen.cluster.secrets.store import opened_for_change
from trustygen.cluster.secrets.value import USER_SECRET_NAME, user_entry
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError
from trustygen.findings import Code, did_you_mean

BAD_SECRET = Code(
    "bad-secret",
    cause="A secret cannot be added: its name is not allowed, or its file is unreadable, empty or over 128 KiB.",
    cure="Use up to 63 letters, digits, dots, dashes and underscores as the name, and a file that holds the secret.",
)
SECRET_IN_USE = Code(
    "secret-in-use",
    cause="`secrets remove` would delete a secret that the spec still names, and the folder may hold its only copy.",
    cure="Take it out of the spec first. To change it, add it again.",
)

LARGEST_SECRET_BYTES = 128 * 1024  # in base64, and with the master's own secrets, it still fits in one metadata value


def add_secret(cluster: Cluster, folder: Path, name: str, content: bytes) -> bool:
    """Store `content` under `name`. Returns whether it replaced other content."""
    # The name is not echoed: with the arguments mixed up, it may be the secret.
    if not USER_SECRET_NAME.fullmatch(name):
        message = "a secret's name has at most 63 letters, digits and - . _, and starts with a letter or digit"
        raise InputError(BAD_SECRET.error(message))
    if not content:
        raise InputError(BAD_SECRET.error(f"the secret {name} would be empty"))
    if len(content) > LARGEST_SECRET_BYTES:
        message = f"the secret {name} is larger than {LARGEST_SECRET_BYTES // 1024} KiB"
        raise InputError(BAD_SECRET.error(message, hint="secrets travel in instance metadata, which is small"))
    with opened_for_change(cluster, folder) as index:
        # Some file systems would keep both in one file.
        if twin := next((other for other in _names(index) if other != name and other.lower() == name.lower()), None):
            raise InputError(BAD_SECRET.error(f"the name {name} differs from the secret {twin} only in case"))
        former = disk.read_file(folder, user_entry(name)) if name in _names(index) else None
        if cluster.masters and len(content) > len(former or b""):  # a folder that is too large may always shrink
            _require_room(cluster, folder, index, {user_entry(name): content})
        disk.commit(folder, replace(index, files=index.files | {user_entry(name)}), {user_entry(name): content})
    return former not in (None, content)


def _require_room(cluster: Cluster, folder: Path, index: disk.Index, added: dict[str, bytes]) -> None:
    files = {name: disk.read_file(folder, name) or b"" for name in index.files} | added
    revisions = disk.read_revisions(folder, index)
    files[disk.REVISIONS] = disk.encode_revisions([*revisions, revisions[-1]])  # the change adds one
    if findings := check_size(cluster, "a master, with this one,", files):
        raise InputError(*findings)


def remove_secret(cluster: Cluster, folder: Path, name: str) -> None:
    with opened_for_change(cluster, folder) as index:
        if name not in (names := _names(index)):
            hint = did_you_mean(name, names) or f"it holds {', '.join(names) or 'none of yours'}"
            raise InputError(SECRET_MISSING.error(f"{folder} holds no secret {name!r}", hint=hint))
        _require_unused(cluster, name)
        disk.commit(folder, replace(index, files=index.files - {user_entry(name)}), {})


def _names(index: disk.Index) -> list[str]:
    return sorted(name.removeprefix(USER_PREFIX) for name in index.files if name.startswith(USER_PREFIX))


def groups_with(cluster: Cluster, name: str) -> list[str]:
    """The names of the groups whose machines use the secret."""
    return [group.name for group in cluster.groups if name in cluster.secret_names(group)]


def _require_unused(cluster: Cluster, name: str) -> None:
    uses = dict.fromkeys(use for group in cluster.groups for use in cluster.secret_uses(group) if use[0] == name)
    if uses:
        hint = "take the entry out of the spec first; to change the secret, add it again"
        raise InputError(
            *(SECRET_IN_USE.error(f"{what} still needs the secret {name}", at, hint) for _, what, at in uses)
        )
