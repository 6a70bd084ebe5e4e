"""`trustygen backup` against the local cloud, whose master answers as a real one reports."""

import json
import time

import pytest

import trustygen
from tests.cluster.fleet.cloud import OWN_ACCOUNT, PROJECT, SPEC, ZONE, codes, outcome
from trustygen.agent.backup import archive
from trustygen.agent.backup.request import KEY, MADE_FOR_KEY
from trustygen.cluster.backup import requests, restore
from trustygen.cluster.deploy.backup_request import Request
from trustygen.cluster.fleet import lock
from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.storage import Storage
from trustygen.lab.localcloud.buckets import VIEWER_ROLE, WRITER_ROLE

OLD, NEW = "20260101T000000Z-0123abcd", "20260102T000000Z-0123abcd"
OTHER_KEY = b"-----BEGIN PRIVATE KEY-----\nb3RoZXI=\n-----END PRIVATE KEY-----\n"


@pytest.fixture
def backed(demo, cloud, monkeypatch):
    """A running cluster with backups. `asked` has each request, and whether the master had it from its boot."""
    cloud.asked, cloud.answer, cloud.newest, report = (
        {},
        f"done - {NEW}",
        f"{NEW} {int(time.time()) - 600}",
        cloud.report,
    )

    def report_backups(machine, state, *lines):
        if machine.name == "demo-master":
            lines += (f"backup {cloud.newest} 3600",)
            if (request := Request.read(machine.metadata)) and cloud.answer:
                cloud.asked.setdefault(request, "trustygen/report" not in machine.guest_attributes)
                lines += (f"backup-request {request.id} {cloud.answer}",)
        report(machine, state, *lines)

    cloud.report = report_backups
    monkeypatch.setattr(requests, "GRACE_SECONDS", 0)
    assert outcome(demo.json("up", "--yes")) == (0,)
    for name in (OLD, NEW):
        store(demo, cloud, name)
    cloud.compute.writes.clear()
    return cloud


def store(demo, cloud, name, key=None, change=bytes, folder=f"{PROJECT}/", **header):
    keys = archive.Keys(key or (demo.folder / "secrets/ca.key").read_bytes())
    description = {"id": name, "kubernetes": "v1.33.1", "etcd": "3.5", "encryption": ""} | header
    (demo.folder / "snapshot").write_bytes(b"data" * 5000)
    archive.seal(keys, description, str(demo.folder / "snapshot"), str(demo.folder / "sealed"))
    cloud.bucket.put(f"prefix/backups/demo/{folder}{name}.backup", change((demo.folder / "sealed").read_bytes()))


def lose_master_and_disk():
    compute = Compute(PROJECT, ZONE)
    compute.delete(compute.path("zone", "instances", "demo-master"))
    compute.delete(compute.path("zone", "disks", "demo-master-pd"))


def test_only_a_master_with_backups_gets_the_scope(demo, backed):
    assert [m.name for m in backed.machines if any("read_write" in scope for scope in m.scopes)] == ["demo-master"]
    demo.spec(SPEC + "master: {backup: false}")
    assert (
        outcome(demo.json("backup", "now")) == outcome(demo.json("backup", "restore", "latest")) == (1, "backups-off")
    )


def test_now_list_and_status(demo, backed):
    assert demo.json("backup", "now")["id"] == NEW
    assert Request.read(backed.master.metadata) is None
    backed.bucket.put("prefix/backups/demo/20260103T000000Z-0123abcd-upgrade.backup", b"")
    backed.bucket.put("prefix/backups/demo/20269999T000000Z-0123abcd.backup", b"no such date")
    listed = demo.json("backup", "list")["backups"]
    assert [(b["kubernetes"], b["reason"]) for b in listed] == [("v1.33.1", None)] * 2 + [(None, "upgrade")]
    assert f"newest backup: {NEW}, 10m old" in demo.run("status").stdout
    backed.newest, backed.answer = f"{OLD} {int(time.time()) - 7300}", "failed backup-failed the disk is full"
    assert outcome(demo.json("backup", "now")) == (4, "backup-failed")
    assert outcome(demo.json("status")) == (0, "backup-overdue")
    del backed.bucket.bindings[WRITER_ROLE]
    assert outcome(demo.json("up", "--dry-run", OWN_ACCOUNT)) == (0, "bucket-unwritable")


