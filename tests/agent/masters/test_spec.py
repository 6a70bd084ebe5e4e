"""What master.count: 3 plans, and what it refuses."""

import shutil

import pytest

import trustygen
from trustygen.compiler.layout import HELD_ETCD, MANIFESTS
from trustygen.compiler.pipeline import build_spec, load_cluster
from trustygen.data_folders import data_folder


def test_each_master_has_its_own_member_and_an_election(project):
    build = build_spec([], ["master.count=3"], "master")
    assert [bundle.name for bundle in build.bundles] == ["master", "master-2", "master-3"]
    files = {file.path: file.content for file in build.bundles[1].files}
    assert f"{MANIFESTS}/etcd.manifest" not in files  # only the agent may start it
    for flag in ("--name=master-2", "--listen-peer-urls=https://10.0.15.251:2380", "--peer-client-cert-auth=true"):
        assert f'"{flag}"'.encode() in files[HELD_ETCD]
    assert b"--leader-elect=true" in files[f"{MANIFESTS}/kube-scheduler.manifest"]
    assert b"--advertise-address=10.0.15.251" in files[f"{MANIFESTS}/kube-apiserver.manifest"]


def test_a_count_of_one_changes_nothing(project):
    assert build_spec([], ["master.count=1"]).bundles == build_spec([], []).bundles


@pytest.mark.parametrize(("zones", "expected"), [("b", "bbb"), ("ab", "bab"), ("abcf", "bac"), ("ac", "bac")])
def test_the_first_master_stays_in_its_zone_and_the_others_spread(project, zones, expected):
    listed = ", ".join(f"us-central1-{letter}" for letter in zones)
    cluster = load_cluster([], ["master.count=3", "gce.zone=us-central1-b", f"gce.zones=[{listed}]"])[0]
    assert "".join(master.zone[-1] for master in cluster.masters) == expected


@pytest.mark.parametrize(
    ("setting", "code"),
    [
        ("master.count=2", "masters-unsupported"),
        ("master.external=https://elsewhere", "masters-unsupported"),
        ("components.etcd.flags.listen-peer-urls=https://127.0.0.1:2380", "masters-unsupported"),
        ("components.kube-scheduler.flags.leader-elect=false", "masters-unsupported"),
        ("master.second_address=10.0.0.10", "unusable-address"),
        ("master.balancer_address=10.9.0.1", "unusable-address"),
        ("name=" + "n" * 51, "name-too-long"),
    ],
)
def test_what_three_masters_cannot_have(project, setting, code):
    found = trustygen.check(overrides=["master.count=3", "pools={}", setting])
    assert code in [finding.code for finding in found if finding.severity == "error"]


def test_a_tree_of_ones_own_must_pass_the_members_flags(project):
    shutil.copytree(data_folder("manifests"), "tree")
    overrides = ["master.count=3", "manifests=tree"]
    assert trustygen.check(overrides=overrides) == []
    manifest = project.folder / "tree/etcd/etcd.manifest"
    manifest.write_text(manifest.read_text().replace("['arguments'] %}", "['arguments'] if 'token' not in argument %}"))
    assert [finding.code for finding in trustygen.check(overrides=overrides)] == ["masters-unsupported"]


def test_only_a_fleet_rehearses_three(project):
    report = project.json("rehearse", "--set=master.count=3")
    assert report["status"] == 1 and "--fleet" in report["findings"][0]["hint"]
