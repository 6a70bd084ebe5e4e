"""Make, open and renew a cluster's secrets folder."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from trustygen.cluster.secrets import folder as disk
from trustygen.cluster.secrets import pki
from trustygen.cluster.secrets.encryption import ENCRYPTION_FILE, new_configuration
from trustygen.cluster.secrets.fingerprint import (
    BAD_FINGERPRINT_FILE,
    WRONG_SECRETS,
    check_fingerprint,
    fingerprint_path,
    record_fingerprint,
    recorded_fingerprint,
)
from trustygen.cluster.secrets.folder import KUBECONFIG, Index
from trustygen.cluster.secrets.integrity import (
    TOKEN,
    read_authorities,
    read_encryption,
    read_imported,
    read_renewables,
    read_user_secrets,
)
from trustygen.cluster.secrets.kubeconfig import server_of
from trustygen.cluster.secrets.model import EXTERNAL_SECRETS, Secrets
from trustygen.cluster.secrets.profiles import AUTHORITIES, JOIN_TOKEN, LEAVES, PREVIOUS_TOKENS, server_names
from trustygen.cluster.secrets.status import check_expiry, check_names, stale_leaves
from trustygen.cluster.secrets.value import FILE_NAME, parse_value
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.targets import Role
from trustygen.errors import InputError
from trustygen.findings import Code, has_errors

NO_SECRETS = Code(
    "no-secrets",
    cause="The secrets folder does not exist, or is empty.",
    cure="For a new cluster run `trustygen secrets init`. For an existing one, get its folder and give --secrets.",
)
BAD_IMPORTED_SECRET = Code(
    "bad-imported-secret",
    cause="A credential cannot be imported: its name is not a plain file name, or other content has that name.",
    cure="Import into another folder, with --secrets.",
)


@dataclass(frozen=True)
class Change:
    secrets: Secrets
    created: bool  # the CAs are new
    written: tuple[str, ...]  # names of files, in the folder or beside the spec


def open_secrets(cluster: Cluster, folder: Path, *, allow_stale: bool = False) -> Secrets:
    """The cluster's own secrets, whole. Unless `allow_stale`, also unexpired and all that the spec needs."""
    with _opened(cluster, folder) as index:
        secrets = replace(_load(cluster, folder, index), revisions=disk.read_revisions(folder, index))
    if not allow_stale:
        findings = check_expiry(cluster, secrets) + check_names(cluster, secrets)
        if has_errors(findings := findings + secrets.check_complete(cluster, cluster.groups)):
            raise InputError(*findings)
    return secrets


def init_secrets(cluster: Cluster, folder: Path) -> Change:
    """Make the secrets of a new cluster; for an existing one, reissue what the spec has outdated."""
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
            change = _reissue(cluster, folder, index) if index.cluster else _create(cluster, folder, index)
            if cluster.encrypt_secrets and not change.secrets.encryption:
                change = _add_encryption_key(change)
            if recorded_fingerprint(cluster):
                return change
            record_fingerprint(cluster, pki.fingerprint_of(change.secrets.files["ca.crt"]))
            return replace(change, written=(*change.written, fingerprint_path(cluster).name))


def renew_secrets(cluster: Cluster, folder: Path, *, forget_tokens: bool = False) -> Change:
    """Replace every leaf and the join token. Tokens that a machine may still hold stay valid, unless forgotten."""
    if cluster.master.external:
        message = "imported credentials can only be renewed at the external master"
        raise InputError(EXTERNAL_SECRETS.error(message, hint="then import them again"))
    with _opened(cluster, folder) as index:
        authorities = _own_authorities(cluster, folder, index)
        if any(
            pki.load_certificate(authorities[f"{name}.crt"]).not_valid_after_utc <= pki.now() for name in AUTHORITIES
        ):
            raise InputError(*check_expiry(cluster, _load(cluster, folder, index)))
        fresh = _new_renewables(cluster, authorities)
        # Until a rollout is known to have ended, a pool may still make machines with any earlier token.
        sources = (JOIN_TOKEN,) if index.rolled_out or not index.previous_tokens else (JOIN_TOKEN, PREVIOUS_TOKENS)
        kept = [token for name in sources for token in TOKEN.findall(disk.read_file(folder, name) or b"")]
        kept = [] if forget_tokens else kept
        if kept:
            fresh[PREVIOUS_TOKENS] = b"\n".join(kept)
        index = replace(index, previous_tokens=len(kept), rolled_out=False)
        change = _save(cluster, folder, index, authorities, fresh)
        if not kept:
            (folder / PREVIOUS_TOKENS).unlink(missing_ok=True)
        return change


