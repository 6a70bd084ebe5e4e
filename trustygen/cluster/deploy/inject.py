"""Merges a role's metadata into an instance that exists."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from trustygen.agent.base.keyring import digest_of, format_secrets
from trustygen.agent.identity.envelope import SEALED_KEY
from trustygen.atomic import write_files
from trustygen.cluster.deploy.backup_access import check_instance_writes
from trustygen.cluster.deploy.backup_request import withdraw_stale_restore
from trustygen.cluster.deploy.delivery import with_sealed
from trustygen.cluster.deploy.guards import (
    MASTER_FIRST,
    check_bucket_readable,
    check_master_updates,
    require_same_secrets,
)
from trustygen.cluster.deploy.losses import master_losses, refuse_losses
from trustygen.cluster.deploy.master import LiveMachine, find_master, group_of, metadata_for, retry_failed_update
from trustygen.cluster.deploy.needs import unmet_needs
from trustygen.cluster.deploy.publish import push_team_copy
from trustygen.cluster.deploy.stage import require_staged
from trustygen.cluster.deploy.versions import check_node_change, require_trustygen
from trustygen.cluster.gce.bucket_access import BucketAccess
from trustygen.cluster.gce.compute import Compute, compute_for
from trustygen.cluster.gce.machine_metadata import (
    HISTORY_KEY,
    REVISION_KEY,
    endpoint_for_machines,
    foreign_keys,
    kube_env_of,
    require_room,
)
from trustygen.cluster.gce.storage import Storage
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.secrets.projects import check_unshared, record_project
from trustygen.cluster.secrets.value import parse_value
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.layout import KUBE_ENV_KEY, SECRETS_KEY, USER_DATA_KEY
from trustygen.compiler.spec.accounts import account_of, managed_account_id
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError
from trustygen.findings import Code, Finding, has_errors
from trustygen.progress import SILENT, Progress

FOREIGN_METADATA = Code(
    "foreign-metadata",
    cause="The instance has a user-data or kube-env that trustygen did not write.",
    cure="Pass --replace, which first saves a private copy.",
)
OTHER_MACHINE = Code(
    "other-machine",
    cause="The instance belongs to another cluster, role or pool.",
    cure="Check its name, --role and --pool. To give it a new job, pass --replace.",
)
STARTUP_SCRIPT = Code(
    "startup-script",
    cause="The instance has a startup script that reads kube-env, as kube-up's does. It would run beside trustygen.",
    cure="Remove it with `gcloud compute instances remove-metadata NAME --keys startup-script`.",
)

# unreported: it is running and has our metadata, but nothing shows that it has booted since it got that.
Effect = Literal["in-place", "next-boot", "unreported", "restarted"]


@dataclass(frozen=True)
class Injection:
    instance: str
    changed: tuple[str, ...]  # keys; none if it was up to date
    effect: Effect
    running: bool
    replaced: tuple[str, ...]  # keys that were somebody else's
    saved: Path | None  # their private copy
    earlier_boots: tuple[str, ...]  # whose reports are about its former role
    digest: str  # of the secrets that it is to store
    awaits_key: bool  # a master that has published no key to seal its secrets to
    boots_as_ours: bool  # it runs, and is known to have booted with our user-data
    keeps_old_key: bool  # a node of trustygen 0.2, which needs kube-proxy's key if it rolls back
    retried: bool = False  # it had failed at this very update, and tries again


def inject(
    cluster: Cluster,
    bundle: Bundle,
    secrets: Secrets,
    name: str,
    *,
    compute: Compute | None = None,
    storage_endpoint: str | None = None,
    replace_saving_to: Path | None = None,
    dry_run: bool = False,
    on_warnings: Callable[[Sequence[Finding]], None] = lambda warnings: None,
    on_losses: Callable[[Sequence[Finding]], None] = refuse_losses,
    progress: Progress = SILENT,
) -> Injection:
    """Give the instance the bundle's metadata.

    Somebody else's keys are replaced only with `replace_saving_to`, a folder in which to keep a private copy.
    `on_warnings` and `on_losses` are called before anything changes, and may raise to stop.
    """
    require_trustygen(cluster)
    client, group = compute or compute_for(cluster), group_of(cluster, bundle)
    require_staged([bundle], endpoint=storage_endpoint)
    if bundle.role == "node" and not cluster.master.external and (master := find_master(client, cluster)):
        master.check_secrets(secrets)
        is_behind = master.offered not in ("", digest := secrets.digest_for(cluster, cluster.masters[0]))
        if is_behind and not master.has_stored(digest) and (cluster.secret_names(group) or secrets.phase):
            message = f"{master.name} has not got today's secrets, which it would pass on to {name}"
            _refuse(MASTER_FIRST.error(message, hint="inject the masters first"))
        _refuse(*check_node_change(cluster.as_seen_by(group), master.version))
    if bundle.role == "master":
        withdraw_stale_restore(client, name, progress, dry_run=dry_run)
    outcomes: list[Injection] = []
    access = BucketAccess(client, Storage(bundle.bucket or "", storage_endpoint))

    def merge(instance: Mapping[str, Any]) -> dict[str, str]:
        live = LiveMachine(client, instance)
        before = live.metadata
        conflicting, objection = _conflicting_keys(name, before, bundle)
        _refuse(*unmet_needs(cluster, group, instance), *(() if replace_saving_to else objection))
        kept = {key: value for key, value in before.items() if key not in conflicting}
        former = None if KUBE_ENV_KEY in conflicting or KUBE_ENV_KEY not in before else live
        after = kept | _our_keys(cluster, bundle, secrets, instance, former, endpoint_for_machines(storage_endpoint))
        value = after.get(SECRETS_KEY, "") if group.pool else secrets.value_for(cluster, group)
        if group.is_master:
            after = with_sealed(client, name, after, value)
        require_room(name, after)
        # A machine that is ready has booted, and refuses without harm an update that it cannot fetch.
        doubts = () if former and former.is_ready else _check_bucket(cluster, group, access, instance)
        on_warnings((*doubts, *check_instance_writes(cluster, group, access, instance), *_warnings(name, after)))
        on_losses(tuple(master_losses(cluster, former)) if former and bundle.role == "master" else ())
        if cluster.uses_secret_manager:
            push_team_copy(client, cluster, secrets, dry_run=dry_run)
        saved = None
        if conflicting and replace_saving_to and not dry_run:
            saved = _save_copy(replace_saving_to, name, {key: before[key] for key in conflicting})
        outcomes.append(
            Injection(
                instance=name,
                changed=tuple(key for key in before | after if before.get(key) != after.get(key)),
                effect=("in-place" if live.report else "unreported") if former and live.is_running else "next-boot",
                running=live.is_running,
                replaced=conflicting,
                saved=saved,
                earlier_boots=(live.report.boot_id,) if live.report and not former else (),
                digest=digest_of(value),
                awaits_key=group.is_master and SEALED_KEY not in after,
                # One that an export has made was born with our user-data, and has no history yet.
                boots_as_ours=bool(former and live.is_running and (live.report or HISTORY_KEY not in before)),
                keeps_old_key=not cluster.master.external and not group.is_master and "\nkube-proxy.key " in value,
            )
        )
        return before if dry_run else after

    with progress.task(f"{'reading' if dry_run else 'setting'} the metadata of {name}"):
        client.edit_metadata(name, merge)
    if group.is_master and not dry_run:
        record_project(cluster, secrets)
    if dry_run or outcomes[-1].changed:
        return outcomes[-1]
    done = outcomes[-1]
    return replace(done, retried=retry_failed_update(client, name, bundle.release_id, done.digest, progress))


def _our_keys(
    cluster: Cluster,
    bundle: Bundle,
    secrets: Secrets,
    instance: Mapping[str, Any],
    former: LiveMachine | None,
    storage_endpoint: str | None,
) -> dict[str, str]:
    """Guard the update, and return its metadata. `former` is the machine, if it has this role and pool already."""
    if former:
        require_same_secrets(cluster, secrets, former)
    if former and bundle.role == "master":
        _refuse(*check_master_updates(cluster, former.version, [(bundle, former)]))
    if bundle.role == "master" and not (former and (former.is_ready or HISTORY_KEY in former.metadata)):
        _refuse(*check_unshared(cluster, secrets))
    keys = metadata_for(cluster, bundle, secrets, storage_endpoint, instance["id"])
    if bundle.role == "master":
        return keys | {REVISION_KEY: secrets.revision}
    if former and former.report and former.report.release_id != bundle.release_id and not cluster.master.external:
        held = parse_value(former.metadata.get(SECRETS_KEY, "")) or {}
        for_rollback = {name: content for name, content in held.items() if name.startswith("kube-proxy.")}
        keys[SECRETS_KEY] = format_secrets(for_rollback | (parse_value(keys[SECRETS_KEY]) or {}))
    return keys


def _check_bucket(cluster: Cluster, group: Group, access: BucketAccess, instance: Mapping[str, Any]) -> list[Finding]:
    """Raise if the instance's account cannot read the bucket, and return a warning if that is unknown."""
    account = instance["serviceAccounts"][0]["email"]
    findings = list(check_bucket_readable(cluster, access, account))
    if has_errors(findings):
        raise InputError(*findings)
    # The grants of our own accounts have conditions, which the check cannot judge.
    return [] if managed_account_id(cluster, group) and account == account_of(cluster, group) else findings


