"""Restores that fail or warn, and what is left of etcd's data after them."""

from pathlib import Path

import pytest

from tests.cluster.backup.test_commands import NEW, backed, store  # noqa: F401
from tests.cluster.backup.test_master import FOLDER, master, release  # noqa: F401
from tests.cluster.fleet.cloud import outcome
from trustygen.agent.backup import archive, saving
from trustygen.agent.base.system import Failure, write_file
from trustygen.agent.datastore import encryption, snapshots


def upload(master, change=bytes):  # noqa: F811
    """Seal a snapshot of the master's etcd as the backup NEW, without the compaction that a backup begins with."""
    snapshot, sealed = Path(snapshots.take(master.machine)), master.root / "sealed"
    snapshot.write_bytes(change(snapshot.read_bytes()))
    description = {"id": NEW, "kubernetes": "v1.33.1", "etcd": "3.5", "encryption": ""}
    archive.seal(saving.keys_of(master.machine), description, str(snapshot), str(sealed))
    master.bucket.put(f"{FOLDER}{NEW}.backup", sealed.read_bytes())


def assert_untouched(master, process):  # noqa: F811
    assert (master.process, master.get("password")) == (process, "later")
    assert not {"restore", "replaced"} & {path.name for path in master.disk.iterdir()}


def test_an_authentic_backup_that_is_no_database_replaces_nothing(master):  # noqa: F811
    upload(master, lambda snapshot: bytes(4096) + snapshot[4096:])
    master.put("password", "later")
    process = master.process
    assert master.ask("restore", NEW)[:2] == ["failed", "restore-failed"]
    assert_untouched(master, process)


def test_the_data_is_not_replaced_under_an_etcd_that_does_not_stop(master, monkeypatch):  # noqa: F811
    backup, process = master.ask("backup")[2], master.process
    master.put("password", "later")
    master.machine.settings["DEADLINE_PODS"] = "0"
    with monkeypatch.context() as patch:
        patch.setattr(master, "stop", lambda name, grace=None: None)
        state, code, message = master.ask("restore", backup)
    assert (state, code) == ("failed", "restore-failed")
    assert "the control plane does not stop" in message
    assert_untouched(master, process)


def test_a_backup_whose_revision_cannot_be_raised_is_restored_with_a_warning(master):  # noqa: F811
    upload(master)
    master.put("password", "later")
    assert master.ask("restore", NEW)[:2] == ["done", "restore-stale-clients"]
    assert master.get("password") == "hunter2"


def test_etcd_with_encrypted_secrets_is_not_started_without_the_key(master):  # noqa: F811
    encryption.prepare(master.machine)
    write_file(master.machine.path(encryption.REWRITTEN), "digest")
    with pytest.raises(Failure) as caught:
        encryption.prepare(master.machine)
    assert caught.value.code == "secrets-mismatch"


def test_a_backup_two_minors_behind_warns_and_under_strict_is_not_restored(demo, backed):  # noqa: F811
    store(demo, backed, NEW, kubernetes="v1.32.0")
    assert outcome(demo.json("backup", "restore", NEW, "--dry-run")) == (0,)
    store(demo, backed, NEW, kubernetes="v1.31.0")
    assert outcome(demo.json("backup", "restore", NEW, "--dry-run")) == (0, "backup-old-version")
    assert outcome(demo.json("backup", "restore", NEW, "--yes", "--strict")) == (1, "backup-old-version", "strict")
    assert not backed.asked


def test_backups_that_would_never_be_taken_are_not_accepted_in_silence(project):
    project.spec("master: {external: 10.0.0.5, backup: {every: 1h}}")
    assert "backup-unsupported" in outcome(project.json("check"))
    project.spec("master: {external: 10.0.0.5}")
    assert "backup-unsupported" not in outcome(project.json("check"))
