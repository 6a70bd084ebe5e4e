"""`up` makes a missing bucket, and a first cluster takes three commands."""

import pytest
import requests

from tests.cluster.fleet.cloud import OWN_ACCOUNT, PROJECT, ZONE, outcome
from trustygen.cluster.fleet.up import up
from trustygen.cluster.secrets.store import open_secrets
from trustygen.compiler.pipeline import build_spec
from trustygen.errors import InputError
from trustygen.lab.localcloud.buckets import WRITER_ROLE

NEW = "--set=gce.bucket=gs://new/folder"


def up_with(demo, approve):
    build = build_spec(overrides=[NEW.removeprefix("--set=")])
    return up(build, open_secrets(build.cluster, demo.folder / "secrets"), approve=approve)


def test_a_first_cluster_is_init_secrets_init_and_up(project, cloud, monkeypatch):
    monkeypatch.setenv("CLOUDSDK_CORE_PROJECT", PROJECT)
    monkeypatch.setenv("CLOUDSDK_COMPUTE_ZONE", ZONE)
    cloud.storage.buckets.clear()
    for command in (["init", "--set=os=noble"], ["secrets", "init"], ["up", "--yes"]):
        report = project.json(*command, "--strict")
        assert outcome(report) == (0,), report["findings"]
    (bucket,) = cloud.storage.buckets.values()
    assert (bucket.location, bucket.has_uniform_access, bucket.prevents_public_access) == ("US-CENTRAL1", True, True)
    assert (report["resources"][0]["kind"], report["resources"][0]["name"]) == ("buckets", bucket.name)
    master = cloud.machines.get("kubernetes-master")
    bucket.require_writer(master, f"backups/kubernetes/{PROJECT}/a")
    assert len({machine.service_account for machine in cloud.machines}) == 2
    assert (project.folder / "secrets/encryption.json").exists()
    assert project.json("diff")["changed"] is False

    assert outcome(project.json("down", "--yes", "--delete-disk", "--delete-releases")) == (0,)
    assert list(cloud.storage.buckets) == [bucket.name]


def test_it_is_a_line_of_the_plan_and_needs_consent(demo, cloud):
    for command in (["diff"], ["up", "--dry-run"]):
        result = demo.run(*command, NEW)
        assert (result.exit_code, "+ create bucket new (in us-central1, private" in result.stdout) == (0, True)
    assert outcome(demo.json("up", NEW)) == (1, "not-confirmed")
    assert outcome(demo.json("up", "--yes", NEW, "--set=gce.image=missing")) == (1, "unusable-image")
    cloud.compute.denied.add("storage.buckets.create")
    assert "you lack storage.buckets.create" in str(demo.json("up", "--yes", NEW)["findings"])
    assert (list(cloud.storage.buckets), cloud.compute.writes) == (["bucket"], [])


@pytest.mark.parametrize("has_changed", [False, True])
def test_it_asks_again_only_if_the_plan_has_grown_meanwhile(demo, running, has_changed):
    plans = []

    def approve(plan):
        plans.append(plan)
        if has_changed and len(plans) == 1:
            running.resources("firewalls")["demo-ssh"]["sourceRanges"].append("0.0.0.0/0")

    assert (up_with(demo, approve).ready, len(plans)) == (4, 1 + has_changed)
    assert [name for name in running.storage.buckets["new"].objects if name.startswith("folder/releases/")]


def test_a_name_that_another_project_takes_first_is_left_alone(demo, cloud):
    def take_the_name(plan):
        cloud.storage.create_bucket("new").project_number = "999"

    with pytest.raises(InputError, match="is taken"):
        up_with(demo, take_the_name)
    assert {request.method for request in cloud.storage.requests if "/b/new" in request.path} == {"GET"}
    assert not cloud.compute.writes


def test_a_bucket_that_a_colleague_makes_first_is_used(demo, cloud):
    assert up_with(demo, lambda plan: cloud.storage.create_bucket("new")).ready == 4


def test_another_projects_bucket_is_used_only_by_a_grant(demo, cloud):
    bucket = cloud.storage.create_bucket("new")
    bucket.project_number = "999"
    bucket.bindings[WRITER_ROLE] = {"allAuthenticatedUsers"}
    assert outcome(demo.json("up", "--yes", NEW)) == (1, "bucket-taken")
    assert {request.method for request in cloud.storage.requests} == {"GET"}

    del bucket.bindings[WRITER_ROLE]
    bucket.denied = {f"storage.objects.{verb}" for verb in ("get", "list", "create", "delete")}
    bucket.denied |= {f"storage.buckets.{verb}" for verb in ("get", "getIamPolicy", "setIamPolicy")}
    report = demo.json("up", "--yes", NEW)
    assert (report["status"], "choose another name" in str(report["findings"])) == (3, True)
    assert (bucket.objects, cloud.compute.writes) == ({}, [])

    bucket.denied.clear()
    assert outcome(demo.json("up", "--yes", NEW)) == (0,)


def test_an_account_of_the_users_is_granted_before_any_machine_is_made(demo, cloud):
    report = demo.json("up", "--yes", NEW, OWN_ACCOUNT)
    assert (report["status"], "bucket-unreadable" in outcome(report), cloud.compute.writes) == (1, True, [])
    assert "add-iam-policy-binding gs://new" in report["findings"][0]["hint"]


def test_a_policy_against_the_region_is_named(demo, cloud):
    cloud.storage.project.allowed_locations = ["EU"]
    report = demo.json("up", "--yes", NEW)
    assert (report["status"], "gcp.resourceLocations" in report["findings"][-1]["message"]) == (3, True)


@pytest.mark.parametrize(
    ("project_id", "body", "status"),
    [
        (PROJECT, {"name": "fine"}, 200),
        (PROJECT, {"name": "bucket"}, 409),
        ("other", {"name": "fine"}, 400),
        (PROJECT, {"name": "my-google"}, 400),
        (PROJECT, {"name": "a" * 64}, 400),
        (PROJECT, {"name": "example.com"}, 403),
        (PROJECT, {"name": "fine", "location": ZONE}, 400),
        (PROJECT, {"name": "fine", "iamConfiguration": {"uniform": True}}, 400),
    ],
)
def test_the_stand_in_has_googles_rules(cloud, project_id, body, status):
    reply = requests.post(f"{cloud.storage.url}/storage/v1/b", params={"project": project_id}, json=body)
    assert reply.status_code == status
