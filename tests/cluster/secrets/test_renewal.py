"""Renewal and rotation, as far as the folder goes. tests/cluster/fleet/test_rotation.py has the machines' side."""

import json
from datetime import timedelta
from itertools import pairwise

import pytest

from tests.cluster.secrets.support import changed, contents, outcome
from trustygen.cluster.secrets import pki
from trustygen.cluster.secrets.kubeconfig import server_of
from trustygen.cluster.secrets.rotation import advance, begin_rotation
from trustygen.cluster.secrets.store import init_secrets, open_secrets, point_kubeconfig, renew_secrets
from trustygen.compiler.pipeline import load_cluster
from trustygen.errors import InputError


@pytest.fixture
def travel(monkeypatch):
    start = pki.now()
    return lambda days: monkeypatch.setattr(pki, "now", lambda: start + timedelta(days=days))


def values(cluster, secrets):
    return [secrets.value_for(cluster, group) for group in cluster.groups]


def test_a_new_name_needs_no_change_to_the_folder(project, cluster, secrets, folder):
    project.spec("name: demo\nmaster: {names: [new.example.com]}\n")
    before = contents(folder)
    assert outcome(project.json("secrets", "status")) == (0, [])
    assert project.json("secrets", "init")["written"] == [] and contents(folder) == before


def test_renewal_keeps_every_key_and_reaches_every_machine(cluster, secrets, folder):
    renew_secrets(cluster, folder)
    renewed = open_secrets(cluster, folder)
    assert changed(secrets.files, renewed.files) == {"generation"}
    assert changed(secrets.admin, renewed.admin) == {"admin.crt", "admin.key"}
    assert not set(values(cluster, secrets)) & set(values(cluster, renewed))
    assert renewed.kubeconfig_path.read_text() == renewed.kubeconfig()


def test_the_kubeconfig_follows_the_spec_unless_it_was_aimed_elsewhere(cluster, secrets, folder):
    moved = load_cluster((), ("master.address=10.0.0.77",))[0]
    init_secrets(moved, folder)
    assert server_of(secrets.kubeconfig_path.read_bytes()) == ("https://10.0.0.77:6443", None)
    point_kubeconfig(moved, folder, "https://203.0.113.9:6443", "kubernetes")
    renew_secrets(cluster, folder)
    assert server_of(secrets.kubeconfig_path.read_bytes()) == ("https://203.0.113.9:6443", "kubernetes")
    secrets.kubeconfig_path.unlink()
    assert init_secrets(cluster, folder).written == ("admin.kubeconfig",)


def test_a_kubeconfig_that_kubectl_has_edited_is_left_alone_until_it_is_due(project, cluster, secrets, folder, travel):
    edited = secrets.kubeconfig_path.read_text().replace("  context:\n", "  context:\n    namespace: mine\n")
    secrets.kubeconfig_path.write_text(edited)
    travel(360)
    assert project.json("secrets", "init")["written"] == [] and "mine" in secrets.kubeconfig_path.read_text()
    for days in (370, 1200):  # half way, and long after its end
        travel(days)
        report = project.json("secrets", "status")
        assert outcome(report) == (0, []) and report["certificates"][-1]["days_left"] == 730
        assert open_secrets(cluster, folder).kubeconfig() == secrets.kubeconfig_path.read_text()
    assert open_secrets(cluster, folder).revision == secrets.revision


def test_an_expiring_ca_warns_then_refuses_and_a_rotation_cures_it(project, cluster, secrets, folder, travel):
    travel(3640)
    assert outcome(project.json("secrets", "renew")) == (0, ["secrets-expiring"])
    assert max(item["days_left"] for item in project.json("secrets", "status")["certificates"]) <= 12
    travel(3653)
    before = contents(folder)
    assert outcome(project.json("secrets", "renew")) == (1, ["secrets-expired"])
    assert contents(folder) == before
    assert project.json("secrets", "rotate")["rotation"] == "renew"
    assert outcome(project.json("secrets", "status")) == (0, [])


def phases(cluster, folder):
    states = [begin_rotation(cluster, folder)]
    while states[-1].keyring.phase:
        states.append(advance(cluster, states[-1]))
    return states


def test_each_phase_trusts_what_its_neighbours_sign_with_and_the_last_nothing_old(project, secrets, folder):
    cluster = load_cluster((), ("encrypt_secrets=true",))[0]
    states = [init_secrets(cluster, folder).secrets, *phases(cluster, folder)]
    assert [state.keyring.phase for state in states] == ["", "trust", "issue", "renew", ""]
    for one, other in [*pairwise(states), *pairwise(reversed(states))]:
        for name in ("ca.crt", "etcd-ca.crt", "front-proxy-ca.crt", "sa.pub"):
            assert one.files[name] in other.keyring.trusted(name)
        assert one.encryption_fingerprint(cluster) in other.encryption_fingerprints(cluster)
    first, last = states[0], states[-1]
    assert not {first.files[name] for name in pki.CLUSTER_KEYS} & {last.files[name] for name in pki.CLUSTER_KEYS}
    assert last.keyring.trusted("ca.crt") == last.files["ca.crt"]
    assert last.encryption_fingerprints(cluster)[1:] == first.encryption_fingerprints(cluster)
    assert len({state.value_for(cluster, cluster.groups[-1]) for state in states}) == 2  # nodes change once
    assert not [*folder.glob("next.*"), *folder.glob("former.*")]
    assert last.fingerprint in (project.folder / "demo.ca-fingerprint").read_text()


def test_every_earlier_backup_key_is_kept_through_two_rotations(cluster, secrets, folder):
    second = advance(cluster, phases(cluster, folder)[-1])
    third = advance(cluster, phases(cluster, folder)[-1])
    assert third.keyring.ever("ca.key") == [state.files["ca.key"] for state in (third, second, secrets)]
    assert (second.phase, third.phase) == ("", "")


def test_a_phase_is_taken_once_however_many_run_at_once(cluster, secrets, folder):
    begun = begin_rotation(cluster, folder)
    advance(cluster, begun)
    with pytest.raises(InputError, match="changed meanwhile"):
        advance(cluster, begun)


def test_a_strangers_ca_cannot_pose_as_the_successor_by_naming_ours(project, cluster, secrets, folder):
    recorded = (project.folder / "demo.ca-fingerprint").read_text()
    phases(cluster, folder)
    (project.folder / "demo.ca-fingerprint").write_text(recorded)
    assert outcome(project.json("secrets", "status")) == (0, [])
    (folder / "retired.ca.key").write_bytes((folder / "ca.key").read_bytes())
    assert outcome(project.json("secrets", "status")) == (1, ["secrets-damaged"])
    index = json.loads((folder / "index.json").read_text())
    (folder / "index.json").write_text(json.dumps(index | {"files": sorted({*index["files"]} - {"retired.ca.key"})}))
    assert outcome(project.json("secrets", "status")) == (1, ["secrets-damaged"])


def test_a_layer_names_its_own_folder(project, cluster):
    (project.folder / "prod").mkdir()
    (project.folder / "prod/layer.yaml").write_text("name: prod\nsecrets_folder: keys\n")
    layers = ("-c", "cluster.yaml", "-c", "prod/layer.yaml")
    assert project.json("secrets", "init", *layers)["secrets_folder"] == "prod/keys"
    assert outcome(project.json("secrets", "status", *layers, "--secrets", "other")) == (1, ["no-secrets"])
