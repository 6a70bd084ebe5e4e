"""The cluster's backups in the bucket: which there are, and whether one can be restored."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any

from trustygen.agent.backup import archive
from trustygen.agent.backup.history import Entry, folder_of
from trustygen.agent.backup.restore import check_usable
from trustygen.agent.base.system import Failure
from trustygen.cluster.fleet.backups import latest_candidates, list_entries, of_project
from trustygen.cluster.fleet.wanted import MISSING_SETTING
from trustygen.cluster.gce.parallel import each
from trustygen.cluster.gce.storage import Storage
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.status import machine_codes
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.targets import Version
from trustygen.errors import InputError
from trustygen.findings import Code, Finding, Origin
from trustygen.progress import Progress

NO_SUCH_BACKUP = Code(
    "no-such-backup",
    cause="The bucket has no backup of this cluster with that id, or none at all.",
    cure="See `trustygen backup list`, and check the spec's name and gce.bucket.",
)
BACKUP_AMBIGUOUS = Code(
    "backup-ambiguous",
    cause="`latest` was asked for, and the bucket has backups of several clusters that were founded under this name.",
    cure="Give the id of the backup to restore. The message has the newest of each cluster.",
)
BACKUP_OLD = Code(
    "backup-old-version",
    cause="A backup is more than one minor older than the master, which is a step that Kubernetes does not support.",
    cure="Run `down --delete-disk`, set the backup's version in the spec, restore, and upgrade one minor at a time.",
)


def time_of(backup: Entry) -> datetime:
    return datetime.fromtimestamp(backup.time, timezone.utc)


def as_json(backup: Entry) -> dict[str, Any]:
    return {
        "id": backup.id.text,
        "time": time_of(backup).isoformat(),
        "bytes": backup.size,
        "reason": backup.id.reason or None,
        "project": backup.project or None,
    }


class Catalog:
    def __init__(self, cluster: Cluster, project: str | None = None) -> None:
        """Open the cluster's backups. `project` is the one whose cluster made them, if that is not the spec's."""
        if not cluster.gce.bucket:
            raise InputError(MISSING_SETTING.error("backups need gce.bucket", cluster.origin("gce")))
        self.cluster, self.storage, self._project = cluster, Storage(cluster.gce.bucket), project or cluster.gce.project
        self._folder = folder_of(cluster.name)
        self.url = self.storage.url(folder_of(cluster.name, self._project or ""))

    def backups(self) -> list[Entry]:
        """List the project's backups, oldest first."""
        entries = of_project(list_entries(self.storage, self.cluster.name), self._project)
        return [entry for entry in entries if not entry.is_restore]

    def versions(self, backups: list[Entry]) -> dict[str, str | None]:
        """The version of Kubernetes that each claims, by id; None where its header cannot be read."""

        def read(backup: Entry) -> tuple[str, str | None]:
            start = bytearray()
            if backup.size and self.storage.download(self._folder + backup.name, start.extend, archive.LONGEST_HEADER):
                with suppress(Failure):
                    return backup.id.text, archive.parse_header(bytes(start))["kubernetes"]
            return backup.id.text, None

        return dict(each(read, backups))

    def choose(self, name: str) -> Entry:
        """Find a backup by id.

        `latest` is never the data that a restore replaced, so repeating a restore does not undo it.
        """
        everything = list_entries(self.storage, self.cluster.name)
        entries = of_project(everything, self._project)
        if name == "latest":
            found = latest_candidates(entries)
        else:
            found = [entry for entry in entries if entry.id.text == name and not entry.is_restore][-1:]
        if not found:
            message = f"{self.url} has no backup" + ("" if name == "latest" else f" {name!r}")
            others = ", ".join(sorted({entry.project for entry in everything} - {"", self._project or ""}))
            hint = "see `trustygen backup list`" + (others and f", or take --from-project for those of {others}")
            raise InputError(NO_SUCH_BACKUP.error(message, hint=hint))
        if len(found) > 1:
            ids = ", ".join(backup.id.text for backup in found)
            message = f"{len(found)} clusters named {self.cluster.name} have backups, of which the newest are {ids}"
            hint = f"name one; for the cluster before the newest, run `trustygen backup restore {found[-2].id.text}`"
            raise InputError(BACKUP_AMBIGUOUS.error(message, hint=hint))
        return found[0]

    def read(
        self, backup: Entry, secrets: Secrets, progress: Progress, keep: Callable[[bytes], object] = len
    ) -> dict[str, Any]:
        """Pass it to `keep`, still sealed, and return its header. Raises InputError unless it is whole and ours."""
        verifier, done = archive.Verifier(keys_of(secrets)), 0
        with progress.task(f"checking {backup.id.text}", backup.size) as advance:

            def write(block: bytes) -> None:
                nonlocal done
                done += verifier.write(block)
                keep(block)
                advance(done)

            if not self.storage.download(self._folder + backup.name, write):
                raise InputError(NO_SUCH_BACKUP.error(f"{backup.id.text} has just been deleted"))
        try:
            return verifier.header(backup.id.text)
        except Failure as failure:
            raise InputError(refusal_of(backup, failure)) from failure

    def check(
        self, backup: Entry, secrets: Secrets, kubernetes: Version, etcd_minor: int | None, progress: Progress
    ) -> list[Finding]:
        """Read all of it. Raises InputError unless it is whole, ours, and fit for a master of those versions."""
        header = self.read(backup, secrets, progress)
        try:
            check_usable(header, str(kubernetes), etcd_minor, secrets.encryption_fingerprints(self.cluster))
        except Failure as failure:
            raise InputError(refusal_of(backup, failure)) from failure
        return check_age(backup, header, kubernetes)


def keys_of(secrets: Secrets) -> archive.Keys:
    return archive.Keys(*secrets.keyring.ever("ca.key"))


def refusal_of(backup: Entry, failure: Failure, origin: Origin | None = None) -> Finding:
    code = machine_codes.known(failure.code)
    return code.error(f"{backup.id.text}: {failure.message}; nothing was changed", origin, code.cure)


def check_age(backup: Entry, header: Mapping[str, Any], kubernetes: Version) -> list[Finding]:
    if header["kubernetes"] and kubernetes.minor - int(header["kubernetes"].split(".")[1]) > 1:
        message = f"{backup.id.text} is of Kubernetes {header['kubernetes']}, and the master has {kubernetes}"
        return [BACKUP_OLD.warning(message, hint=BACKUP_OLD.cure)]
    return []
