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
from dataclasses import asdict, dataclass, field
from pathlib import Path

from trustygen.atomic import write_file, writing
from trustygen.cluster.secrets.encryption import ENCRYPTION_FILE
from trustygen.cluster.secrets.profiles import AUTHORITIES, JOIN_TOKEN, LEAVES, PREVIOUS_TOKENS
from trustygen.cluster.secrets.value import FILE_NAME, USER_PREFIX, USER_SECRET_NAME, format_value, user_entry
from trustygen.errors import InputError, OperationError, require_format
from trustygen.findings import Code, Finding

SECRETS_DAMAGED = Code(
    "secrets-damaged",
    cause="A file of the secrets folder is missing, unreadable, or does not belong with the others.",
    cure="Restore the folder from a backup. `trustygen secrets renew` replaces leaf certificates and the join token.",
)
NOT_A_SECRETS_FOLDER = Code(
    "not-a-secrets-folder",
    cause="The path given for secrets is a file, or a folder with other things in it.",
    cure="Give a new or empty folder with --secrets.",
)

FOLDER_FORMAT = 2
_ADDED_IN_FORMAT_2 = {"user", "encryption"}
INDEX = "index.json"
REVISIONS, _REVISIONS_FORMAT = "revisions", 1
_CONTENT_DIGITS = 16  # of a revision's 32, those that always come from the secrets alone
KUBECONFIG = "admin.kubeconfig"
RESTORE = "restore the folder from a backup, or copy it from a colleague"

# A change is written to the draft, and becomes certain when that is renamed. Whoever comes next can finish it.
_DRAFT, _COMMITTED = ".draft", ".committed"
SCRATCH_PREFIX = f"{_DRAFT}-"
_IGNORE = ".gitignore"
_HARMLESS = (_DRAFT, _IGNORE, f".{_IGNORE}.", ".gitkeep", ".DS_Store", "lost+found")  # prefixes


@dataclass
class Index:
    """What the folder should hold."""

    cluster: str | None = None  # whose CAs it has; None: it has only imported files
    api_server: str | None = None  # the spec's, when admin.kubeconfig was written
    previous_tokens: int = 0
    rolled_out: bool = False  # every machine is known to have the current join token
    imported: dict[str, list[str]] = field(default_factory=dict)  # names by role
    user: list[str] = field(default_factory=list)  # the names given to `secrets add`
    encryption: bool = False  # it has a key for encrypt_secrets

    def secret_names(self) -> list[str]:
        """The files that it stands for, admin.kubeconfig apart."""
        pairs = [f"{name}.{suffix}" for name in (*AUTHORITIES, *LEAVES) for suffix in ("crt", "key")]
        return [
            *((*pairs, "sa.key", "sa.pub", JOIN_TOKEN) if self.cluster else ()),
            *([PREVIOUS_TOKENS] if self.previous_tokens else ()),
            *(imported_name(role, name) for role, names in self.imported.items() for name in names),
            *map(user_entry, self.user),
            *([ENCRYPTION_FILE] if self.encryption else ()),
        ]

    def encode(self) -> bytes:
        return (json.dumps({"format": FOLDER_FORMAT, **asdict(self)}, indent=2) + "\n").encode()


def imported_name(role: str, name: str) -> str:
    return f"imported.{role}.{name}"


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
    try:
        stored = json.loads(path.read_bytes())
        require_format(folder, version := stored.pop("format"), FOLDER_FORMAT)
        index = Index(**stored)
        expected = asdict(index).keys() - (_ADDED_IN_FORMAT_2 if version < 2 else set())
        sound = stored.keys() == expected and isinstance(index.previous_tokens, int)
        sound = sound and isinstance(index.user, list) and all(map(USER_SECRET_NAME.fullmatch, index.user))
        if sound and all(FILE_NAME.fullmatch(name) for names in index.imported.values() for name in names):
            return index
    except (ValueError, TypeError, KeyError, AttributeError):
        pass
    raise InputError(damaged(path, "is damaged"))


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
    return _ending_with(re.findall(r"[0-9a-f]{32}", text), _digest(folder, index, {}))


def encode_revisions(revisions: Sequence[str]) -> bytes:
    return "\n".join([f"format {_REVISIONS_FORMAT}", *revisions, ""]).encode()


def _digest(folder: Path, index: Index, changed: Mapping[str, bytes]) -> str:
    files = {name: changed.get(name) or read_file(folder, name) or b"" for name in index.secret_names()}
    return hashlib.sha256(format_value(files).encode()).hexdigest()[:32]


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

    A secret of the user's that leaves the index is deleted. `superseding` are revisions to count as earlier ones.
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
            for name in _user_secrets_in(folder / INDEX) - _user_secrets_in(committed / INDEX):
                (folder / user_entry(name)).unlink(missing_ok=True)
        for path in sorted(committed.iterdir()):
            path.replace(folder / path.name)
        _sync(folder)
        committed.rmdir()


def _user_secrets_in(index: Path) -> set[str]:
    try:
        return set(filter(USER_SECRET_NAME.fullmatch, json.loads(index.read_bytes()).get("user", ())))
    except (FileNotFoundError, ValueError, TypeError, AttributeError):
        return set()


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
