"""A backup that the last release sealed is listed, checked and restored. The first release took none."""

from pathlib import Path

from tests.cluster.backup.test_master import master, release  # noqa: F401
from tests.cluster.fleet.cloud import SPEC, outcome
from trustygen.agent.datastore import snapshots

ID = "20260101T000000Z-0123abcd"
# It prints the object's name under the bucket's prefix.
SEALS = """
from pathlib import Path
from trustygen.agent.backup import archive
backup, key, snapshot, sealed = sys.argv[1:]
description = {"id": backup, "kubernetes": "v1.33.1", "etcd": "3.5", "encryption": ""}
archive.seal(archive.Keys(Path(key).read_bytes()), description, snapshot, sealed)
print(archive.folder_of("demo") + backup + archive.SUFFIX, end="")
"""


def store(last_release, bucket, secrets, snapshot):
    sealed = Path(snapshot).with_name("sealed")
    name = last_release.python(SEALS, ID, secrets / "ca.key", snapshot, sealed)
    bucket.put(f"prefix/{name}", sealed.read_bytes())


def test_the_command_line_lists_it_and_finds_it_whole(last_release, project, cloud):
    project.spec(SPEC + "master: {backup: {every: 1h}}")
    last_release.run("secrets init")
    store(last_release, cloud.bucket, project.folder / "secrets", project.write("snapshot", b"data" * 5000))

    listed = project.json("backup", "list")["backups"]
    assert [(backup["id"], backup["kubernetes"]) for backup in listed] == [(ID, "v1.33.1")]
    report = project.json("backup", "restore", "latest", "--dry-run")
    assert (outcome(report)[0], report["backup"]["id"]) == (0, ID)


def test_a_master_restores_it_into_the_real_etcd(last_release, made_secrets, master):  # noqa: F811
    master.call("kv/compaction", revision=1, physical=True)  # as that release did before each backup
    store(last_release, master.bucket, made_secrets / "secrets", snapshots.take(master.machine))
    master.put("password", "later")

    assert master.ask("restore", ID, project="") == ["done", "-"]
    assert master.get("password") == "hunter2"
