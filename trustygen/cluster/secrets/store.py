"""Make, open and change a cluster's secrets folder."""

from __future__ import annotations

import secrets as random
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from trustygen.agent.base.keyring import ENCRYPTION, GENERATION, USER_PREFIX
from trustygen.atomic import write_file
from trustygen.cluster.secrets import folder as disk
from trustygen.cluster.secrets import pki
from trustygen.cluster.secrets.admin import new_admin, stored_admin, write_admin
from trustygen.cluster.secrets.encryption import new_configuration
from trustygen.cluster.secrets.fingerprint import (
    BAD_FINGERPRINT_FILE,
    check_fingerprint,
    fingerprint_path,
    record_fingerprint,
    recorded_fingerprint,
)
from trustygen.cluster.secrets.folder import KUBECONFIG, Index
from trustygen.cluster.secrets.integrity import read_files
from trustygen.cluster.secrets.kubeconfig import server_of
from trustygen.cluster.secrets.model import EXTERNAL_SECRETS, Secrets
from trustygen.cluster.secrets.status import check_expiry
from trustygen.cluster.secrets.value import FILE_NAME, JOIN_TOKENS, imported_entry
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.targets import Role
from trustygen.errors import InputError, TrustygenError
from trustygen.findings import Code, has_errors

NO_SECRETS = Code(
    "no-secrets",
    cause="The secrets folder does not exist, or is empty.",
    cure="For a new cluster run `trustygen secrets init`. For one that runs, `trustygen secrets pull`.",
)
BAD_IMPORTED_SECRET = Code(
    "bad-imported-secret",
    cause="A credential cannot be imported: its name is not a plain file name, or other content has that name.",
    cure="Import into another folder, with --secrets.",
)
_OF_THE_USER = (USER_PREFIX, "imported.")


@dataclass(frozen=True)
class Change:
    secrets: Secrets
    created: bool  # the CAs are new
    written: tuple[str, ...]  # names of files, in the folder or beside the spec


def open_secrets(cluster: Cluster, folder: Path, *, allow_stale: bool = False) -> Secrets:
    """The cluster's own secrets, whole. Unless `allow_stale`, also unexpired and all that the spec needs.

    It renews admin.kubeconfig when that is due.
    """
    with _opened(cluster, folder) as index:
        secrets = _load(cluster, folder, index)
        if secrets.admin:
            with suppress(TrustygenError):  # a folder that is read-only still serves
                write_admin(secrets)
    if not allow_stale:
        findings = check_expiry(cluster, secrets) + secrets.check_complete(cluster, cluster.groups)
        if has_errors(findings):
            raise InputError(*findings)
    return secrets


def init_secrets(cluster: Cluster, folder: Path) -> Change:
    """Make the secrets of a new cluster; for an existing one, add what the spec now needs."""
    if cluster.master.external:
        secrets = open_secrets(cluster, folder, allow_stale=True)
        disk.protect(folder)
        return Change(secrets, False, ())
    # The spec's folder is locked too, against a run that is making a CA for it in another secrets folder.
    with disk.locked(cluster.folder) if folder.resolve() != cluster.folder.resolve() else nullcontext():
        if not disk.exists(folder):
            _require_new(cluster, folder)
            disk.make_folder(folder)
        with disk.locked(folder):
            index = disk.read_index(folder) or Index()
            fresh = {} if index.cluster else _new_keys(cluster, folder)
            if index.cluster:
                _load(cluster, folder, index, must_be_recorded=False)
            if cluster.encrypt_secrets and ENCRYPTION not in index.files:
                # A key that is in the folder already, as when it was copied from a colleague, is never replaced.
                is_there = (folder / ENCRYPTION).exists()
                fresh |= read_files(folder, frozenset([ENCRYPTION])) if is_there else {ENCRYPTION: new_configuration()}
            change = replace(save(cluster, folder, index, fresh), created=not index.cluster)
    if has_errors(expired := check_expiry(cluster, change.secrets)):
        raise InputError(*expired)
    return change


def renew_secrets(cluster: Cluster, folder: Path, *, forget_tokens: bool = False) -> Change:
    """Replace the administrator's certificate, and have every machine replace its own at its next update."""
    require_own_master(cluster, "renewed")
    with opened_for_change(cluster, folder) as index:
        if has_errors(expired := check_expiry(cluster, _load(cluster, folder, index))):
            raise InputError(*expired)
        (folder / "admin.crt").unlink(missing_ok=True)
        generation = {GENERATION: random.token_hex(16).encode()}
        return save(cluster, folder, index, generation, JOIN_TOKENS if forget_tokens else ())


def require_own_master(cluster: Cluster, done: str) -> None:
    if cluster.master.external:
        message = f"imported credentials can only be {done} at the external master"
        raise InputError(EXTERNAL_SECRETS.error(message, hint="then import them again"))


