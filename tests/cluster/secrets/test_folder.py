import base64
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.cluster.secrets.support import changed, contents, outcome
from trustygen.cluster.secrets import pki
from trustygen.cluster.secrets.rotation import advance, begin_rotation
from trustygen.cluster.secrets.store import import_secrets, init_secrets, open_secrets, renew_secrets
from trustygen.cluster.secrets.value import parse_value
from trustygen.compiler.pipeline import load_cluster
from trustygen.errors import InputError, OperationError

EXTERNAL = "name: demo\nmaster: {external: 'https://10.0.0.2'}\n"


def test_the_folder_is_private_whatever_the_umask(cluster, folder):
    umask = os.umask(0)
    try:
        init_secrets(cluster, folder)
    finally:
        os.umask(umask)
    assert folder.stat().st_mode & 0o777 == 0o700
    assert {path.stat().st_mode & 0o777 for path in folder.iterdir()} == {0o600}


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_git_sees_only_the_fingerprint(secrets):
    subprocess.run(["git", "init", "-q"], check=True)
    untracked = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], text=True)
    assert untracked.split() == ["cluster.yaml", "demo.ca-fingerprint"]


def test_a_second_init_changes_nothing(project, secrets):
    before = contents(project.folder)
    assert project.json("secrets", "init")["written"] == []
    assert contents(project.folder) == before


def test_no_secret_is_ever_shown(project, cluster, folder):
    commands = [
        ("secrets", name, "--format", style) for name in ("init", "renew", "status") for style in ("text", "json")
    ]
    shown, private = "", set()
    for command in commands:
        shown += project.run(*command).output + repr(init_secrets(cluster, folder))
        private |= {data for name, data in contents(folder).items() if name.endswith((".key", "token"))}
    assert len(private) > 5
    for content in private:
        middle = max(content.replace(b".", b"\n").split(), key=len)
        assert middle.decode() not in shown and base64.b64encode(content).decode()[:60] not in shown


def test_a_fresh_clone_cannot_make_a_second_ca(project, secrets, folder):
    shutil.rmtree(folder)
    for command in ("init", "renew", "status"):
        report = project.json("secrets", command)
        assert outcome(report) == (1, ["no-secrets"])
        assert "already has a CA" in report["findings"][0]["message"]
    assert not folder.exists()


def test_another_cas_folder_is_refused_by_every_command(project, secrets):
    recorded = project.folder / "demo.ca-fingerprint"
    recorded.unlink()
    assert project.json("secrets", "init", "--secrets", "second")["created"]
    before = contents(project.folder)
    for command in ("init", "renew", "status", "scrub"):
        assert outcome(project.json("secrets", command)) == (1, ["wrong-secrets"])
    assert contents(project.folder) == before


def test_two_clusters_do_not_share_a_folder_but_one_can_be_renamed(project, secrets):
    assert outcome(project.json("secrets", "init", "--set", "name=prod")) == (1, ["wrong-secrets"])
    (project.folder / "demo.ca-fingerprint").rename("prod.ca-fingerprint")
    assert project.json("secrets", "init", "--set", "name=prod")["fingerprint"] == secrets.fingerprint


def test_a_lost_fingerprint_is_written_again_and_a_damaged_one_is_not(project, secrets):
    recorded = project.folder / "demo.ca-fingerprint"
    text = recorded.read_text()
    recorded.unlink()
    assert outcome(project.json("secrets", "status")) == (1, ["bad-fingerprint-file"])
    assert project.json("secrets", "init")["written"] == [recorded.name]
    recorded.write_bytes(text.replace("\n", "\r\n").encode())
    assert outcome(project.json("secrets", "status")) == (0, [])
    recorded.write_text(f"<<<<<<< ours\n{text}=======\n{text}>>>>>>> theirs\n")
    assert outcome(project.json("secrets", "init")) == (1, ["bad-fingerprint-file"])


@pytest.mark.parametrize("name", ["ca.key", "etcd-ca.crt", "sa.key", "sa.pub", "index.json"])
def test_what_cannot_be_replaced_is_never_made_again(project, secrets, folder, name):
    path = folder / name
    for damage in (lambda: path.write_bytes(secrets.admin["admin.key"]), lambda: path.write_text("[]"), path.unlink):
        damage()
        before = contents(project.folder)
        for command in ("init", "renew"):
            report = project.json("secrets", command)
            assert outcome(report) == (1, ["secrets-damaged"])
            assert name in report["findings"][0]["message"]
        assert contents(project.folder) == before


