"""Judges a build on a copy of the cluster's own data. In the clear, that copy is only ever in the sandbox's memory."""

from __future__ import annotations

import struct
import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from trustygen.agent.backup import archive, revision
from trustygen.agent.backup.history import Entry
from trustygen.agent.backup.restore import check_usable
from trustygen.agent.base.keyring import ENCRYPTION
from trustygen.agent.base.machine import minor_of
from trustygen.agent.base.system import Failure
from trustygen.cluster.backup.catalog import Catalog, check_age, keys_of, refusal_of
from trustygen.cluster.secrets.model import Secrets
from trustygen.compiler import layout
from trustygen.compiler.nested import list_at
from trustygen.compiler.pipeline import Build
from trustygen.errors import InputError
from trustygen.findings import Finding
from trustygen.lab.deep.explain import is_sandbox_limit
from trustygen.lab.deep.failure import Failure as ProgramFailure
from trustygen.lab.deep.failure import exit_message
from trustygen.lab.deep.launches import Program
from trustygen.lab.deep.programs import series_of
from trustygen.lab.deep.stored import credentials
from trustygen.lab.deep.stored.control_plane import ControlPlane, NotJudgedError
from trustygen.lab.deep.stored.edits import edits_between, likely_causes, settings_as_edits
from trustygen.lab.deep.stored.setup import API_SERVER, ETCD, etcd_version_in, flags_in
from trustygen.lab.deep.stored.symptoms import DATA_NOT_SERVED, DATA_REFUSED, DATA_UNREADABLE
from trustygen.lab.deep.stored.trial import Trial, master_of
from trustygen.lab.deep.verdict import Unjudged, Verdict
from trustygen.progress import SILENT, Progress

_SNAPSHOT = "/var/snapshot.db"
_MEMBER_FLAGS = ("name", "initial-cluster", "initial-cluster-token", "initial-advertise-peer-urls")
_BYTES_PER_SECOND = 5_000_000  # the least that a starting component is expected to load


def try_on_backup(
    build: Build,
    secrets: Secrets,
    backup: str,
    binaries: Path | None = None,
    progress: Progress = SILENT,
    *,
    may_fetch: bool = True,
) -> Verdict:
    """Try the build's master on a backup, which is an id or `latest`. Mistakes are findings.

    Raises InputError for a backup that is missing, damaged or foreign, and OperationError if this computer cannot.
    """
    if not master_of(build):
        return Verdict((), (), (Unjudged("the backup", "the deep check cannot run this build's master"),), {})
    cluster, catalog = build.cluster, Catalog(build.cluster)
    if problems := secrets.check_complete(cluster, cluster.masters[:1]):
        raise InputError(*problems)
    entry = catalog.choose(backup)
    trial = Trial(build, f"the backup {entry.id.text}", binaries, progress, may_fetch=may_fetch)
    with tempfile.TemporaryFile() as sealed:  # it has no name, so nothing can leave it behind
        header = catalog.read(entry, secrets, progress, sealed.write)
        sealed.flush()
        if refusal := _check_usable(trial, entry, header, secrets):
            trial.notes.add(refusal)
            return trial.verdict()
        trial.notes.findings += check_age(entry, header, cluster.kubernetes)
        encryption = secrets.files.get(ENCRYPTION)
        with progress.task(f"trying the build on {entry.id.text}"), trial.running(encryption=encryption) as plane:
            plane.limit += entry.size / _BYTES_PER_SECOND
            plane.write({file.path: (secrets.user[file.secret], file.mode) for file in trial.plan.secret_files})
            _unseal(trial, entry, header, secrets, sealed)
            if _restore(trial, header):
                _judge(trial, header)
    return trial.verdict()


def _check_usable(trial: Trial, entry: Entry, header: dict[str, Any], secrets: Secrets) -> Finding | None:
    """The refusal that a restore would meet."""
    cluster, etcd = trial.cluster, etcd_version_in(trial.bundle)
    if header["encryption"] and not cluster.encrypt_secrets:
        message = "the backup's Secrets are encrypted, and the API server cannot read them without encrypt_secrets"
        return DATA_UNREADABLE.error(message, cluster.origin("encrypt_secrets"), "set encrypt_secrets: true")
    try:
        keys = secrets.encryption_fingerprints(cluster)
        check_usable(header, str(cluster.kubernetes), minor_of(etcd) if etcd else None, keys)
    except Failure as failure:
        image = cluster.origin("components", "etcd", "image") if "etcd" in failure.message else None
        by_version = image or cluster.origin("kubernetes")
        return refusal_of(
            entry, failure, by_version if "too-new" in failure.code else cluster.origin("encrypt_secrets")
        )
    return None


