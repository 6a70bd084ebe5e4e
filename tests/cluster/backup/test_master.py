"""The master's side of backups and restores."""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import pytest

import trustygen
from tests.cluster.backup.master import Master, encoded
from trustygen.agent.backup import history, request, restore, saving
from trustygen.agent.base.system import Failure
from trustygen.agent.clients.kube import Api
from trustygen.agent.datastore import etcd, snapshots
from trustygen.agent.jobs import prepare_etcd
from trustygen.agent.update.switch import Update
from trustygen.cluster.deploy.backup_request import Request
from trustygen.cluster.secrets.store import open_secrets
from trustygen.lab.localcloud.buckets import WRITER_ROLE
from trustygen.lab.localcloud.machines import STORAGE_READ_SCOPE, STORAGE_WRITE_SCOPE, Machine, Machines
from trustygen.lab.localcloud.metadata import MetadataServer
from trustygen.lab.localcloud.storage import StorageServer

FOLDER = "prefix/backups/demo/local-project/"
YEAR = 365 * 86400


@pytest.fixture(scope="module")
def release(made_secrets):
    build = trustygen.build(made_secrets / "cluster.yaml", role="master", overrides=["master.backup.keep=2"])
    secrets = open_secrets(build.cluster, made_secrets / "secrets")
    return build.bundles[0], secrets.value_for(build.cluster, build.cluster.masters[0])


@pytest.fixture
def master(release, tmp_path, monkeypatch):
    programs = Path(os.environ.get("TRUSTYGEN_TEST_BINARIES", "/nonexistent"), "extra/bin")
    if sys.platform != "linux" or not (programs / "etcd").exists():
        pytest.skip("TRUSTYGEN_TEST_BINARIES has no etcd")
    machines = Machines(instance := Machine("m", scopes=(STORAGE_WRITE_SCOPE,)))
    with MetadataServer(machines) as metadata, StorageServer(machines) as storage:
        master = Master(tmp_path, programs, *release, instance, storage.url)
        master.storage, master.bucket, storage.page_size = storage, storage.create_bucket("bucket"), 2
        master.bucket.viewers.add(f"serviceAccount:{instance.service_account}")
        master.bucket.bindings[WRITER_ROLE] = set(master.bucket.viewers)
        monkeypatch.setenv("GCE_METADATA_HOST", metadata.url.removeprefix("http://"))
        monkeypatch.setattr(etcd, "client", lambda machine: master.client)
        monkeypatch.setattr(etcd, "_is_listening", lambda: master.process is not None)
        monkeypatch.setattr(Api, "as_admin", lambda machine: master)
        try:
            master.found("first")
            master.put("password", "hunter2")
            yield master
        finally:
            master.stop("etcd")


def stored(master):
    return sorted(name.removeprefix(FOLDER).removesuffix(".backup") for name in master.bucket.objects)


def test_the_schedule_keeps_the_newest_and_shows_nothing_of_them(master):
    master.bucket.put(f"{FOLDER}20200101T000000Z-00000000.backup", b"an earlier cluster's")
    master.bucket.put(f"{FOLDER}notes.txt", b"the user's")
    newest = [master.work(later)["backup"].split()[0] for later in (1, 1800, 1800, 3600, 3600)]
    assert len(set(newest)) == 4 and newest[0] == newest[1]
    master.restart_worker()
    assert master.work(60)["backup"].split()[0] == newest[-1]
    assert stored(master) == ["20200101T000000Z-00000000", *newest[-2:], "notes.txt"]
    local = list((master.disk / "scheduled-snapshots").iterdir())
    assert len(local) == 3 and b"hunter2" in local[0].read_bytes()
    assert not [found for found in master.bucket.objects.values() if b"hunter2" in found.content]


def test_a_failed_backup_says_why_and_removes_none(master, monkeypatch):
    master.work()
    master.work(3600)
    before, master.instance.scopes = stored(master), (STORAGE_READ_SCOPE,)
    assert "needs the scope storage-rw" in master.work(3600)["warning"]
    master.instance.scopes = (STORAGE_WRITE_SCOPE,)
    with monkeypatch.context() as patch:
        patch.setattr("trustygen.agent.backup.bucket.digest_of", lambda *_: b"as if damaged on its way")
        assert master.ask("backup")[:2] == ["failed", "backup-failed"]
        patch.setattr(snapshots, "_ETCD_RESERVE", 2**60)
        assert "raise master.disk_gb" in master.ask("backup")[2]
    assert stored(master) == before
    assert "warning" not in master.work(300)


