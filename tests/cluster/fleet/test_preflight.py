"""`up` names at once all that stands in its way."""

import json
import re
from pathlib import Path

import pytest

from tests.cluster.fleet.cloud import OWN_ACCOUNT, PROJECT, ZONE, codes, discovery, outcome
from trustygen.cluster.fleet.kinds import KINDS
from trustygen.cluster.gce import google_api
from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.iam import ACT_AS, missing_on_account, missing_on_project


def messages(report):
    return " | ".join(finding["message"] for finding in report["findings"])


def test_permissions_quotas_and_machine_types_are_named_together(demo, cloud):
    cloud.compute.denied |= {"compute.firewalls.create", "compute.addresses.createInternal", ACT_AS}
    cloud.bucket.denied.add("storage.objects.create")
    cloud.compute.store.quotas |= {"CPUS": 7, "NETWORKS": 0, "SSD_TOTAL_GB": 50, "INSTANCES": 5, "ROUTERS": -1}
    report = demo.json("up", "--yes", OWN_ACCOUNT, "--set=pools.db={size: 1, machine_type: e2-enormous}")
    errors = {finding["code"] for finding in report["findings"] if finding["severity"] == "error"}
    assert errors == {"compute-denied", "storage-denied", "quota-exceeded", "machine-type-not-offered"}
    text = messages(report)
    assert "you lack compute.addresses.createInternal, compute.firewalls.create" in text
    assert "you lack iam.serviceAccounts.actAs" in text
    assert "8 more CPUS, and the quota in us-central1 leaves 7 of 7" in text
    assert set(re.findall(r"more (\w+),", text)) == {"CPUS", "NETWORKS", "SSD_TOTAL_GB"}
    assert (report["status"], cloud.compute.writes, cloud.bucket.objects) == (1, [], {})


def test_a_disabled_api_is_named_with_the_permissions(demo, cloud):
    cloud.compute.disabled.add("compute")
    cloud.compute.denied.add("compute.networks.create")
    report = demo.json("up", "--yes", "--set=gce.bucket=gs://missing")
    assert (report["status"], sorted(codes(report))) == (3, ["compute-denied", "compute-disabled"])


def test_only_what_the_changes_need_is_asked_for(demo, running):
    running.compute.denied |= {"compute.networks.create", "compute.instances.create", ACT_AS}
    running.compute.store.quotas |= {"CPUS": 12, "NETWORKS": 1, "INSTANCE_TEMPLATES": 2}
    assert outcome(demo.json("up", "--yes", "--set=pools.web.size=6")) == (3, "quota-exceeded")
    assert outcome(demo.json("up", "--yes", "--set=pools.web.machine_type=e2-standard-4")) == (3, "quota-exceeded")
    assert outcome(demo.json("up", "--yes", "--set=pools.web.size=5")) == (0,)
    assert outcome(demo.json("up", "--yes", "--set=pools.web={size: 5, labels: {a: b}}")) == (0,)


def test_a_removed_pool_frees_no_quota_for_its_successor(demo, running):
    running.compute.store.quotas["CPUS"] = 8
    report = demo.json("up", "--yes", "--set=pools.web=null", "--set=pools.new.size=3")
    assert "6 more CPUS" in messages(report)


def test_looking_needs_no_permission_to_change(demo, cloud):
    cloud.compute.denied.add("compute.networks.create")
    assert outcome(demo.json("up", "--dry-run")) == (0,)
    cloud.compute.store.quotas["CPUS"] = 1
    assert (outcome(demo.json("diff")), outcome(demo.json("up", "--dry-run"))) == ((0,), (3, "quota-exceeded"))


def test_the_apis_that_tell_permissions_are_optional(demo, cloud):
    cloud.compute.disabled |= {"cloudresourcemanager", "iam"}
    assert outcome(demo.json("up", "--yes", "--strict", OWN_ACCOUNT)) == (0,)


def test_each_kinds_quota_is_one_of_googles():
    metrics = discovery()["schemas"]["Quota"]["properties"]["metric"]["enum"]
    assert {kind.quota_metric for kind in KINDS} - {None} <= set(metrics)


def test_permissions_are_asked_where_the_discovery_documents_say(monkeypatch):
    folder = Path(pytest.importorskip("googleapiclient").__file__).parent / "discovery_cache/documents"
    manager, iam = (json.loads((folder / f"{name}.v1.json").read_bytes()) for name in ("cloudresourcemanager", "iam"))
    on_project = manager["resources"]["projects"]["methods"]["testIamPermissions"]["flatPath"]
    on_account = iam["resources"]["projects"]["resources"]["serviceAccounts"]["methods"]["testIamPermissions"]
    compute, urls = Compute(PROJECT, ZONE), []
    # Nothing is sent.
    monkeypatch.setattr(google_api.GoogleApi, "send", lambda api, *call: urls.append(f"{api.root}/{call[2]}") or {})
    monkeypatch.setattr(google_api, "is_emulator", lambda endpoint: False)
    assert missing_on_project(compute, ["a.b.c"]) == missing_on_account(compute, "me", ["a.b.c"])
    assert urls == [
        manager["rootUrl"] + on_project.format(resource=PROJECT),
        iam["rootUrl"] + on_account["flatPath"].format(projectsId="-", serviceAccountsId="me"),
    ]
