"""The check of the bucket, held to what the local Cloud Storage then lets a machine do."""

import pytest
import requests

from tests.cluster.fleet.cloud import OWN_ACCOUNT, PROJECT, ZONE, outcome
from trustygen.cluster.gce.bucket_access import BucketAccess
from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.storage import Storage
from trustygen.lab.localcloud.machines import CLOUD_PLATFORM_SCOPE, DEFAULT_SERVICE_ACCOUNT, Machine

MEMBER = f"serviceAccount:{DEFAULT_SERVICE_ACCOUNT}"
NEW = ["--set=gce.bucket=gs://new", "--set=master.backup=false", OWN_ACCOUNT]
both_defaults = pytest.mark.parametrize("uniform", [True, False], ids=["uniform access", "ACLs"])


@both_defaults
@pytest.mark.parametrize(
    ("role", "reads", "writes"),
    [
        ("logging.logWriter", False, False),
        ("viewer", True, False),
        ("editor", True, True),
        ("storage.objectViewer", True, False),
        ("storage.objectUser", True, True),
    ],
)
def test_a_new_bucket_is_judged_by_the_accounts_role_on_the_project(cloud, uniform, role, reads, writes):
    cloud.storage.create_bucket("new", uniform_access=uniform).put("a", b"")
    cloud.compute.accounts.roles[f"roles/{role}"] = {MEMBER}
    token = cloud.storage.machines.add(Machine("m", "10.0.0.9", scopes=(CLOUD_PLATFORM_SCOPE,))).token
    url, headers = f"{cloud.storage.url}/new/a", {"Authorization": f"Bearer {token}"}
    assert tuple(requests.request(verb, url, headers=headers).ok for verb in ("GET", "PUT")) == (reads, writes)
    access = BucketAccess(Compute(PROJECT, ZONE), Storage("gs://new"))
    assert (access.may_read(DEFAULT_SERVICE_ACCOUNT), access.may_write(DEFAULT_SERVICE_ACCOUNT)) == (reads, writes)


@both_defaults
def test_up_stops_in_a_new_organisation_and_is_silent_in_an_old_one(demo, cloud, uniform):
    cloud.storage.create_bucket("new", uniform_access=uniform)
    assert (outcome(demo.json("up", "--yes", *NEW)), cloud.compute.writes) == ((1, "bucket-unreadable"), [])
    cloud.compute.accounts.roles["roles/editor"] = {MEMBER}
    assert outcome(demo.json("up", "--dry-run", *NEW)) == (0,)


@both_defaults
@pytest.mark.parametrize("hidden", ["project", "bucket", "group", "other role"])
def test_what_cannot_be_seen_is_only_a_warning_which_a_grant_ends(demo, cloud, uniform, hidden):
    bucket = cloud.storage.create_bucket("new", uniform_access=uniform)
    match hidden:
        case "project":
            cloud.compute.disabled.add("cloudresourcemanager")
        case "bucket":
            bucket.denied |= {"storage.buckets.getIamPolicy", "storage.buckets.get"}
        case "group":
            cloud.compute.accounts.roles["roles/viewer"] = {"group:all@example.com"}
        case "other role":
            cloud.compute.accounts.roles["roles/dataproc.worker"] = {MEMBER}
    assert outcome(demo.json("up", "--dry-run", *NEW)) == (0, "bucket-unreadable")
    bucket.denied.clear()
    bucket.viewers.add(MEMBER)
    assert outcome(demo.json("up", "--dry-run", *NEW)) == (0,)