def test_an_emptied_etcd_is_not_backed_up(master):
    master.work()
    master.put("uid", "second")
    master.work(7200)
    assert master.ask("backup")[:2] == ["failed", "etcd-data-lost"]
    with pytest.raises(Failure, match="another cluster"):
        snapshots.take_if_due(master.machine)
    assert len(stored(master)) == 1


def test_a_master_without_backups_takes_a_snapshot_each_hour(master):
    for ahead in (0, 1800, 3700):
        master.machine.clock.ahead = ahead
        snapshots.take_if_due(master.machine)
    assert len(list((master.disk / "scheduled-snapshots").iterdir())) == 2


def test_a_restore_ends_every_watch_and_can_be_undone(master):
    backup = master.ask("backup")[2]
    for _ in range(2):  # the second must pass the first's revision too
        seen = master.put("password", "later")
        assert master.ask("restore", backup) == ["done", "-"]
        assert master.get("password") == "hunter2"
        watch = json.dumps({"create_request": {"key": encoded("password"), "start_revision": seen + 1}}).encode()
        with master.client.stream("POST", "/v3/watch", watch) as reply:
            assert int([json.loads(reply.readline()) for _ in range(2)][1]["result"]["compact_revision"]) > seen
        assert master.put("new", "x") > seen
    master.restart_worker()
    master.work()
    assert master.get("new") == "x"  # an answered request is not repeated
    assert len(list(master.disk.glob("replaced/*/member/snap/db"))) == 2
    assert master.ask("restore", [name for name in stored(master) if name.endswith("replaced")][-1])[0] == "done"
    assert master.get("password") == "later"


def test_a_damaged_backup_touches_nothing(master):
    backup, process = master.ask("backup")[2], master.process
    (found,) = master.bucket.objects.values()
    master.bucket.put(found.name, found.content[:-1])
    assert master.ask("restore", backup)[:2] == ["failed", "backup-damaged"]
    assert master.process is process
    assert not {"restore", "replaced"} & {path.name for path in master.disk.iterdir()}


def test_the_copy_before_an_upgrade_becomes_a_backup(master):
    master.work()
    etcd.note_version(master.machine, "v1.32.1")
    master.stop("etcd")
    etcd.snapshot_before(master.machine, "v1.33.0")
    saving.send_upgrade_snapshot(master.machine)
    (backup,) = (name for name in stored(master) if name.endswith("-upgrade"))
    assert b'"kubernetes": "v1.32.1"' in master.bucket.objects[f"{FOLDER}{backup}.backup"].content
    assert master.ask("restore", backup) == ["done", "-"]
    assert master.get("password") == "hunter2"


def test_default_backups_that_are_forbidden_are_seldom_tried_and_hold_up_an_upgrade(master, release, made_secrets):
    (default,) = trustygen.build(made_secrets / "cluster.yaml", role="master").bundles
    (wanted,) = (file.content.decode() for file in default.files if file.path.endswith("/release.env"))
    master.instance.scopes = (STORAGE_READ_SCOPE,)
    assert "master.backup: false" in master.work()["warning"]
    master.storage.requests.clear()
    for _ in range(15):
        master.work(300)
    assert len([request for request in master.storage.requests if request.method == "PUT"]) == 4

    releases, version = master.root / "var/lib/trustygen/releases", master.machine["KUBERNETES_VERSION"]
    settings = shutil.copytree(releases / release[0].release_id, releases / "next") / "files/etc/trustygen/release.env"
    settings.write_text(wanted.replace(version, "v1.34.0"))
    (master.disk / "format").write_text("1")
    etcd.note_version(master.machine, version)
    with pytest.raises(Failure, match=r"cannot write gs://.*master\.backup: false"):
        Update(master.machine, master, "next", "next")._save_etcd()
    assert not etcd.version_skew(master.machine, version)