def mark_rolled_out(cluster: Cluster, secrets: Secrets) -> None:
    """Record that every machine and template has these secrets, so the next renewal need keep no older token."""
    if PREVIOUS_TOKENS not in secrets.files:
        return
    with _opened(cluster, secrets.folder) as index:
        renewed_since = TOKEN.findall(disk.read_file(secrets.folder, JOIN_TOKEN) or b"") != [secrets.files[JOIN_TOKEN]]
        if not index.rolled_out and not renewed_since:
            disk.commit(secrets.folder, replace(index, rolled_out=True), {})


def point_kubeconfig(cluster: Cluster, folder: Path, server: str, tls_server_name: str | None = None) -> Path:
    """Aim admin.kubeconfig at another address of the master. Later changes to the folder keep that."""
    with _opened(cluster, folder) as index:
        secrets = _load(cluster, folder, index)
        if server_of(disk.read_file(folder, KUBECONFIG)) != (server, tls_server_name):
            disk.commit(folder, index, {KUBECONFIG: secrets.kubeconfig(server, tls_server_name).encode()})
    return secrets.kubeconfig_path


def import_secrets(folder: Path, files: Mapping[Role, Mapping[str, bytes]], *, overwrite: bool = False) -> None:
    """Keep the user's own credentials. Machines of each role get theirs as /etc/kubernetes/pki/NAME."""
    if bad := [name for named in files.values() for name in named if not FILE_NAME.fullmatch(name)]:
        raise InputError(*(BAD_IMPORTED_SECRET.error(f"{name!r} is not a plain file name") for name in bad))
    if not disk.exists(folder):
        disk.make_folder(folder)
    with disk.locked(folder):
        index = disk.read_index(folder) or Index()
        stored = {disk.imported_name(role, name): named[name] for role, named in files.items() for name in named}
        taken = [name for name, content in stored.items() if disk.read_file(folder, name) not in (None, content)]
        if taken and not overwrite:
            hint = "delete it if it is out of date, or import into another folder with --secrets"
            raise InputError(
                *(BAD_IMPORTED_SECRET.error(f"{folder / name} holds another credential", hint=hint) for name in taken)
            )
        for role, named in files.items():
            index.imported[role] = sorted({*index.imported.get(role, ()), *named})
        disk.commit(folder, index, stored)


def check_live_secrets(secrets: Secrets, value: str | None) -> None:
    """Raise if a machine's kube-secrets comes from another CA than these secrets."""
    live = (parse_value(value or "") or {}).get("ca.crt")
    if live and secrets.ca_certificate and live.split() != secrets.ca_certificate.split():
        raise InputError(
            WRONG_SECRETS.error(
                f"the running cluster has another CA than the one in {secrets.folder}",
                hint="get that cluster's own secrets folder from whoever made it, and name it with --secrets",
            )
        )


@contextmanager
def opened_for_change(cluster: Cluster, folder: Path) -> Iterator[Index]:
    """Lock the folder, and make sure that it is this cluster's. Only its CAs need be intact."""
    with _opened(cluster, folder) as index:
        if not cluster.master.external:
            _own_authorities(cluster, folder, index)
        yield index


@contextmanager
def _opened(cluster: Cluster, folder: Path) -> Iterator[Index]:
    if not disk.exists(folder):
        raise _no_secrets(cluster, folder)
    with disk.locked(folder):
        index = disk.read_index(folder)
        if index is None or not (index.imported if cluster.master.external else index.cluster):
            raise _no_secrets(cluster, folder)
        yield index


def _load(cluster: Cluster, folder: Path, index: Index) -> Secrets:
    if cluster.master.external:
        return _assemble(cluster, folder, index, {})
    authorities = _own_authorities(cluster, folder, index)
    return _assemble(cluster, folder, index, authorities | read_renewables(folder, index, authorities))