def _conflicting_keys(name: str, metadata: Mapping[str, str], bundle: Bundle) -> tuple[tuple[str, ...], list[Finding]]:
    """The keys that only --replace may overwrite, and why."""
    keys, kube_env = foreign_keys(metadata), kube_env_of(metadata)
    hint = "pass --replace, which first saves a private copy"
    objections = []
    if keys:
        message = f"trustygen did not write the {' and '.join(keys)} of {name}"
        objections.append(FOREIGN_METADATA.error(message, hint=hint))
    wanted = bundle.cluster, bundle.role, bundle.pool or ""
    if kube_env and (present := (kube_env.cluster_name, kube_env.role, kube_env.pool)) != wanted:
        message = f"{name} is {_describe(*present)}, not {_describe(*wanted)}"
        objections.append(OTHER_MACHINE.error(message, hint=f"to change that, {hint}"))
        ours = (USER_DATA_KEY, KUBE_ENV_KEY, SECRETS_KEY, SEALED_KEY, HISTORY_KEY, REVISION_KEY)
        keys += [key for key in ours if key in metadata]
    return tuple(dict.fromkeys(keys)), objections


def _describe(cluster: str, role: str, pool: str) -> str:
    return f"a node of {cluster} in the pool {pool}" if role == "node" else f"the master of {cluster}"


def _save_copy(folder: Path, name: str, values: Mapping[str, str]) -> Path:
    stem = f"{name}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
    copy, count = stem, 1
    while (folder / copy).exists():
        count += 1
        copy = f"{stem}-{count}"
    write_files(folder, {f"{copy}/{key}": value.encode() for key, value in values.items()}, private=True)
    return folder / copy


def _warnings(name: str, metadata: Mapping[str, str]) -> tuple[Finding, ...]:
    if KUBE_ENV_KEY not in metadata.get("startup-script", ""):
        return ()
    hint = f"run `gcloud compute instances remove-metadata {name} --keys startup-script`"
    return (STARTUP_SCRIPT.warning(f"the startup-script of {name} reads kube-env, and will still run", hint=hint),)


def _refuse(*findings: Finding) -> None:
    if findings:
        raise InputError(*findings)