def test_an_unfit_backup_is_refused_before_anything_changes(demo, backed):
    for code, fault in [
        ("backup-damaged", {"change": lambda data: data[:-1]}),
        ("backup-damaged", {"change": lambda data: b""}),
        ("backup-damaged", {"change": lambda data: data.replace(b"v1.33.1", b"v1.33.2")}),
        ("backup-damaged", {"id": OLD}),
        ("backup-foreign", {"key": OTHER_KEY}),
        ("backup-foreign", {"encryption": "ab" * 16}),
        ("backup-too-new", {"kubernetes": "v1.34.0"}),
        ("backup-too-new", {"change": lambda data: data.replace(b'"format": 1', b'"format": 2')}),
    ]:
        store(demo, backed, NEW, **fault)
        assert outcome(demo.json("backup", "restore", "latest", "--yes")) == (1, code), fault
    assert outcome(demo.json("backup", "restore", "../x", "--yes")) == (1, "no-such-backup")
    assert outcome(demo.json("backup", "restore", OLD)) == (1, "not-confirmed")
    assert "since 2026-01-01 00:00:00 UTC" in demo.run("backup", "restore", OLD, "--dry-run").stdout
    assert not backed.compute.writes and not backed.asked


def test_a_restore_onto_the_running_master_applies_nothing_else(demo, backed):
    store(demo, backed, "20260103T000000Z-0123abcd-replaced")
    before = dict(backed.master.metadata)
    assert outcome(demo.json("backup", "restore", "latest", "--yes", "--set", "log_level=4")) == (0,)
    assert [(request.backup, request.rebuilds) for request in backed.asked] == [(NEW, False)]
    assert backed.master.metadata == before


def test_a_lost_master_is_made_again_even_after_an_interruption(demo, backed):
    lose_master_and_disk()
    assert "trustygen backup restore latest" in demo.json("up", "--yes")["findings"][0]["hint"]
    store(demo, backed, NEW, etcd="3.6")
    assert outcome(demo.json("backup", "restore", NEW, "--yes")) == (1, "backup-too-new")
    backed.answer = "running - fetching"
    assert outcome(demo.json("backup", "restore", OLD, "--yes", "--timeout", "0")) == (5, "wait-timed-out")
    assert list(backed.asked.values()) == [True]
    assert outcome(demo.json("backup", "now")) == outcome(demo.json("up", "--yes")) == (1, "restore-unfinished")
    backed.answer = "done -"
    assert outcome(demo.json("backup", "restore", OLD, "--yes")) == (0,)
    assert not {"kube-secrets", KEY, MADE_FOR_KEY} & backed.master.metadata.keys()
    assert demo.json("diff")["changed"] is False


def test_no_empty_cluster_is_founded_on_the_blank_disk_of_an_interrupted_restore(demo, backed):
    lose_master_and_disk()
    backed.answer = "failed restore-failed x"
    assert demo.json("backup", "restore", OLD, "--yes")["status"] == 4
    backed.report(backed.master, "failed pod/etcd restore-failed x")
    assert outcome(demo.json("replace", "demo-master", "--yes")) == (1, "restore-unfinished")
    assert outcome(demo.json("up", "--yes", "--set=master.machine_type=e2-standard-8")) == (1, "restore-unfinished")
    backed.compute.instances.remove("demo-master")
    backed.compute.writes.clear()
    assert ("restore-unfinished" in outcome(demo.json("up", "--yes")), backed.compute.writes) == (True, [])

    backed.answer = "done -"
    assert outcome(demo.json("backup", "restore", OLD, "--yes")) == (0,)
    backed.compute.instances.remove("demo-master")
    assert outcome(demo.json("up", "--yes")) == (0,)


def test_everything_comes_back_from_the_bucket(demo, backed):
    assert demo.run("down", "--yes", "--delete-disk", "--delete-releases").exit_code == 0
    assert outcome(demo.json("up", "--dry-run")) == (0, "backups-unused")
    assert outcome(demo.json("backup", "restore", "latest", "--yes")) == (0,)
    assert (list(backed.asked.values()), len(backed.nodes())) == ([True], 3)


