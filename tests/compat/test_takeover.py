"""`up` and `down` on a cluster that either release made."""

import copy
import shutil
from pathlib import Path

import pytest

from tests.cluster.fleet.cloud import OWN_ACCOUNT, outcome
from tests.cluster.fleet.cloud import SPEC as DEFAULTS
from tests.cluster.fleet.test_masters import MASTERS, THREE, report_etcd
from tests.cluster.fleet.test_secret_manager import STORE
from trustygen.compiler.pipeline import load_cluster

SPEC = DEFAULTS.replace("gce:", f"gce:\n  service_account: {OWN_ACCOUNT.rpartition('=')[2]}")
SPECS = {
    "plain": SPEC,
    "open": SPEC.replace("gce:", "gce:\n  api_networks: [198.51.100.0/24]")
    + "  batch: {size: 1, max_size: 4, machine_type: e2-standard-4, labels: {tier: batch}}\n",
}


@pytest.fixture
def made(request, release, project, cloud):
    project.spec(SPECS[getattr(request, "param", "plain")])
    release.run("secrets init", "up --yes")
    without_backups(project)
    cloud.events.clear()
    cloud.compute.writes.clear()
    return cloud


def without_backups(project):
    """Keep the old default: the scope for backups would restart the masters."""
    project.spec(Path("cluster.yaml").read_text() + "master: {backup: false}\n")


def lasting_resources(cloud):
    """All but templates and groups, which change with the release, and labels, which may be added."""
    return {
        path: {key: copy.deepcopy(value) for key, value in body.items() if not key.startswith("label")}
        for path, body in cloud.compute.store.resources.items()
        if "/instance" not in path
    }


@pytest.mark.parametrize("made", SPECS, indirect=True)
def test_up_updates_the_master_in_place_and_makes_nothing_else(made, project):
    master, resources, nodes = made.master, lasting_resources(made), len(made.nodes())
    groups, staged = made.resources("instanceGroupManagers").keys(), set(made.bucket.objects)
    labels = dict(made.resources("disks")["demo-master-pd"]["labels"])
    labels["trustygen-kubernetes"] = str(load_cluster(())[0].kubernetes).replace(".", "-")  # the patch pinned now
    labels.pop("trustygen-revision", None)  # the folder no longer holds certificates
    assert outcome(project.json("status")) == (0,)

    shown = project.run("up", "--dry-run").stdout.splitlines()
    assert [line for line in shown if line.startswith(("+ ", "- ")) and "template" not in line] == []
    assert made.compute.writes == []

    assert outcome(project.json("up", "--yes")) == (0,)
    assert made.master is master
    assert (made.seen("update"), "demo-master" in made.seen("boot")) == (["demo-master"], False)
    assert "kube-secrets" not in master.metadata
    assert lasting_resources(made) == resources
    assert labels.items() <= made.resources("disks")["demo-master-pd"]["labels"].items()
    assert made.resources("instanceGroupManagers").keys() == groups
    assert len(made.nodes()) == nodes
    assert {node.name for node in made.nodes()} <= set(made.seen("boot"))
    assert staged <= made.bucket.objects.keys(), "the master can no longer roll back"
    assert project.json("diff")["changed"] is False


@pytest.mark.parametrize("is_uniform", [True, False], ids=["uniform access", "ACLs"])
def test_one_up_gives_it_accounts_and_backups_around_its_disk(last_release, project, cloud, is_uniform):
    project.spec(DEFAULTS)
    cloud.bucket.viewers.add(f"serviceAccount:{cloud.compute.store.default_account}")
    cloud.bucket.has_uniform_access = is_uniform
    last_release.run("secrets init", "up --yes")
    disk = cloud.resources("disks")["demo-master-pd"]["id"]
    assert (
        project.json("diff", "--set=gce.iam=existing", "--set=master.backup=false")["releases"][0]["effect"]
        == "in-place"
    )

    if not is_uniform:
        assert outcome(project.json("up", "--yes")) == (1, "bucket-unreadable")
        cloud.bucket.has_uniform_access = True
    report = project.json("up", "--yes")
    assert (outcome(report), report["losses"]) == ((0,), [])
    assert (cloud.resources("disks")["demo-master-pd"]["id"], "master-pd" in cloud.master.disks) == (disk, True)
    assert {machine.service_account.partition("@")[0] for machine in cloud.machines} == {"demo-master", "demo-node"}
    cloud.bucket.require_writer(cloud.master, "prefix/backups/demo/local-project/a")
    for machine in cloud.machines:
        cloud.bucket.require_reader(machine, "prefix/releases/a")
    assert project.json("diff")["changed"] is False


def test_down_removes_all_of_it_and_up_finds_the_disk_again(made, project):
    disk = copy.deepcopy(made.resources("disks")["demo-master-pd"])
    report = project.json("down", "--yes", "--delete-releases")
    assert (outcome(report), made.resource_names(), list(made.machines)) == ((0,), ["disks/demo-master-pd"], [])
    assert sorted(made.bucket.objects) == [f"prefix/{name}" for name in sorted(report["kept_releases"])]

    assert outcome(project.json("up", "--yes")) == (0,)
    assert made.resources("disks")["demo-master-pd"]["id"] == disk["id"]
    assert "master-pd" in made.master.disks


def test_its_three_masters_update_in_place(last_release, project, cloud):
    project.spec(SPEC)
    report_etcd(cloud)
    options = " ".join(option.replace(" ", "") for option in THREE)
    last_release.run(f"secrets init {options}", f"up --yes {options}")
    without_backups(project)
    masters, resources = [cloud.machines.get(name) for name in MASTERS], lasting_resources(cloud)
    cloud.events.clear()

    assert outcome(project.json("status", *THREE)) == (0,)
    assert outcome(project.json("up", "--yes", *THREE)) == (0,)
    assert all(cloud.machines.get(master.name) is master for master in masters)
    assert (sorted(cloud.seen("update")), set(cloud.seen("boot")) & set(MASTERS)) == (MASTERS, set())
    assert lasting_resources(cloud) == resources
    assert project.json("diff", *THREE)["changed"] is False


def test_its_team_copy_gives_back_the_secrets_and_its_accounts_are_kept(last_release, project, cloud):
    def keys():
        return [Path("secrets", f"{name}.key").read_bytes() for name in ("ca", "etcd-ca", "front-proxy-ca", "sa")]

    project.spec(STORE)
    last_release.run("secrets init", "up --yes")
    before, master = keys(), cloud.master
    account = master.service_account
    shutil.rmtree("secrets")

    assert project.json("secrets", "pull")["outcome"] == "created"
    assert keys() == before
    assert outcome(project.json("up", "--yes")) == (0,)
    assert project.json("secrets", "push", "--dry-run")["changed"] is False
    assert list(cloud.secret_manager.secrets) == ["demo-team"]
    assert (cloud.master is master, master.service_account) == (True, account)
    assert project.json("diff")["changed"] is False
