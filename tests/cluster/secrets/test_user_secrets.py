"""`secrets add`, `secrets remove`, and the key for encrypt_secrets."""

import json
import os
from pathlib import Path

import pytest

import trustygen
from tests.cluster.secrets.support import changed, contents, outcome
from trustygen.cluster.secrets import folder as disk
from trustygen.cluster.secrets.store import open_secrets
from trustygen.cluster.secrets.throwaway import throwaway_secrets
from trustygen.cluster.secrets.user import LARGEST_SECRET_BYTES, add_secret, remove_secret
from trustygen.cluster.secrets.value import parse_value
from trustygen.compiler.pipeline import load_cluster

ENCRYPT = "--set=encrypt_secrets=true"
SPEC = """
name: demo
master: {names: [api.example.com, 203.0.113.7]}
pools: {web: {}, db: {}}
files:
  - {path: /etc/one, secret: one, pools: [web], roles: [node]}
  - {path: /etc/two, secret: two}
gce: {bucket: gs://bucket}
"""


def add(project, name, content, *options):
    return project.json("secrets", "add", name, project.write("../input", content), *options)


def test_the_master_gets_the_exact_bytes_of_the_secrets_and_nodes_metadata_none(project, secrets, folder):
    project.spec(SPEC)
    binary = b"\xef\xbb\xbf\r\n" + bytes(range(256))
    assert add(project, "one", binary)["groups"] == ["node-web"]
    assert project.run("secrets", "add", "two", "-", stdin=b"old").exit_code == 0
    assert add(project, "two", b"new\n")["replaced"] is True
    assert add(project, "unused", b"x")["groups"] == []
    cluster = load_cluster()[0]
    values = {g.name: parse_value(open_secrets(cluster, folder).value_for(cluster, g)) for g in cluster.groups}
    assert {name: {k: v for k, v in files.items() if k.startswith("user.")} for name, files in values.items()} == {
        "master": {"user.one": binary, "user.two": b"new\n", "user.unused": b"x"},
        "node-db": {},
        "node-web": {},
    }
    assert project.json("secrets", "status")["user_secrets"] == ["one", "two", "unused"]
    assert disk.exposed(folder) == []


def test_a_missing_secret_is_named_at_its_line_and_build_needs_none(project, secrets):
    project.spec(SPEC)
    add(project, "one", b"1")
    assert project.json("build")["status"] == 0
    result = project.run("export", "metadata", "--role=master")
    assert (result.exit_code, result.stderr.count("error[secret-missing]")) == (1, 1)
    assert "cluster.yaml:6" in result.stderr
    assert "trustygen secrets add two FILE" in result.stderr


@pytest.mark.parametrize(
    ("name", "file"),
    [
        *((name, "good") for name in ("", "../up", "a b", ".hidden", "x" * 64, "é", "line\n", "TAKEN")),
        *(("name", file) for file in ("empty", "hunter2", ".", "/dev/zero", "large")),
    ],
)
def test_bad_input_changes_nothing(project, cluster, secrets, folder, name, file):
    add_secret(cluster, folder, "taken", b"x")
    for path, size in (("good", 1), ("empty", 0), ("large", LARGEST_SECRET_BYTES + 1)):
        project.write(path, b"x" * size)
    before, report = contents(folder), project.json("secrets", "add", name, file)
    assert (outcome(report), contents(folder)) == ((1, ["bad-secret"]), before)
    assert "hunter2" not in str(report)


def test_the_largest_secret_fits_and_two_of_them_do_not(project, secrets):
    project.spec(SPEC)
    add(project, "one", b"1")
    add(project, "two", b"x" * LARGEST_SECRET_BYTES)
    assert outcome(project.json("export", "metadata", "--role=master")) == (0, [])
    project.write("large", b"x" * LARGEST_SECRET_BYTES)
    assert outcome(project.json("secrets", "add", "one", "large")) == (1, ["secrets-too-large"])
    assert Path("secrets/user.one").read_bytes() == b"1"
    project.write("secrets/user.one", b"x" * LARGEST_SECRET_BYTES)
    assert outcome(project.json("export", "metadata", "--role=master")) == (1, ["secrets-too-large"])
    add(project, "one", b"x" * (LARGEST_SECRET_BYTES - 1))