def test_an_upgrade_waits_for_its_backup(master, release):
    master.work()
    releases, version = master.root / "var/lib/trustygen/releases", master.machine["KUBERNETES_VERSION"]
    settings = shutil.copytree(releases / release[0].release_id, releases / "next") / "files/etc/trustygen/release.env"
    settings.write_text(settings.read_text().replace(version, "v1.34.0"))
    (master.disk / "format").write_text("1")
    etcd.note_version(master.machine, version)
    update, master.instance.scopes = Update(master.machine, master, "next", "next"), (STORAGE_READ_SCOPE,)
    with pytest.raises(Failure, match="changes the version of Kubernetes: cannot write gs://"):
        update._save_etcd()
    assert not etcd.version_skew(master.machine, version)
    master.instance.scopes = (STORAGE_WRITE_SCOPE,)
    update._save_etcd()
    assert len([name for name in stored(master) if name.endswith("-upgrade")]) == 1


def test_a_namesake_in_another_project_is_left_alone_even_with_the_same_data(master):
    theirs = master.ask("backup")[2]
    master.bucket.put(f"prefix/backups/demo/{theirs}.backup", master.bucket.objects[f"{FOLDER}{theirs}.backup"].content)
    before, master.instance.project = dict(master.bucket.objects), "other"
    for _ in range(3):
        master.work(3600)
    assert before.items() <= master.bucket.objects.items() and len(master.bucket.objects) == 4
    assert "404" in master.ask("restore", theirs)[2]
    for project in ("local-project", ""):
        master.put("password", "later")
        assert master.ask("restore", theirs, project=project) == ["done", "-"]
        assert master.get("password") == "hunter2"


def test_retention_spares_for_a_week_what_there_was_to_choose_from(master):
    choice = {master.ask("backup")[2] for _ in range(2)}
    assert master.ask("restore", max(choice)) == ["done", "-"]
    master.restart_worker()
    later = [master.work(3600)["backup"].split()[0] for _ in range(3)]
    entries = saving.Bucket(master.machine).listing().entries
    assert {entry.id.text for entry in history.regular(entries)} == {*choice, *later[-2:]}
    expired = history.expired(entries, saving.lineage_of(master.machine), 2, time.time() + 8 * 86400)
    assert {entry.id.text for entry in expired} == choice


@pytest.mark.parametrize("jumps", [(YEAR, 0), (-YEAR, -YEAR)], ids=["ahead-and-back", "behind"])
def test_a_jump_of_the_clock_changes_neither_schedule_nor_order_nor_age(master, jumps):
    clock, taken = master.machine.clock, [master.work()["backup"].split()[0]]
    for clock.jump in (*jumps, jumps[-1]):
        name, since, _ = master.work(600)["backup"].split()
        assert name == taken[-1] and 590 < clock.time() - int(since) < 3000
        master.put("password", f"round-{len(taken)}")
        taken.append(master.work(3000)["backup"].split()[0])
        assert stored(master) == taken[-2:]
    local = sorted((master.disk / "scheduled-snapshots").iterdir())
    assert [f"round-{number}".encode() in path.read_bytes() for number, path in enumerate(local, 1)] == [True] * 3


def test_a_backup_that_the_released_version_dated_ahead_counts_from_its_arrival(master):
    master.work()
    ahead = master.bucket.put(f"{FOLDER}20990101T000000Z-{saving.lineage_of(master.machine)}.backup", b"")
    master.restart_worker()
    master.work()
    taken = [master.work(3660)["backup"].split()[0] for _ in range(2)]
    assert stored(master) == taken and ahead.name not in master.bucket.objects


def test_snapshots_on_the_disk_keep_their_pace_and_order_when_the_clock_jumps(master):
    clock, folder = master.machine.clock, master.disk / "scheduled-snapshots"
    folder.mkdir()
    (folder / "20990101T000000Z.db").touch()
    for clock.jump in (YEAR, 0, -YEAR, 0):
        clock.ahead += 3660
        for _ in range(2):
            snapshots.take_if_due(master.machine)
    assert sorted(path.name[:6] for path in folder.iterdir()) == ["000002", "000003", "000004"]


