"""gce.iam: managed."""

import copy
import threading

import pytest

from tests.cluster.fleet.cloud import outcome
from trustygen.cluster.gce import iam
from trustygen.lab.localcloud.messages import HttpError

MANAGED = ["--set=gce.service_account=null", "--set=gce.iam=managed"]
MASTER, NODE = (f"demo-{role}@local-project.iam.gserviceaccount.com" for role in ("master", "node"))
THEIRS = {  # of a cluster with the same name in another project
    "role": "roles/storage.objectViewer",
    "members": ["serviceAccount:demo-node@other.iam.gserviceaccount.com"],
    "condition": {
        "title": "demo-node-releases-123456",
        "description": "Managed by trustygen (format 1) for the cluster demo in us-central1-b.",
        "expression": "true",
    },
}
REFUSED = "failed kube-release release-denied the bucket refuses the machine"


def test_a_spec_that_does_not_ask_calls_neither_api(demo, running):
    assert demo.json("diff")["resources"] == []
    assert not [r.path for r in running.compute.requests if r.path.startswith("/iam") and "testIam" not in r.path]
    assert not running.secret_manager.requests


def test_each_role_gets_an_account_that_reads_our_folders_alone(demo, cloud):
    cloud.bucket.conditional.append(THEIRS)
    before = copy.deepcopy(cloud.bucket.policy())
    cloud.compute.accounts.lag = 2
    cloud.storage.fail("unavailable", method="PUT", path="/iam", status=412)
    result = demo.run("up", "--yes", *MANAGED)
    assert result.exit_code == 0, result.output
    assert f"autoscaling: roles/compute.instanceAdmin.v1 for {MASTER}" in result.stdout
    assert (cloud.master.service_account, {node.service_account for node in cloud.nodes()}) == (MASTER, {NODE})
    for machine in (cloud.master, cloud.nodes()[0]):
        for name in ("prefix/releases/a", "prefix/artifacts/a/b"):
            cloud.bucket.require_reader(machine, name)
        for name in ("prefix/locks/demo.json", "prefix/backups/demo/a", "releases/a", None):
            with pytest.raises(HttpError):
                cloud.bucket.require_reader(machine, name)
    assert not [request for request in cloud.compute.requests if "setIamPolicy" in request.path]
    assert demo.json("diff", *MANAGED)["changed"] is False

    cloud.bucket.conditional[-1]["members"].append("allUsers")
    assert [item["action"] for item in demo.json("up", "--yes", *MANAGED)["resources"]] == ["update"]
    assert "allUsers" not in str(cloud.bucket.policy())

    assert demo.json("down", "--yes", *MANAGED)["status"] == 0
    assert (cloud.compute.accounts.by_address, cloud.bucket.policy()) == ({}, before)


def test_a_running_cluster_moves_over_and_back(demo, running):
    assert demo.json("up", "--yes", *MANAGED)["status"] == 0
    assert {machine.service_account for machine in running.machines} == {MASTER, NODE}
    keep_one = f"--set=master.service_account={MASTER}"
    assert demo.json("up", "--yes", keep_one)["status"] == 0
    assert list(running.compute.accounts.by_address) == [MASTER]
    assert {member for item in running.bucket.conditional for member in item["members"]} == {f"serviceAccount:{MASTER}"}


def test_up_waits_while_a_new_grant_has_not_reached_the_bucket(demo, cloud, monkeypatch):
    def boot_refused(machine):
        cloud.boot(machine)
        cloud.report(machine, REFUSED)
        if iam.PROPAGATION_SECONDS:
            threading.Timer(0.5, cloud.report, (machine, "ready gate -")).start()

    cloud.compute.instances.on_boot = boot_refused
    assert demo.json("up", "--yes", *MANAGED)["status"] == 0
    demo.run("down", "--yes", *MANAGED)
    monkeypatch.setattr(iam, "PROPAGATION_SECONDS", 0)
    monkeypatch.setattr(cloud.compute.instances, "on_metadata", lambda machine: None)
    assert outcome(demo.json("up", "--yes", *MANAGED))[:2] == (4, "release-denied")


def test_the_preflight_names_all_that_is_missing(demo, cloud):
    both = [*MANAGED, "--set=gce.secrets=secret-manager"]
    cloud.compute.disabled |= {"compute", "iam"}
    cloud.secret_manager.is_enabled = False
    assert sorted(outcome(demo.json("up", "--yes", *both))[1:]) == ["api-disabled", "api-disabled", "compute-disabled"]
    cloud.compute.disabled.clear()
    cloud.secret_manager.is_enabled = True
    missing = ["iam.serviceAccounts.create", "iam.serviceAccounts.actAs", "secretmanager.versions.add"]
    cloud.compute.denied.update(missing)
    cloud.bucket.denied.add("storage.buckets.setIamPolicy")
    cloud.bucket.has_uniform_access = False
    cloud.compute.accounts.add("demo-node")
    said = str(demo.json("up", "--yes", *both)["findings"])
    for expected in (*missing, "storage.buckets.setIamPolicy", "uniform", "account demo-node exists"):
        assert expected in said
    assert not (cloud.compute.writes or cloud.secret_manager.secrets)


def test_long_names_get_distinct_accounts(demo, cloud):
    name = "--set=name=a-cluster-with-a-long-name-x"
    demo.run("secrets", "init", name, "--secrets=other")
    assert demo.json("up", "--yes", name, "--secrets=other", *MANAGED)["status"] == 0
    assert len(cloud.compute.accounts.by_address) == 2


@pytest.mark.parametrize(
    "options",
    [
        ["--set=gce.iam=managed"],
        ["--set=gce.secrets=secret-manager"],
        ["--set=gce.secrets=secret-manager", "--set=master.service_account=default"],
    ],
)
def test_accounts_that_would_do_nothing_or_share_secrets_are_refused(demo, options):
    assert outcome(demo.json("check", *options)) == (1, "unsuitable-account")
