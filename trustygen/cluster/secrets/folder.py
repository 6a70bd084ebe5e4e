"""The secrets folder on disk: private, locked while in use, and changed whole or not at all."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trustygen.agent.base.keyring import ENCRYPTION, USER_PREFIX, format_secrets
from trustygen.atomic import write_file, writing
from trustygen.cluster.secrets.pki import CLUSTER_KEYS
from trustygen.cluster.secrets.value import JOIN_TOKENS, imported_entry, is_entry, user_entry
from trustygen.errors import InputError, OperationError, require_format
from trustygen.findings import Code, Finding

SECRETS_DAMAGED = Code(
    "secrets-damaged",
    cause="A file of the secrets folder is missing, unreadable, or does not belong with the others.",
    cure="Restore the folder from a backup, or move it away and run `trustygen secrets pull`.",
)
NOT_A_SECRETS_FOLDER = Code(
    "not-a-secrets-folder",
    cause="The path given for secrets is a file, or a folder with other things in it.",
    cure="Give a new or empty folder with --secrets.",
)

FOLDER_FORMAT = 3
# Up to format 2 the folder held these certificates and their keys. Masters now issue them.
_FORMER_LEAVES = (
    *("apiserver", "apiserver-kubelet-client", "apiserver-etcd-client", "etcd-server", "front-proxy-client"),
    *("kube-controller-manager", "kube-scheduler", "kube-proxy", "addon-manager", "admin"),
)
INDEX = "index.json"
REVISIONS, _REVISIONS_FORMAT = "revisions", 1
_CONTENT_DIGITS = 16  # of a revision's 32, those that always come from the secrets alone
KUBECONFIG = "admin.kubeconfig"
RESTORE = "restore the folder from a backup, or move it away and run `trustygen secrets pull`"

# A change is written to the draft, and becomes certain when that is renamed. Whoever comes next can finish it.
_DRAFT, _COMMITTED = ".draft", ".committed"
SCRATCH_PREFIX = f"{_DRAFT}-"
_IGNORE = ".gitignore"
_HARMLESS = (_DRAFT, _IGNORE, f".{_IGNORE}.", ".gitkeep", ".DS_Store", "lost+found")  # prefixes


@dataclass(frozen=True)
class Index:
    """What the folder should hold, apart from admin.*."""

    cluster: str | None = None  # whose CAs it has; None: it has only imported files
    api_server: str | None = None  # the spec's, when admin.kubeconfig was written
    files: frozenset[str] = frozenset()
    leaves: frozenset[str] = frozenset()  # of an earlier format, until the folder's next change

    def encode(self) -> bytes:
        stored = {"cluster": self.cluster, "api_server": self.api_server, "files": sorted(self.files)}
        return (json.dumps({"format": FOLDER_FORMAT, **stored}, indent=2) + "\n").encode()

    @classmethod
    def decode(cls, path: Path) -> Index:
        try:
            stored = json.loads(path.read_bytes())
            require_format(path.parent, stored["format"], FOLDER_FORMAT)
            files, leaves = (stored["files"], []) if stored["format"] == FOLDER_FORMAT else _files_before_3(stored)
            has_keys = not stored["cluster"] or set(CLUSTER_KEYS) <= set(files)
            if has_keys and isinstance(files, list) and all(map(is_entry, files)):
                return cls(stored["cluster"], stored["api_server"], frozenset(files), frozenset(leaves))
        except (ValueError, TypeError, KeyError, AttributeError):
            pass
        raise InputError(damaged(path, "is damaged"))


def _files_before_3(stored: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    files = [imported_entry(role, name) for role, names in stored["imported"].items() for name in names]
    if stored["format"] > 1:
        files += [*map(user_entry, stored["user"]), *([ENCRYPTION] if stored["encryption"] else ())]
    if not stored["cluster"]:
        return files, []
    files += [*CLUSTER_KEYS, *JOIN_TOKENS[: 2 if stored["previous_tokens"] else 1]]
    return files, [name + suffix for name in _FORMER_LEAVES for suffix in (".crt", ".key")]


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait for any other run. The lock is on the folder itself, so it leaves no file and needs no right to write."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise OperationError(SECRETS_DAMAGED.error(f"cannot open {folder}: {error.strerror}")) from error
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    with writing(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def exists(folder: Path) -> bool:
    if folder.exists() and not folder.is_dir():
        raise _not_ours(f"{folder} is not a folder")
    return folder.exists()


def read_index(folder: Path) -> Index | None:
    """Finish any interrupted change, and read the index; None for an empty folder. Hold the lock."""
    _finish(folder)
    path = folder / INDEX
    if not path.exists():
        others = sorted(entry.name for entry in folder.iterdir() if not entry.name.startswith(_HARMLESS))
        if any(
            name in ("ca.crt", "ca.key", "sa.key") or name.startswith(("imported.", USER_PREFIX)) for name in others
        ):
            raise InputError(SECRETS_DAMAGED.error(f"{folder} holds keys, but {INDEX} is missing", hint=RESTORE))
        if others:
            raise _not_ours(f"{folder} is not a secrets folder: it holds {others[0]}")
        return None
    return Index.decode(path)


def read_file(folder: Path, name: str) -> bytes | None:
    try:
        return (folder / name).read_bytes()
    except (FileNotFoundError, IsADirectoryError):
        return None
    except OSError as error:
        raise OperationError(SECRETS_DAMAGED.error(f"cannot read {folder / name}: {error.strerror}")) from error


def read_revisions(folder: Path, index: Index) -> tuple[str, ...]:
    """The revisions that the folder has had, and last the one that it has now. Hold the lock."""
    text = (read_file(folder, REVISIONS) or b"").decode(errors="replace")
    if header := re.match(r"format ([0-9]{1,9})", text):
        require_format(folder / REVISIONS, int(header[1]), _REVISIONS_FORMAT)
    revisions: Sequence[str] = re.findall(r"[0-9a-f]{32}", text)
    if index.leaves:  # the cluster may have recorded the revision that it had with them
        revisions = _ending_with(revisions, _digest(folder, replace(index, files=index.files | index.leaves), {}))
    return _ending_with(revisions, _digest(folder, index, {}))


def encode_revisions(revisions: Sequence[str]) -> bytes:
    return "\n".join([f"format {_REVISIONS_FORMAT}", *revisions, ""]).encode()


def _digest(folder: Path, index: Index, changed: Mapping[str, bytes]) -> str:
    files = {name: changed.get(name) or read_file(folder, name) or b"" for name in index.files}
    return hashlib.sha256(format_secrets(files).encode()).hexdigest()[:32]


def _ending_with(revisions: Sequence[str], digest: str) -> tuple[str, ...]:
    """The history of a folder whose secrets now have this digest.

    Secrets that return to an earlier state get a new revision, which a copy from before the return cannot have had.
    """
    history = tuple(reversed(dict.fromkeys(reversed(revisions))))
    content = digest[:_CONTENT_DIGITS]
    if history and history[-1].startswith(content):
        return history
    if any(revision.startswith(content) for revision in history):
        digest = content + hashlib.sha256(" ".join(history).encode()).hexdigest()[: len(digest) - len(content)]
    return (*history, digest)


def commit(folder: Path, index: Index, files: Mapping[str, bytes], superseding: Sequence[str] = ()) -> None:
    """Add or replace `files`, and the index. The change is atomic, also across a power cut.

    A file that leaves the index is deleted. `superseding` are revisions to count as earlier ones.
    """
    earlier = read_revisions(folder, former) if (former := read_index(folder)) else ()
    revisions = _ending_with([*earlier, *superseding], _digest(folder, index, files))
    files = {**files, REVISIONS: encode_revisions(revisions)}
    draft = folder / _DRAFT
    protect(folder)
    with writing(folder):
        shutil.rmtree(draft, ignore_errors=True)
        try:
            draft.mkdir(mode=0o700)
            for name, content in {**files, INDEX: index.encode()}.items():
                if (folder / name).is_dir():
                    raise IsADirectoryError(f"{name} is a folder")
                write_file(draft / name, content, 0o600)
            _sync(draft)
            draft.rename(folder / _COMMITTED)
            _sync(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    _finish(folder)


def protect(folder: Path) -> None:
    """Hide the folder from git and from other users, however it was copied here."""
    with writing(folder):
        if not is_ignored(folder):
            write_file(folder / _IGNORE, b"*\n", 0o600)
        for path in exposed(folder):
            path.chmod(0o700 if path.is_dir() else 0o600)


def is_ignored(folder: Path) -> bool:
    return read_file(folder, _IGNORE) == b"*\n"


def exposed(folder: Path) -> list[Path]:
    """The folder and those of its files whose mode gives other users any access."""
    return [path for path in (folder, *filter(Path.is_file, folder.iterdir())) if path.stat().st_mode & 0o077]


def damaged(path: Path, problem: str, hint: str = RESTORE) -> Finding:
    return SECRETS_DAMAGED.error(f"{path} {problem}", hint=hint)


def _not_ours(message: str) -> InputError:
    return InputError(NOT_A_SECRETS_FOLDER.error(message, hint="give a new or empty folder with --secrets"))


def _finish(folder: Path) -> None:
    committed = folder / _COMMITTED
    if not committed.is_dir():
        return
    with writing(folder):
        if (committed / INDEX).exists():
            for name in _names_in(folder / INDEX) - _names_in(committed / INDEX) - {"admin.crt", "admin.key"}:
                (folder / name).unlink(missing_ok=True)
        for path in sorted(committed.iterdir()):
            path.replace(folder / path.name)
        _sync(folder)
        committed.rmdir()


def _names_in(path: Path) -> frozenset[str]:
    try:
        index = Index.decode(path)
    except (FileNotFoundError, InputError):
        return frozenset()
    return index.files | index.leaves


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