def test_damaged_keys_are_all_named_and_the_administrators_are_made_again(project, secrets, folder):
    (folder / "admin.key").unlink()
    (folder / "admin.kubeconfig").write_text("short")
    assert outcome(project.json("secrets", "status")) == (0, [])
    assert (folder / "admin.key").exists() and "client-key-data" in (folder / "admin.kubeconfig").read_text()
    (folder / "sa.pub").unlink()
    (folder / "etcd-ca.key").write_bytes(secrets.files["ca.key"])
    assert len(project.json("secrets", "init")["findings"]) == 2


@pytest.mark.parametrize(("name", "field"), [("secrets/index.json", '"format": '), ("demo.ca-fingerprint", "format: ")])
def test_a_newer_format_is_refused(project, secrets, name, field):
    path = project.folder / name
    path.write_text(path.read_text().replace(field, f"{field}9"))
    assert outcome(project.json("secrets", "init")) == (1, ["newer-format"])


@pytest.mark.parametrize("path", [".", "cluster.yaml"])
def test_a_place_that_holds_other_things_is_left_alone(project, cluster, path):
    before = contents(project.folder), project.folder.stat().st_mode
    assert outcome(project.json("secrets", "init", "--secrets", path)) == (1, ["not-a-secrets-folder"])
    assert (contents(project.folder), project.folder.stat().st_mode) == before


def test_a_careless_copy_is_noticed_and_mended(project, secrets, folder):
    (folder / "ca.key").chmod(0o644)
    (folder / ".gitignore").unlink()
    assert outcome(project.json("secrets", "status")) == (0, ["secrets-exposed"])
    project.run("secrets", "init")
    assert outcome(project.json("secrets", "status")) == (0, [])


@pytest.mark.parametrize("folders", [["secrets"] * 4, ["a", "b", "c", "d"]])
def test_runs_at_once_make_one_ca(project, cluster, folders):
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(init_secrets, cluster, project.folder / name) for name in folders]
    changes = [run.result() for run in runs if not isinstance(run.exception(), InputError)]
    assert len(changes) == folders.count(folders[0])
    assert sum(change.created for change in changes) == len({change.secrets.fingerprint for change in changes}) == 1


@pytest.mark.parametrize("moves", [0, 10, 19, 20, 30, 39])
def test_a_change_that_is_cut_off_leaves_all_the_old_or_all_the_new(cluster, secrets, folder, monkeypatch, moves):
    before = begin_rotation(cluster, folder)
    left, move = iter(range(moves)), Path.replace

    def failing_move(source, target):
        if next(left, None) is None:
            raise OSError("the disk has gone")
        return move(source, target)

    with monkeypatch.context() as patch, pytest.raises(OperationError):
        patch.setattr(Path, "replace", failing_move)
        advance(cluster, before)
    after = open_secrets(cluster, folder)
    replaced = changed(before.files, after.files) & set(pki.CLUSTER_KEYS)
    assert (after.phase, len(replaced)) == (("trust", 0) if moves < 20 else ("issue", 8))
    assert after.kubeconfig_path.read_text() == after.kubeconfig()


def test_nodes_of_an_external_master_get_only_what_was_imported(project, folder):
    project.spec(EXTERNAL)
    assert "no-secrets" in outcome(project.json("secrets", "init"))[1]
    import_secrets(folder, {"node": {"ca.crt": b"theirs", "kubelet-token": b"token"}, "master": {"ca.key": b"key"}})
    assert project.json("secrets", "init")["fingerprint"] is None
    assert project.json("secrets", "status")["imported"] == {"master": ["ca.key"], "node": ["ca.crt", "kubelet-token"]}
    assert "external-secrets" in outcome(project.json("secrets", "renew"))[1]
    cluster = load_cluster((), ())[0]
    value = open_secrets(cluster, folder).value_for(cluster, cluster.groups[0])
    assert parse_value(value) == {"ca.crt": b"theirs", "kubelet-token": b"token"}
    assert not list(project.folder.glob("*.ca-fingerprint"))


def test_imports_join_our_own_files_and_overwrite_nothing_unasked(cluster, secrets, folder):
    import_secrets(folder, {"node": {"extra": b"one", "ca.crt": b"theirs"}})
    for files in ({"extra": b"two"}, {"../extra": b"two"}):
        with pytest.raises(InputError):
            import_secrets(folder, {"node": files})
    opened = open_secrets(cluster, folder)
    assert (opened.imported("node")["extra"], opened.fingerprint) == (b"one", secrets.fingerprint)
    import_secrets(folder, {"node": {"extra": b"two"}}, overwrite=True)
    assert renew_secrets(cluster, folder).secrets.imported("node")["extra"] == b"two"