def _unseal(trial: Trial, entry: Entry, header: dict[str, Any], secrets: Secrets, sealed: IO[bytes]) -> None:
    with trial.plane.sandbox.create(_SNAPSHOT) as snapshot:
        try:
            snapshot.writelines(archive.unseal(keys_of(secrets), header, f"/proc/self/fd/{sealed.fileno()}"))
            snapshot.flush()
            sealed.truncate(0)
            revision.bump(f"/proc/self/fd/{snapshot.fileno()}", time.time())
        except Failure as failure:
            raise InputError(refusal_of(entry, failure)) from failure
        except (ValueError, struct.error) as error:
            damage = Failure("backup-damaged", "the backup does not hold a database of etcd")
            raise InputError(refusal_of(entry, damage)) from error
        except OSError as error:
            raise NotJudgedError(f"this computer's memory does not hold it: {error.strerror}") from error


def _restore(trial: Trial, header: Mapping[str, Any]) -> bool:
    """Make etcd's data folder of the snapshot with etcd's own tool, as a master does."""
    plane, etcd, flags = trial.plane, trial.programs[ETCD], trial.setup.flags(ETCD)
    beside = (etcd.path.with_name(name) for name in ("etcdutl", "etcdctl"))
    tool = next((path for path in beside if path.is_file()), None) or trial.binaries.program("etcdctl")
    arguments = ["snapshot", "restore", _SNAPSHOT, "--skip-hash-check", f"--data-dir={layout.MASTER_DISK_MOUNT}/etcd"]
    arguments += [f"--{name}={flags[name][-1]}" for name in _MEMBER_FLAGS if name in flags]
    output = plane.run(tool.name, Program(tool.resolve(), etcd.version), arguments)
    plane.sandbox.create(_SNAPSHOT).close()  # which frees its memory
    if output is None:
        return True
    failure = ProgramFailure("exit", exit_message(output))
    if is_sandbox_limit(trial.cluster, failure) or _has_older_etcd(trial, header):
        raise NotJudgedError(f"{tool.name} {etcd.version} cannot unpack it here: {failure.message}")
    trial.notes.add(DATA_REFUSED.error(f"{tool.name} cannot unpack the backup: {failure.message}"))
    return False


def _has_older_etcd(trial: Trial, header: Mapping[str, Any]) -> bool:
    return bool(header["etcd"]) and minor_of(series_of(trial.programs[ETCD].version)) < minor_of(header["etcd"])


def _judge(trial: Trial, header: Mapping[str, Any]) -> None:
    plane, cluster, setup = trial.plane, trial.cluster, trial.setup
    trial.credentials = lambda: [
        credentials.node_certificate(plane),
        *credentials.token_as_signed_by(plane, flags_in(_stored_command(plane)), trial.pki["sa.key"]),
    ]
    symptoms = trial.judge()
    changed, settings = [], list(settings_as_edits(cluster, setup))
    if command := _stored_command(plane):
        former = replace(setup, launches={API_SERVER: setup.launches[API_SERVER]._replace(arguments=command)})
        changed = edits_between(cluster, former, setup)
    is_upgrade = bool(header["kubernetes"]) and minor_of(header["kubernetes"]) != cluster.kubernetes.minor
    for symptom in symptoms:
        if symptom.subject == ETCD and "space exceeded" not in symptom.message and _has_older_etcd(trial, header):
            raise NotJudgedError(f"it is of etcd {header['etcd']}, and with an older one {symptom.message}")
        is_known = bool(command) and symptom.code is DATA_NOT_SERVED
        causes = likely_causes(symptom, changed) or ([] if is_known else likely_causes(symptom, settings))
        if is_known and not (causes or is_upgrade):
            hint = "nothing that bears on it has changed, so an earlier change has probably left them in etcd"
            trial.report(replace(symptom, severity="warning", hint=hint), None, None)
        else:
            trial.report(symptom, next(iter(causes), None), cluster.origin("kubernetes") if is_upgrade else None)


def _stored_command(plane: ControlPlane) -> tuple[str, ...]:
    """The command line of the API server that wrote the data, by its mirror pod. Empty if that cannot be read."""
    pods = plane.api.request(f"/api/v1/namespaces/kube-system/pods?labelSelector=component%3D{API_SERVER}")
    commands = (list_at(pod["spec"]["containers"][0], "command") for pod in list_at(pods.data, "items"))
    return tuple(next(commands, ()))