def _assemble(cluster: Cluster, folder: Path, index: Index, files: Mapping[str, bytes]) -> Secrets:
    fingerprint = pki.fingerprint_of(files["ca.crt"]) if files else None
    others = read_imported(folder, index), read_user_secrets(folder, index), read_encryption(folder, index)
    return Secrets(cluster.name, folder, cluster.api_server, fingerprint, files, *others)


def _own_authorities(
    cluster: Cluster, folder: Path, index: Index, *, must_be_recorded: bool = True
) -> dict[str, bytes]:
    authorities = read_authorities(folder)
    recorded = check_fingerprint(cluster, folder, index.cluster or "", pki.fingerprint_of(authorities["ca.crt"]))
    if must_be_recorded and not recorded:
        hint = f"restore it from version control, or run `trustygen secrets init` to record the CA in {folder}"
        raise InputError(BAD_FINGERPRINT_FILE.error(f"{fingerprint_path(cluster)} is missing", hint=hint))
    return authorities


def _create(cluster: Cluster, folder: Path, index: Index) -> Change:
    _require_new(cluster, folder)
    files = pki.new_service_account_key()
    for name in AUTHORITIES:
        files |= pki.new_authority(name)
    if present := [name for name in files if (folder / name).exists()]:
        raise InputError(disk.damaged(folder / disk.INDEX, f"does not list {present[0]}, which is in the folder"))
    return replace(_save(cluster, folder, index, {}, files | _new_renewables(cluster, files)), created=True)


def _reissue(cluster: Cluster, folder: Path, index: Index) -> Change:
    files = _own_authorities(cluster, folder, index, must_be_recorded=False)
    secrets = _assemble(cluster, folder, index, files | read_renewables(folder, index, files))
    disk.protect(folder)
    if has_errors(expired := check_expiry(cluster, secrets)):
        raise InputError(*expired)
    fresh: dict[str, bytes] = {}
    for stale in stale_leaves(cluster, secrets):
        fresh |= pki.new_leaf(stale.name, server_names(stale.name, cluster), files)
    if fresh or not server_of(disk.read_file(folder, KUBECONFIG)):
        return _save(cluster, folder, index, secrets.files, fresh)
    return Change(secrets, False, ())


def _add_encryption_key(change: Change) -> Change:
    """A key that is in the folder already, as when it was copied from a colleague, is adopted and never replaced."""
    folder = change.secrets.folder
    index = replace(disk.read_index(folder) or Index(), encryption=True)
    key = (read_encryption(folder, index) if (folder / ENCRYPTION_FILE).exists() else None) or new_configuration()
    disk.commit(folder, index, {ENCRYPTION_FILE: key})
    return Change(replace(change.secrets, encryption=key), change.created, (*change.written, ENCRYPTION_FILE))


def _new_renewables(cluster: Cluster, authorities: Mapping[str, bytes]) -> dict[str, bytes]:
    files = {JOIN_TOKEN: pki.new_join_token()}
    for name in LEAVES:
        files |= pki.new_leaf(name, server_names(name, cluster), authorities)
    return files


def _save(
    cluster: Cluster, folder: Path, index: Index, kept: Mapping[str, bytes], fresh: Mapping[str, bytes]
) -> Change:
    secrets = _assemble(cluster, folder, index, {**kept, **fresh})
    server, tls_server_name = server_of(disk.read_file(folder, KUBECONFIG)) or (None, None)
    # An address that `up` or the user chose stays; the spec's own follows the spec.
    kubeconfig = secrets.kubeconfig(None if server == index.api_server else server, tls_server_name)
    written = {**fresh, KUBECONFIG: kubeconfig.encode()}
    disk.commit(folder, replace(index, cluster=cluster.name, api_server=cluster.api_server), written)
    return Change(secrets, False, tuple(sorted(written)))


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
            "get the secrets folder from whoever made it, or name it with --secrets; "
            f"only if that cluster is gone for good, delete {path.name} and run `trustygen secrets init`"
        )
        if cluster.uses_secret_manager:
            hint = f"run `trustygen secrets pull`; or {hint}"
    return InputError(NO_SECRETS.error(message, hint=hint))
