"""The accounts that `up` makes by default."""

import copy
import threading

import pytest

from tests.cluster.fleet.cloud import OWN_ACCOUNT, outcome
from trustygen.cluster.gce import iam
from trustygen.compiler.checks.cluster.access import check_accounts
from trustygen.compiler.spec.load import read_spec
from trustygen.lab.localcloud.messages import HttpError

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


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ([], "managed"),
        (["master.service_account=default"], "managed"),
        (["gce.service_account=default"], "existing"),
        (["master.external=https://elsewhere"], "existing"),
        (["network.mode=routes"], "existing"),
    ],
)
def test_accounts_are_managed_wherever_up_can_make_them(demo, settings, expected):
    cluster, findings = read_spec([], settings)
    assert (cluster.gce.iam, [*findings, *check_accounts(cluster)]) == (
        expected,
        [],
    )


@pytest.mark.parametrize("own", [[OWN_ACCOUNT], [OWN_ACCOUNT.replace("gce", key) for key in ("master", "pools.web")]])
def test_a_spec_with_its_own_accounts_calls_neither_api(demo, cloud, own):
    assert outcome(demo.json("up", "--yes", *own)) == (0,)
    assert demo.json("diff", *own)["resources"] == []
    assert not [r.path for r in cloud.compute.requests if r.path.startswith("/iam") and "testIam" not in r.path]
    assert not cloud.secret_manager.requests


def test_each_role_gets_an_account_that_reads_our_folders_alone(demo, cloud):
    cloud.bucket.conditional.append(THEIRS)
    before = copy.deepcopy(cloud.bucket.policy())
    cloud.compute.accounts.lag = 2
    cloud.storage.fail("unavailable", method="PUT", path="/iam", status=412)
    result = demo.run("up", "--yes")
    assert result.exit_code == 0, result.output
    assert f"autoscaling: roles/compute.instanceAdmin.v1 for {MASTER}" in result.stdout
    assert (cloud.master.service_account, {node.service_account for node in cloud.nodes()}) == (MASTER, {NODE})
    for machine in (cloud.master, cloud.nodes()[0]):
        for name in ("prefix/releases/a", "prefix/artifacts/a/b"):
            cloud.bucket.require_reader(machine, name)
        of_backups = () if machine is cloud.master else ("prefix/backups/demo/a", None)
        for name in ("prefix/locks/demo.json", "prefix/backups/other/a", "releases/a", *of_backups):
            with pytest.raises(HttpError):
                cloud.bucket.require_reader(machine, name)
    assert not [request for request in cloud.compute.requests if "setIamPolicy" in request.path]
    assert demo.json("diff")["changed"] is False

    cloud.bucket.conditional[-1]["members"].append("allUsers")
    assert [item["action"] for item in demo.json("up", "--yes")["resources"]] == ["update"]
    assert "allUsers" not in str(cloud.bucket.policy())

    assert demo.json("down", "--yes")["status"] == 0
    assert (cloud.compute.accounts.by_address, cloud.bucket.policy()) == ({}, before)


def test_a_running_cluster_moves_over_and_back(demo, cloud):
    assert demo.json("up", "--yes", OWN_ACCOUNT)["status"] == 0
    assert demo.json("up", "--yes")["status"] == 0
    assert {machine.service_account for machine in cloud.machines} == {MASTER, NODE}
    keep_one = f"--set=master.service_account={MASTER}"
    assert demo.json("up", "--yes", OWN_ACCOUNT, keep_one)["status"] == 0
    assert list(cloud.compute.accounts.by_address) == [MASTER]
    assert {member for item in cloud.bucket.conditional for member in item["members"]} == {f"serviceAccount:{MASTER}"}


def test_up_waits_while_a_new_grant_has_not_reached_the_bucket(demo, cloud, monkeypatch):
    def boot_refused(machine):
        cloud.boot(machine)
        cloud.report(machine, REFUSED)
        if iam.PROPAGATION_SECONDS:
            threading.Timer(0.5, cloud.report, (machine, "ready gate -")).start()

    cloud.compute.instances.on_boot = boot_refused
    assert demo.json("up", "--yes")["status"] == 0
    demo.run("down", "--yes")
    monkeypatch.setattr(iam, "PROPAGATION_SECONDS", 0)
    monkeypatch.setattr(cloud.compute.instances, "on_metadata", lambda machine: None)
    assert outcome(demo.json("up", "--yes"))[:2] == (4, "release-denied")


def test_the_preflight_names_all_that_is_missing(demo, cloud):
    both = ["--set=gce.iam=managed", "--set=gce.secrets=secret-manager"]
    cloud.compute.disabled |= {"compute", "iam"}
    cloud.secret_manager.is_enabled = False
    report = demo.json("up", "--yes", *both)
    assert sorted(outcome(report)[1:]) == ["api-disabled", "api-disabled", "compute-disabled"]
    services = "compute.googleapis.com iam.googleapis.com secretmanager.googleapis.com"
    assert {item["hint"] for item in report["findings"]} == {
        f"run `gcloud services enable {services} --project local-project`"
    }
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
    assert demo.json("up", "--yes", name, "--secrets=other")["status"] == 0
    assert len(cloud.compute.accounts.by_address) == 2


def test_accounts_that_would_do_nothing_are_refused(demo):
    assert outcome(demo.json("check", OWN_ACCOUNT, "--set=gce.iam=managed")) == (1, "unsuitable-account")


def test_a_bucket_without_uniform_access_is_refused_until_it_has_it(demo, cloud):
    cloud.bucket.has_uniform_access = False
    cloud.bucket.bindings["roles/storage.objectCreator"] = {f"serviceAccount:{NODE}"}  # the user's own grant
    before = copy.deepcopy(cloud.bucket.policy()["bindings"])
    assert outcome(demo.json("up", "--yes")) == (1, "bucket-unreadable")
    assert (cloud.compute.writes, cloud.bucket.policy()["bindings"]) == ([], before)

    cloud.bucket.has_uniform_access = True
    assert outcome(demo.json("up", "--yes")) == (0,)
    node = cloud.nodes()[0]
    cloud.bucket.require_reader(node, "prefix/releases/a")
    with pytest.raises(HttpError):
        cloud.bucket.require_writer(cloud.master, "somebody-elses")
    assert demo.json("down", "--yes")["status"] == 0
    assert sorted(map(repr, cloud.bucket.policy()["bindings"])) == sorted(map(repr, before))


def hide_access(cloud):
    cloud.compute.denied.add("iam.serviceAccounts.list")
    cloud.bucket.denied |= {"storage.buckets.get", "storage.buckets.getIamPolicy"}


def test_a_viewer_can_plan_but_neither_apply_nor_leave_accounts_behind(demo, running):
    hide_access(running)
    for command in (["diff"], ["up", "--dry-run"]):
        plan = demo.json(*command)
        assert (outcome(plan), plan["changed"]) == ((0, *["access-not-compared"] * 2), False)
    for command in ("up", "down"):
        assert outcome(demo.json(command, "--yes"))[:3] == (3, "api-denied", "api-denied")
    assert not running.compute.writes


def test_a_cluster_with_other_accounts_goes_down_without_iam(demo, cloud):
    assert demo.json("up", "--yes", OWN_ACCOUNT)["status"] == 0
    hide_access(cloud)
    assert "+ create account demo-master" in demo.run("diff").stdout
    cloud.compute.disabled.add("iam")
    assert outcome(demo.json("diff"))[:2] == (3, "api-disabled")
    assert (outcome(demo.json("down", "--yes")), list(cloud.machines)) == ((0,), [])
