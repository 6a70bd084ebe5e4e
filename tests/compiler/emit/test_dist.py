import hashlib
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import trustygen
from tests.output import written_files
from trustygen.compiler.emit.dist import read_dist

SPEC = """
gce: {bucket: gs://bucket/prefix}
pools: {default: {}, web: {}}
files: [{path: /etc/motd, content: "Zürich\\n"}]
artifacts: {cni: {path: cni.tgz}}
"""


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def built(project):
    project.spec(SPEC)
    project.write("cni.tgz", b"plugins")
    assert project.run("build").exit_code == 0
    return project.folder / "dist"


def test_an_empty_folder_builds_a_master(project):
    result = project.run("build", "--role", "master")
    assert result.exit_code == 0
    assert result.stdout.splitlines()[-1].startswith("Next: trustygen stage")
    assert sorted(tree(project.folder)) == [
        f"dist/master/{name}"
        for name in ("cloud-config.yaml", "metadata.json", "release.tar.gz", "release.tar.gz.sha256", "settings.json")
    ]


def test_the_release_holds_every_file_of_the_user_data_and_the_programs(built):
    user_data = (built / "node-web/cloud-config.yaml").read_bytes()
    written = written_files(user_data)
    del written["/var/lib/trustygen/delivered"]
    with tarfile.open(built / "node-web/release.tar.gz") as archive:
        members = {member.name: (archive.extractfile(member).read(), member.mode) for member in archive}
    files = {name[5:]: member for name, member in members.items() if name.startswith("files/")}
    assert files.items() >= written.items()
    assert {path.rpartition("/")[0] for path in files.keys() - written.keys()} == {"/opt/trustygen"}
    assert members["cloud-config.yaml"][0] == user_data
    assert hashlib.sha256(members["files.list"][0]).hexdigest()[:16].encode() in user_data.splitlines()[1]


def test_the_metadata_names_the_release(built):
    subprocess.run(["sha256sum", "--check", "--quiet", "release.tar.gz.sha256"], cwd=built / "master", check=True)
    digest = hashlib.sha256((built / "master/release.tar.gz").read_bytes()).hexdigest()
    items = {item["key"]: item["value"] for item in json.loads((built / "master/metadata.json").read_text())["items"]}
    assert list(items) == ["user-data", "kube-env"]
    assert (
        f"RELEASE_URL: 'gs://bucket/prefix/releases/{digest}.tar.gz'\nRELEASE_SHA256: '{digest}'" in items["kube-env"]
    )


def test_folder_time_umask_and_locale_change_no_byte(built, tmp_path):
    other = tmp_path / "elsewhere" / "deeper"
    other.mkdir(parents=True)
    for name in ("cluster.yaml", "cni.tgz"):
        (other / name).write_bytes((built.parent / name).read_bytes())
        os.utime(other / name, (1, 1))
    settings = {"TZ": "Pacific/Chatham", "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONHASHSEED": "7", "USER": "someone"}
    environment = {**os.environ, **settings, "PYTHONPATH": str(Path(trustygen.__file__).parent.parent)}
    command = [sys.executable, "-m", "trustygen", "build"]
    subprocess.run(command, cwd=other, env=environment, umask=0o077, check=True, capture_output=True)
    assert tree(other / "dist") == tree(built)


def test_a_build_reads_back(built):
    assert sorted(read_dist(built), key=str) == sorted(trustygen.build().bundles, key=str)


@pytest.mark.parametrize("name", ["cloud-config.yaml", "metadata.json", "release.tar.gz", "release.tar.gz.sha256"])
def test_a_changed_build_is_refused(built, name):
    path = built / "master" / name
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(trustygen.InputError) as caught:
        read_dist(built)
    assert caught.value.findings[0].code == "damaged-build"


def test_a_removed_pool_leaves_the_output_and_other_things_stay(built, project):
    project.write("dist/notes.txt", "mine")
    project.spec("name: other")
    assert project.run("build", "--role", "node").exit_code == 0
    assert sorted(path.name for path in built.iterdir()) == ["master", "node", "notes.txt"]


def test_a_users_folder_is_never_replaced(project):
    project.write("master/thesis.txt", "years of work")
    report = project.json("build", "-o", ".")
    assert (report["status"], report["findings"][0]["code"]) == (1, "foreign-output")
    assert list(tree(project.folder)) == ["master/thesis.txt"]


def test_a_failed_write_leaves_the_earlier_build_whole(built, project, monkeypatch):
    project.write("dist/notes.txt", "so that the folder cannot be exchanged whole")
    before, rename = tree(built), Path.rename

    def rename_until_the_last(source, target):
        if source.parent.name == "new" and source.name == "node-web":
            raise OSError(28, "No space left on device")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", rename_until_the_last)
    report = project.json("build", "--set", "log_level=5")
    assert (report["status"], report["findings"][0]["code"]) == (3, "cannot-write")
    assert tree(built) == before


def test_a_wrong_spec_leaves_the_earlier_build(built, project):
    before = tree(built)
    assert project.run("build", "--set", "components.etcd.cpurequest=lots").exit_code == 1
    assert tree(built) == before