def save(
    cluster: Cluster, folder: Path, index: Index, fresh: Mapping[str, bytes], removed: Collection[str] = ()
) -> Change:
    """Change the folder, and bring admin.kubeconfig and the fingerprint file in line. Hold the lock."""
    names = index.files - set(removed) | fresh.keys()
    after = replace(index, cluster=cluster.name, api_server=cluster.api_server, files=names)
    if fresh or after != index:
        disk.commit(folder, after, fresh)
    disk.protect(folder)
    secrets = _load(cluster, folder, disk.read_index(folder) or after, must_be_recorded=False)
    written = [*fresh, *write_admin(secrets, index.api_server)]
    if recorded_fingerprint(cluster) != secrets.fingerprints[0]:
        record_fingerprint(cluster, secrets.fingerprints[0])
        written.append(fingerprint_path(cluster).name)
    return Change(secrets, False, tuple(sorted(written)))


def point_kubeconfig(cluster: Cluster, folder: Path, server: str, tls_server_name: str | None = None) -> None:
    """Aim admin.kubeconfig at another address of the master. Later changes to the folder keep that."""
    with _opened(cluster, folder) as index:
        secrets = _load(cluster, folder, index)
        if server_of(disk.read_file(folder, KUBECONFIG)) != (server, tls_server_name):
            write_file(secrets.kubeconfig_path, secrets.kubeconfig(server, tls_server_name).encode(), 0o600)


def import_secrets(folder: Path, files: Mapping[Role, Mapping[str, bytes]], *, overwrite: bool = False) -> None:
    """Keep the user's own credentials. Machines of each role get theirs as /etc/kubernetes/pki/NAME."""
    if bad := [name for named in files.values() for name in named if not FILE_NAME.fullmatch(name)]:
        raise InputError(*(BAD_IMPORTED_SECRET.error(f"{name!r} is not a plain file name") for name in bad))
    if not disk.exists(folder):
        disk.make_folder(folder)
    with disk.locked(folder):
        index = disk.read_index(folder) or Index()
        stored = {imported_entry(role, name): named[name] for role, named in files.items() for name in named}
        taken = [name for name, content in stored.items() if disk.read_file(folder, name) not in (None, content)]
        if taken and not overwrite:
            hint = "delete it if it is out of date, or import into another folder with --secrets"
            raise InputError(
                *(BAD_IMPORTED_SECRET.error(f"{folder / name} holds another credential", hint=hint) for name in taken)
            )
        disk.commit(folder, replace(index, files=index.files | stored.keys()), stored)


@contextmanager
def opened_for_change(cluster: Cluster, folder: Path) -> Iterator[Index]:
    """Lock the folder, and make sure that it is this cluster's. The user's own files need not be intact."""
    with _opened(cluster, folder) as index:
        ours = frozenset(name for name in index.files if not name.startswith(_OF_THE_USER))
        _load(cluster, folder, replace(index, files=ours))
        yield index


@contextmanager
def _opened(cluster: Cluster, folder: Path) -> Iterator[Index]:
    if not disk.exists(folder):
        raise _no_secrets(cluster, folder)
    with disk.locked(folder):
        index = disk.read_index(folder) or Index()
        has_imported = any(name.startswith("imported.") for name in index.files)
        if not (has_imported if cluster.master.external else index.cluster):
            raise _no_secrets(cluster, folder)
        yield index


def _load(cluster: Cluster, folder: Path, index: Index, *, must_be_recorded: bool = True) -> Secrets:
    names = frozenset(name for name in index.files if name.startswith(_OF_THE_USER) or not cluster.master.external)
    files = read_files(folder, names)
    secrets = Secrets(cluster.name, folder, cluster.api_server, files, {}, disk.read_revisions(folder, index))
    if cluster.master.external:
        return secrets
    if not check_fingerprint(cluster, folder, index.cluster or "", secrets.fingerprints) and must_be_recorded:
        hint = f"restore it from version control, or run `trustygen secrets init` to record the CA in {folder}"
        raise InputError(BAD_FINGERPRINT_FILE.error(f"{fingerprint_path(cluster)} is missing", hint=hint))
    return replace(secrets, admin=stored_admin(folder, files) or new_admin(files))


def _new_keys(cluster: Cluster, folder: Path) -> dict[str, bytes]:
    _require_new(cluster, folder)
    if present := [name for name in pki.CLUSTER_KEYS if (folder / name).exists()]:
        raise InputError(disk.damaged(folder / disk.INDEX, f"does not list {present[0]}, which is in the folder"))
    return pki.new_cluster_keys()


def _require_new(cluster: Cluster, folder: Path) -> None:
    if recorded_fingerprint(cluster):
        raise _no_secrets(cluster, folder)


def _no_secrets(cluster: Cluster, folder: Path) -> InputError:
    message, hint = f"there are no secrets in {folder}", "run `trustygen secrets init`"
    if cluster.master.external:
        hint = "bring the external master's credentials for nodes with `trustygen import kube-env`"
    elif recorded_fingerprint(cluster):
        path = fingerprint_path(cluster)
        message += f", but {path} says that this cluster already has a CA"
        hint = (
            "run `trustygen secrets pull`, or name the folder with --secrets; "
            f"only if that cluster is gone for good, delete {path.name} and run `trustygen secrets init`"
        )
    return InputError(NO_SECRETS.error(message, hint=hint))