def test_removal_leaves_the_folder_as_it_was(project, secrets, folder):
    before = contents(folder)
    project.spec(SPEC)
    add(project, "one", b"1")
    assert outcome(project.json("secrets", "remove", "one")) == (1, ["secret-in-use"])
    assert outcome(project.json("secrets", "remove", "one", "--set=files=[]")) == (0, [])
    assert changed(before, contents(folder)) == {"revisions"}
    assert contents(folder).keys() == before.keys()
    assert outcome(project.json("secrets", "remove", "ca.key")) == (1, ["secret-missing"])


def test_an_interrupted_removal_is_finished_by_the_next_run(cluster, secrets, folder, monkeypatch):
    add_secret(cluster, folder, "one", b"1")

    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "unlink", lambda path, **options: path.name == "user.one" and interrupt())
        remove_secret(cluster, folder, "one")
    assert open_secrets(cluster, folder).user == {}
    assert not (folder / "user.one").exists()


def test_a_lost_secret_is_an_error_that_adding_it_again_mends(project, secrets, folder):
    add(project, "one", b"1")
    (folder / "user.one").unlink()
    assert outcome(project.json("secrets", "status")) == (1, ["secrets-damaged"])
    assert outcome(add(project, "one", b"1")) == outcome(project.json("secrets", "status")) == (0, [])


def test_adding_needs_the_clusters_own_folder(project, cluster, folder):
    assert outcome(add(project, "one", b"1")) == (1, ["no-secrets"])
    project.run("secrets", "init")
    assert outcome(add(project, "one", b"1", "--set=name=other")) == (1, ["wrong-secrets"])


def test_the_key_is_made_once_for_an_existing_folder_and_kept(project, secrets, folder):
    add(project, "one", b"1")
    before = contents(folder)
    exported = project.json("export", "metadata", "--role=master", "--set=gce.bucket=gs://bucket", ENCRYPT)
    assert outcome(exported) == (1, ["secret-missing"])
    assert project.json("secrets", "init", ENCRYPT)["written"] == ["encryption.json"]
    assert changed(before, contents(folder)) == {"encryption.json", "index.json", "revisions"}
    key = (folder / "encryption.json").read_bytes()
    for command in (["init", ENCRYPT], ["renew", ENCRYPT], ["init"], ["renew"], ["init", "--set=master.names=x"]):
        assert project.json("secrets", *command)["status"] == 0
    project.run("secrets", "init")
    cluster = load_cluster((), ["encrypt_secrets=true"])[0]
    opened = open_secrets(cluster, folder)
    assert [parse_value(opened.value_for(cluster, g)).get("encryption.json") for g in cluster.groups] == [key, None]
    assert opened.user == {"one": b"1"}


@pytest.mark.parametrize("damage", [os.unlink, lambda path: path.write_text("[]"), lambda path: path.write_text("{")])
def test_a_lost_key_is_never_replaced(project, cluster, folder, damage):
    project.run("secrets", "init", ENCRYPT)
    damage(folder / "encryption.json")
    before = contents(folder)
    for command in ("init", "renew"):
        assert outcome(project.json("secrets", command, ENCRYPT)) == (1, ["secrets-damaged"])
    assert contents(folder) == before


def test_a_key_copied_into_the_folder_is_adopted(project, secrets, folder, tmp_path):
    other = throwaway_secrets(load_cluster((), ["encrypt_secrets=true"])[0], tmp_path / "other/secrets")
    key = other.files["encryption.json"]
    (folder / "encryption.json").write_bytes(key.replace(b"\n", b"\r\n"))
    project.run("secrets", "init", ENCRYPT)
    assert (folder / "encryption.json").read_bytes() == key


def test_throwaway_secrets_follow_the_spec_and_leave_the_real_ones_alone(project, cluster, secrets, tmp_path):
    before, folder = contents(project.folder), tmp_path / "rehearsal/secrets"
    first = throwaway_secrets(cluster, folder)
    assert contents(project.folder) == before
    project.spec(SPEC + "encrypt_secrets: true\n")
    second = throwaway_secrets(load_cluster()[0], folder)
    assert first.fingerprint == second.fingerprint != secrets.fingerprint
    assert (json.loads(second.user["one"]), "encryption.json" in second.files) == ({"placeholder": "one"}, True)


def test_the_python_api(project, cluster, folder):
    build = trustygen.build(role="node")
    trustygen.init_secrets(build)
    for name in ("one", "two"):
        trustygen.add_secret(build, name, b"1")
    trustygen.remove_secret(build, "one", "secrets")
    assert open_secrets(cluster, folder).user == {"two": b"1"}
