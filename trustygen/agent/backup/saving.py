"""Takes backups, sends them to the bucket, and removes old ones."""

import hashlib
import json
import os

from ..base.keyring import RETIRED
from ..base.machine import MASTER_DISK, Machine
from ..base.releases import keyring_of
from ..base.system import Failure, log, read_text, remove, write_file
from ..clients.web import Unreachable
from ..datastore import encryption, etcd, snapshots
from . import archive, history
from .archive import BackupId, Keys
from .bucket import Bucket

_SEALED = MASTER_DISK + "/.outgoing-backup"
_BACKED_UP_AFTER = MASTER_DISK + "/backed-up-after"  # the last rotation that a backup has followed


def keys_of(machine: Machine) -> Keys:
    return Keys(*keyring_of(machine).ever("ca.key"))


def lineage_of(machine: Machine) -> str:
    return hashlib.sha256(etcd.known_cluster_id(machine).encode()).hexdigest()[:8]


def back_up(machine: Machine, reason: str = "") -> BackupId:
    began = machine.clock.uptime()
    # A restore raises the revision through the record of the last compaction. This removes nothing, and makes one.
    etcd.client(machine).request("POST", "/v3/kv/compaction", b'{"revision": 1, "physical": true}')
    retired, snapshot, bucket = _retired_keys(machine), snapshots.take(machine), Bucket(machine)
    backup = BackupId.new(bucket.listing().next_time(machine.clock.uptime() - began), lineage_of(machine), reason)
    _send(machine, bucket, backup, snapshot, machine["KUBERNETES_VERSION"], etcd.data_minor(machine))
    if retired:
        write_file(machine.path(_BACKED_UP_AFTER), retired)
    return backup


def lacks_backup_since_rotation(machine: Machine) -> bool:
    """The backups from before one open with keys that may have leaked, so their owner will want to delete them."""
    return _retired_keys(machine) not in ("", read_text(machine.path(_BACKED_UP_AFTER)))


def _retired_keys(machine: Machine) -> str:
    retired = keyring_of(machine).files.get(RETIRED + "ca.crt")
    return hashlib.sha256(retired).hexdigest() if retired else ""


def send_upgrade_snapshot(machine: Machine) -> None:
    """Send the snapshot that was saved before an upgrade, if it has not been sent."""
    note = json.loads(read_text(machine.path(etcd.UNSENT_SNAPSHOT)) or "{}")
    if note and os.path.exists(note["path"]):
        try:
            bucket = Bucket(machine)
        except Unreachable as error:
            raise Failure("backup-failed", "the metadata server does not answer: {}".format(error)) from error
        # It may have waited since the boot, and later backups may have gone ahead of it.
        age = min(max(0, machine.clock.time() - os.path.getmtime(note["path"])), machine.clock.uptime())
        backup = BackupId.new(bucket.listing().now - age, lineage_of(machine), archive.UPGRADE)
        _send(machine, bucket, backup, note["path"], note["kubernetes"], note["etcd"])
    remove(machine.path(etcd.UNSENT_SNAPSHOT))


def _send(machine: Machine, bucket: Bucket, backup: BackupId, snapshot: str, kubernetes: str, etcd_minor: str) -> None:
    sealed = machine.path(_SEALED)
    description = {
        "id": backup.text,
        "kubernetes": kubernetes,
        "etcd": etcd_minor and "3." + etcd_minor,
        "encryption": "".join(encryption.fingerprints(machine)[:1]),
    }
    try:
        remove(sealed)
        snapshots.require_room(machine, os.path.getsize(snapshot))
        archive.seal(keys_of(machine), description, snapshot, sealed)
        bucket.upload(backup, sealed)
    except OSError as error:
        raise Failure("backup-failed", "cannot write the backup: {}".format(error)) from error
    finally:
        remove(sealed)
    log("backup {} is in the bucket".format(backup.text))


def remove_old(machine: Machine, newest: BackupId) -> None:
    """Call it only once `newest` is safe."""
    bucket = Bucket(machine)
    listing = bucket.listing()
    for old in history.expired(listing.entries, newest.lineage, machine.number("BACKUP_KEEP"), listing.now):
        if old.id.text != newest.text:
            bucket.delete(old.name)
