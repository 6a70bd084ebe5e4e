from datetime import timedelta

import pytest

from tests.cluster.secrets.support import changed, contents, outcome
from trustygen.cluster.secrets import pki
from trustygen.cluster.secrets.kubeconfig import server_of
from trustygen.cluster.secrets.store import init_secrets, mark_rolled_out, open_secrets, point_kubeconfig, renew_secrets
from trustygen.compiler.pipeline import load_cluster
from trustygen.errors import InputError

LASTING = {"sa.key", "sa.pub"} | {f"{ca}.{end}" for ca in ("ca", "etcd-ca", "front-proxy-ca") for end in ("crt", "key")}


def token(secrets):
    return secrets.files_for("node")["join-token"]


def accepted(secrets):
    master = secrets.files_for("master")
    return [master["join-token"], *master.get("join-token.previous", b"").split()]


@pytest.fixture
def travel(monkeypatch):
    start = pki.now()
    return lambda days: monkeypatch.setattr(pki, "now", lambda: start + timedelta(days=days))


def test_new_names_are_refused_until_init_reissues_the_api_certificate(project, secrets, folder):
    project.spec("name: demo\nmaster: {names: [api.example.com, new.example.com]}\n")
    cluster, before = load_cluster((), ())[0], contents(folder)
    with pytest.raises(InputError, match=r"does not cover new\.example\.com and still covers 203\.0\.113\.7"):
        open_secrets(cluster, folder)
    assert outcome(project.json("secrets", "status")) == (1, ["secrets-stale"])
    project.run("secrets", "init")
    assert changed(before, contents(folder)) == {"apiserver.crt", "apiserver.key", "revisions"}
    assert open_secrets(cluster, folder).fingerprint == secrets.fingerprint


def test_renewal_replaces_everything_but_the_cas_and_the_service_account_key(cluster, secrets, folder):
    renew_secrets(cluster, folder)
    renewed = open_secrets(cluster, folder)
    assert set(renewed.files) - changed(secrets.files, renewed.files) == LASTING
    assert renewed.kubeconfig_path.read_text() == renewed.kubeconfig()


def test_tokens_stay_valid_until_a_later_one_has_reached_every_machine(cluster, secrets, folder):
    second, third = (renew_secrets(cluster, folder).secrets for _ in range(2))
    assert accepted(open_secrets(cluster, folder)) == [token(third), token(second), token(secrets)]
    mark_rolled_out(cluster, second)  # by a run that began before the last renewal
    fourth = renew_secrets(cluster, folder).secrets
    assert token(secrets) in accepted(fourth)
    mark_rolled_out(cluster, fourth)
    assert open_secrets(cluster, folder).files_for("master") == fourth.files_for("master")
    fifth = renew_secrets(cluster, folder).secrets
    assert accepted(fifth) == [token(fifth), token(fourth)]


def test_forgetting_tokens(project, cluster, secrets, folder):
    project.run("secrets", "renew")
    project.run("secrets", "renew", "--forget-tokens")
    assert len(accepted(open_secrets(cluster, folder))) == 1
    assert not (folder / "join-token.previous").exists()


def test_the_kubeconfig_follows_the_spec_unless_it_was_aimed_elsewhere(cluster, secrets, folder):
    moved = load_cluster((), ("master.address=10.0.0.77",))[0]
    init_secrets(moved, folder)
    assert server_of(secrets.kubeconfig_path.read_bytes()) == ("https://10.0.0.77:6443", None)
    point_kubeconfig(moved, folder, "https://203.0.113.9:6443", "kubernetes")
    renew_secrets(cluster, folder)
    assert server_of(secrets.kubeconfig_path.read_bytes()) == ("https://203.0.113.9:6443", "kubernetes")
    secrets.kubeconfig_path.unlink()
    assert init_secrets(cluster, folder).written == ("admin.kubeconfig",)


def test_expiry_warns_then_refuses_and_renewal_cures_it(project, cluster, secrets, folder, travel):
    travel(720)
    assert outcome(project.json("secrets", "status")) == (0, ["secrets-expiring"])
    travel(731)
    report = project.json("secrets", "status")
    assert outcome(report) == (1, ["secrets-expired"])
    assert {item["name"] for item in report["certificates"] if item["days_left"] > 0} == {
        "ca",
        "etcd-ca",
        "front-proxy-ca",
    }
    with pytest.raises(InputError, match="expired on"):
        open_secrets(cluster, folder)
    project.run("secrets", "renew")
    assert outcome(project.json("secrets", "status")) == (0, [])


def test_a_leaf_does_not_outlive_its_ca(project, secrets, folder, travel):
    travel(3640)
    assert outcome(project.json("secrets", "renew")) == (0, ["secrets-expiring"])
    assert max(item["days_left"] for item in project.json("secrets", "status")["certificates"]) <= 12
    travel(3653)
    before = contents(folder)
    assert outcome(project.json("secrets", "renew")) == (1, ["secrets-expired"])
    assert contents(folder) == before