def test_a_managed_account_may_write_only_its_own_backups(demo, cloud):
    del cloud.bucket.bindings[WRITER_ROLE]
    assert outcome(demo.json("up", "--yes")) == (0,)
    master = {f"serviceAccount:{cloud.master.service_account}"}
    folders = (f"demo/{PROJECT}/", "demo/", "demo/other/", "demo2/", "../releases/")
    names = [f"prefix/backups/{folder}{NEW}.backup".replace("backups/../", "") for folder in folders]
    assert [cloud.bucket.members_for([WRITER_ROLE], name) for name in [None, *names]] == [master] * 3 + [set()] * 3
    assert [master <= cloud.bucket.members_for([VIEWER_ROLE], name) for name in names[2:4]] == [True, False]


def chosen(demo, *options):
    """The id that a restore would take, or its error."""
    report = demo.json("backup", "restore", *options, "--dry-run")
    return outcome(report)[1] if report["status"] else report["backup"]["id"]


@pytest.mark.parametrize("is_lost", [False, True])
@pytest.mark.parametrize(("answer", "code"), [("failed restore-failed x", "restore-failed"), (None, "wait-timed-out")])
def test_a_restore_that_fails_is_withdrawn(demo, backed, is_lost, answer, code):
    if is_lost:
        lose_master_and_disk()
    backed.answer = answer
    assert outcome(demo.json("backup", "restore", OLD, "--yes", "--timeout", "0"))[1:] == (code,)
    assert (KEY in backed.master.metadata, MADE_FOR_KEY in backed.master.metadata) == (False, is_lost)
    backed.answer = "done -"
    assert demo.json("backup", "restore", OLD, "--yes")["makes_master"] == is_lost
    assert not {KEY, MADE_FOR_KEY} & backed.master.metadata.keys()


def test_a_restore_that_cannot_start_the_master_is_withdrawn(demo, backed, monkeypatch):
    def refuse(*arguments, **options):
        raise trustygen.OperationError(lock.LOCK_LOST.error("lost"))

    compute = Compute(PROJECT, ZONE)
    compute.change("POST", compute.path("zone", "instances", "demo-master", "stop"))
    monkeypatch.setattr(restore, "stage", refuse)
    assert outcome(demo.json("backup", "restore", OLD, "--yes")) == (3, "lock-lost")
    assert KEY not in backed.master.metadata


@pytest.mark.parametrize("command", [("up", "--yes"), ("inject", "--instance=demo-master", "--role=master")])
@pytest.mark.parametrize("is_released", [False, True])
def test_no_other_command_sets_off_a_restore_that_was_left_behind(demo, backed, command, is_released):
    released = {"format": 1, "action": "restore", "backup": OLD, "rebuilds": True, "id": "0123456789ab"}
    compute = Compute(PROJECT, ZONE)
    if not is_released:  # the command was interrupted before it could start the master
        compute.change("POST", compute.path("zone", "instances", "demo-master", "stop"))
    backed.master.metadata |= {KEY: json.dumps(released)} if is_released else Request("restore", OLD).metadata
    assert demo.run(*command).exit_code == 0
    assert KEY not in backed.master.metadata and not backed.asked


def test_latest_does_not_guess_between_clusters_that_were_founded_in_turn(demo, backed):
    assert demo.run("down", "--yes", "--delete-disk").exit_code == 0
    assert f"backup restore {NEW}`" in demo.json("up", "--yes")["findings"][0]["hint"]
    store(demo, backed, "20260103T000000Z-eeeeeeee")
    (finding,) = demo.json("backup", "restore", "latest", "--yes")["findings"]
    assert finding["code"] == "backup-ambiguous" and f"backup restore {NEW}`" in finding["hint"]
    assert not backed.asked
    backed.bucket.put(f"prefix/backups/demo/{PROJECT}/20260104T000000Z-0123abcd.restore", b"")
    assert chosen(demo, "latest") == NEW
    store(demo, backed, "20260105T000000Z-eeeeeeee")  # that restore failed, or a third founding followed
    assert chosen(demo, "latest") == "backup-ambiguous"