def test_the_snapshot_before_an_upgrade_stays_when_the_clock_has_gone_back(master):
    for minor in range(28, 34):
        etcd.note_version(master.machine, f"v1.{minor}.0")
        etcd.snapshot_before(master.machine, f"v1.{minor + 1}.0")
        os.utime(master.disk / f"snapshots/v1.{minor}.0.db", (time.time() + (40 - minor) * YEAR,) * 2)
    assert sorted(path.name for path in master.disk.glob("snapshots/*")) == [f"v1.{n}.0.db" for n in range(30, 34)]


def test_a_request_that_is_old_or_the_released_versions_or_withdrawn_restores_nothing(master, monkeypatch):
    backup, process = master.ask("backup")[2], master.process
    assert "over an hour old" in master.ask("restore", backup, expires=time.time() - 60)[2]
    released = {"format": 1, "action": "restore", "backup": backup, "rebuilds": True, "id": "0123456789ab"}
    master.instance.metadata[request.KEY] = json.dumps(released)
    assert master.work()["backup-request"].startswith("0123456789ab failed")
    monkeypatch.setattr(restore.Restore, "fence", lambda self: master.instance.metadata.pop(request.KEY))
    assert "withdrawn" in master.ask("restore", backup)[2]
    assert master.process is process


def test_a_restore_that_failed_on_a_full_disk_does_not_begin_when_there_is_room(master, monkeypatch):
    def write_file(path, content, real=request.write_file):
        if path.startswith(str(master.disk)):
            raise OSError("No space left on device")
        real(path, content)

    backup, process = master.ask("backup")[2], master.process
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(request, "write_file", write_file)
        master.ask("restore", backup)
    assert master.work()["backup-request"].split()[1] == "failed" and master.process is process


def test_a_master_that_was_made_for_a_withdrawn_restore_founds_no_empty_cluster(master):
    master.stop("etcd")
    shutil.rmtree(master.disk / "etcd/member")
    master.instance.metadata[request.MADE_FOR_KEY] = "0123456789ab"
    prepare_etcd(master.machine)
    master.work()
    assert master.process is None
    with pytest.raises(Failure, match="database is gone"):
        prepare_etcd(master.machine)


@pytest.mark.parametrize("is_blank", [False, True])
def test_without_data_no_empty_etcd_starts(master, is_blank):
    backup = master.ask("backup")[2]
    master.stop("etcd")
    shutil.rmtree(master.disk / "etcd/member")
    if is_blank:
        for path in etcd.CLUSTER_IDS:
            Path(master.machine.path(path)).unlink()
    else:
        with pytest.raises(Failure, match="trustygen backup restore latest"):
            prepare_etcd(master.machine)
    master.instance.metadata |= Request("restore", "20200101T000000Z-00000000").metadata
    prepare_etcd(master.machine)
    assert "404" in master.work()["backup-request"]
    assert master.process is None
    with pytest.raises(Failure, match="database is gone"):
        etcd.check_data_exists(master.machine)
    assert master.ask("restore", backup) == ["done", "-"]
    assert (master.get("password"), etcd.known_cluster_id(master.machine)) == ("hunter2", "first")


@pytest.mark.parametrize(
    ("where", "calls"),
    [("revision.bump", 0), ("os.rename", 0), ("os.rename", 1), ("remove", 2), ("Restore.finish", 0)],
)
def test_an_interrupted_restore_goes_on(master, monkeypatch, where, calls):
    backup, owner = master.ask("backup")[2], getattr(restore, where.split(".")[0]) if "." in where else restore
    master.put("password", "later")
    real, left = getattr(owner, where.split(".")[-1]), iter(range(calls))

    def interrupt(*arguments):
        if next(left, None) is None:
            patch.setattr(master, "start", lambda job: None)  # a killed process runs no `finally`
            patch.setattr(restore.Restore, "clean_up", lambda self: None)
            raise KeyboardInterrupt
        return real(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, where.split(".")[-1], interrupt)
        master.ask("restore", backup)
    master.stop("etcd")
    prepare_etcd(master.machine)  # as at the next boot
    master.restart_worker()
    assert master.work()["backup-request"].split()[1] == "done"
    assert master.get("password") == "hunter2"
    assert list(master.disk.glob("replaced/*/member/snap/db"))