def test_another_projects_backups_are_restored_only_on_purpose(demo, backed):
    theirs = "20260103T000000Z-0123abcd"
    store(demo, backed, theirs, folder="other/")
    assert [backup["id"] for backup in demo.json("backup", "list")["backups"]] == [OLD, NEW]
    assert (chosen(demo, "latest"), chosen(demo, theirs)) == (NEW, "no-such-backup")
    assert outcome(demo.json("backup", "restore", "latest", "--from-project=other", "--yes")) == (0,)
    assert [(request.backup, request.project) for request in backed.asked] == [(theirs, "other")]


def test_the_released_versions_backups_are_listed_and_restored(demo, backed):
    earlier, later = "20251231T000000Z-0123abcd", "20260103T000000Z-0123abcd"
    store(demo, backed, earlier, folder="")
    assert [backup["project"] for backup in demo.json("backup", "list")["backups"]] == [None, PROJECT, PROJECT]
    assert chosen(demo, "latest") == NEW
    assert outcome(demo.json("backup", "restore", earlier, "--yes")) == (0,)
    assert [(request.backup, request.project) for request in backed.asked] == [(earlier, "")]
    store(demo, backed, later, folder="")  # by a copy of the cluster in another project, perhaps
    assert chosen(demo, "latest") == "backup-ambiguous"
    assert chosen(demo, "latest", "--from-project=other") == later


def test_namesakes_in_two_projects_share_neither_releases_nor_a_lock(demo, backed):
    def releases():
        return {name for name in backed.bucket.objects if "/releases/" in name}

    ours = releases()
    for project in ("other", "null"):
        assert demo.run("stage", f"--set=gce.project={project}").exit_code == 0
    theirs = releases() - ours
    with lock.Lock(Storage("gs://bucket/prefix"), "demo", "up", PROJECT).held():
        assert outcome(demo.json("down", "--yes")) == (3, "locked")
    with lock.Lock(Storage("gs://bucket/prefix"), "demo", "up", "other").held():
        report = demo.json("down", "--yes", "--delete-releases")
    assert (releases(), len(theirs), len(report["kept_releases"])) == (theirs, 2 * len(ours), len(ours))


def test_a_restore_forgets_no_node_that_runs_in_a_zone_that_the_spec_lacks(demo, backed):
    backed.events.append(("boot", backed.add("elsewhere", address="10.0.0.99", zone="us-central1-f").name))
    backed.events.append(("boot", "demo-pool-web-gone"))
    assert outcome(demo.json("backup", "restore", OLD, "--yes")) == (0,)
    assert backed.seen("forget") == ["demo-pool-web-gone"]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [(f"master.backup.every={text}", ["bad-value"]) for text in ("10", "59s", "31d", "1.5h", "hourly")]
    + [("master.backup.keep=0", ["bad-value"]), ("master.backup.every=1h 30m", []), ("master.backup={}", [])]
    + [("master.backup=hourly", ["bad-value"]), ("master.backup=[1h]", ["bad-value"])],
)
def test_the_key(demo, setting, expected):
    assert [
        code for code in codes(demo.json("check", "--set", setting)) if "backup" in code or "bad" in code
    ] == expected


@pytest.mark.parametrize(
    ("settings", "keep"),
    [
        ([], 48),
        (["=true"], 48),
        (["=null"], 48),
        (["=false"], None),
        ([".keep=2", "=No"], None),
        (["=off", ".keep=2"], 2),
    ],
)
def test_backups_are_on_unless_they_are_false(project, settings, keep):
    build = trustygen.build(role="master", overrides=[f"master.backup{setting}" for setting in settings])
    assert (build.cluster.backup and build.cluster.backup.keep, list(build.warnings)) == (keep, [])


def test_init_asks_for_backups(project):
    assert project.run("init", "--set", "master.disk_gb=30").exit_code == 0
    master = trustygen.build(role="master").cluster.master
    assert (master.backup.every, master.backup.keep, master.disk_gb) == (3600, 48, 30)
