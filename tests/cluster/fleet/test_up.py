import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from tests.cluster.fleet.cloud import PROJECT, ZONE, outcome
from trustygen.cluster.fleet import lock
from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.storage import Storage
from trustygen.errors import OperationError

OPEN = "--set=gce.api_networks=198.51.100.0/24"
LOCK = f"prefix/locks/demo/{PROJECT}.json"


def api_entry():
    entry = yaml.safe_load(Path("secrets/admin.kubeconfig").read_text())["clusters"][0]["cluster"]
    return entry["server"], entry.get("tls-server-name")


def test_up_makes_a_cluster_and_then_changes_nothing(demo, cloud):
    report = demo.json("up", "--yes")
    assert (outcome(report), report["ready"]) == ((0,), 4)
    assert [name for name in cloud.resource_names() if "Templates" not in name] == [
        "addresses/demo-master",
        "disks/demo-master-pd",
        "firewalls/demo-health",
        "firewalls/demo-internal",
        "firewalls/demo-ssh",
        "healthChecks/demo-kubelet",
        "instanceGroupManagers/demo-pool-web",
        "networks/demo",
        "routers/demo-nat",
        "subnetworks/demo-nodes",
    ]
    assert (cloud.master.address, cloud.master.disks[1]) == ("10.0.0.10", "master-pd")
    assert "kube-secrets" not in cloud.master.metadata
    assert all(node.alias_range and "ca.key" not in node.metadata["kube-secrets"] for node in cloud.nodes())
    assert api_entry() == ("https://10.0.0.10:6443", None)

    cloud.compute.writes.clear()
    objects = dict(cloud.bucket.objects)
    assert "No changes" in demo.run("up").stdout
    assert (cloud.compute.writes, cloud.bucket.objects) == ([], objects)
    assert LOCK not in objects


def test_nothing_changes_without_consent(demo, cloud):
    assert "+ create instance demo-master" in demo.run("up", "--dry-run").stdout
    assert outcome(demo.json("up")) == (1, "not-confirmed")
    assert (cloud.compute.writes, cloud.bucket.objects) == ([], {})


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("gce.image=missing", (1, "unusable-image")),
        ("gce.service_account=default", (1, "bucket-unreadable")),
        ("gce.network=missing", (1, "network-mismatch")),
        ("gce.project=missing", (3, "compute-not-found")),
        ("pools.web.machine_type=e2-enormous", (1, "machine-type-not-offered")),
        ("os=bookworm", (1, "missing-setting")),
        ("requires=<0.0.1", (1, "wrong-trustygen")),
        ("master.external=https://elsewhere", (1, "not-manageable")),
    ],
)
def test_what_would_fail_is_found_before_anything_is_made(demo, cloud, setting, expected):
    report = demo.json("up", "--yes", "--set", setting)
    errors = [finding["code"] for finding in report["findings"] if finding["severity"] == "error"]
    assert (report["status"], *errors) == expected
    assert (cloud.compute.writes, cloud.bucket.objects) == ([], {})


def test_the_api_is_opened_to_listed_networks_and_closed_again(demo, running):
    assert outcome(demo.json("up", "--yes", OPEN)) == (0,)
    rule, address = running.resources("firewalls")["demo-api"], running.resources("addresses")["demo-api"]["address"]
    assert (rule["sourceRanges"], rule["targetTags"]) == (["198.51.100.0/24"], ["demo-master"])
    assert api_entry() == (f"https://{address}:6443", "kubernetes")
    assert demo.json("diff", OPEN)["changed"] is False

    rule["sourceRanges"].append("0.0.0.0/0")
    assert demo.json("up", "--yes", "--set=gce.api_networks=192.168.0.0/16")["status"] == 0
    assert running.resources("firewalls")["demo-api"]["sourceRanges"] == ["192.168.0.0/16"]
    assert "demo-api" not in running.resources("addresses")
    assert api_entry() == ("https://10.0.0.10:6443", None)
    assert running.events == []


def test_the_users_network_is_used_and_never_touched(demo, cloud):
    client, network = Compute(PROJECT, ZONE), f"projects/{PROJECT}/global/networks/demo"
    client.insert(client.path("global", "networks"), {"name": "demo"})
    assert outcome(demo.json("up", "--yes")) == (1, "not-ours")

    ranges = [{"rangeName": "pods", "ipCidrRange": "10.64.0.0/14"}]
    subnet = {"name": "mine", "network": network, "ipCidrRange": "10.0.0.0/20", "secondaryIpRanges": ranges}
    nat = {"name": "nat", "sourceSubnetworkIpRangesToNat": "ALL_SUBNETWORKS_ALL_IP_RANGES"}
    client.insert(client.path("region", "subnetworks"), subnet)
    client.insert(client.path("region", "routers"), {"name": "mine", "network": network, "nats": [nat]})
    theirs, own = cloud.resource_names(), ["--set=gce.network=demo", "--set=gce.subnet=mine"]
    assert outcome(demo.json("up", "--yes", *own, "--set=gce.pod_range_name=other")) == (1, "network-mismatch")
    assert outcome(demo.json("up", "--yes", *own)) == (0,)
    assert list(cloud.resources("routers")) == ["mine"]
    assert outcome(demo.json("down", "--yes", "--delete-disk", *own)) == (0,)
    assert cloud.resource_names() == theirs


def test_what_cannot_change_is_refused(demo, running):
    assert outcome(demo.json("up", "--yes", "--set=network.pods=10.128.0.0/14")) == (1, "cannot-change")
    assert outcome(demo.json("up", "--yes", "--set=master.disk_gb=10")) == (1, "cannot-change")
    assert outcome(demo.json("up", "--yes", "--set=network.services=10.96.0.0/20")) == (1, "cannot-change")
    running.resources("networks")["demo"]["description"] = (
        "Managed by trustygen (format 1) for the cluster demo in a-b."
    )
    assert outcome(demo.json("up", "--yes")) == (1, "other-zone")
    assert not running.compute.writes


def test_missing_or_other_secrets_never_become_a_new_ca(demo, running):
    assert demo.run("down", "--yes").exit_code == 0
    shutil.rmtree("secrets")
    assert outcome(demo.json("up", "--yes")) == (1, "no-secrets")
    Path("demo.ca-fingerprint").unlink()
    demo.run("secrets", "init")
    assert outcome(demo.json("up", "--yes")) == (1, "other-clusters-secrets")


def test_a_groups_lack_of_quota_is_explained_and_a_smaller_size_mends_it(demo, cloud):
    cloud.compute.store.quotas["INSTANCES"] = 2
    report = demo.json("up", "--yes", "--no-preflight")
    assert outcome(report) == (3, "quota-exceeded")
    assert "quota of 2 INSTANCES in region us-central1 is used up" in report["findings"][0]["message"]
    assert demo.json("up", "--yes", "--set=pools.web.size=1")["ready"] == 2
    assert cloud.seen("drain") == []


def test_a_master_that_never_came_up_has_no_key_in_its_metadata_and_takes_any_version(demo, cloud):
    cloud.fails = lambda machine: "v1.33" in machine.metadata["kube-env"]
    assert demo.json("up", "--yes")["status"] == 4
    assert "kube-secrets" not in cloud.master.metadata
    assert outcome(demo.json("up", "--yes", "--set=kubernetes=1.31")) == (0,)


def test_the_lock_keeps_runs_apart_until_it_expires(demo, cloud):
    with lock.Lock(Storage("gs://bucket/prefix"), "demo", "up", PROJECT).held():
        assert outcome(demo.json("up", "--yes")) == outcome(demo.json("down", "--yes")) == (3, "locked")
        abandoned = json.loads(cloud.bucket.objects[LOCK].content) | {"expires": time.time() - 1}
    assert not cloud.compute.writes
    cloud.bucket.put(LOCK, json.dumps(abandoned).encode())
    assert outcome(demo.json("up", "--yes")) == (0,)


def test_the_lock_of_an_earlier_trustygen_holds_until_it_expires(demo, cloud):
    for left, expected in ((300, (3, "locked")), (-1, (0,))):
        cloud.bucket.put("prefix/locks/demo.json", json.dumps({"format": 1, "expires": time.time() + left}).encode())
        assert outcome(demo.json("down", "--yes")) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the lock has to expire")
def test_the_lock_of_a_run_that_died_here_is_taken_over_at_once(demo, cloud):
    with lock.Lock(Storage("gs://bucket/prefix"), "demo", "up", PROJECT).held():
        holder = json.loads(cloud.bucket.objects[LOCK].content)
    with subprocess.Popen(["true"]) as ended:
        holder["process"] = ended.pid
    cloud.bucket.put(LOCK, json.dumps(holder | {"process_table": "another computer's"}).encode())
    assert outcome(demo.json("down", "--yes")) == (3, "locked")
    cloud.bucket.put(LOCK, json.dumps(holder).encode())
    assert outcome(demo.json("down", "--yes")) == (0,)


def test_down_works_after_the_bucket_is_gone(demo, running):
    assert outcome(demo.json("down", "--yes", "--delete-releases", "--set=gce.bucket=gs://gone")) == (0,)
    assert running.resource_names() == ["disks/demo-master-pd"]


def test_a_lock_is_renewed_and_its_loss_is_noticed(cloud, monkeypatch):
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.01)
    with lock.Lock(Storage("gs://bucket/prefix"), "demo", "up", PROJECT).held() as held:
        first = cloud.bucket.objects[LOCK]
        while cloud.bucket.objects[LOCK] is first:
            time.sleep(0.01)
        held.require_held()
        with pytest.raises(OperationError, match="lost the lock"):
            for _ in range(1000):
                theirs = cloud.bucket.put(LOCK, b"another run's")
                time.sleep(0.01)
                held.require_held()
    assert cloud.bucket.objects[LOCK] is theirs


def test_down_keeps_the_disk_and_the_releases_unless_they_are_named(demo, running):
    demo.run("stage", "--set=name=neighbour")
    staged = set(running.bucket.objects)
    assert "- delete group demo-pool-web (with 3 machines)" in demo.run("down", "--dry-run").stdout
    assert outcome(demo.json("down")) == (1, "not-confirmed")
    assert not running.compute.writes

    assert outcome(demo.json("down", "--yes")) == (0,)
    assert (running.resource_names(), list(running.machines)) == (["disks/demo-master-pd"], [])
    assert set(running.bucket.objects) == staged
    assert outcome(demo.json("up", "--yes", "--set=kubernetes=1.32")) == (1, "downgrade")

    assert outcome(demo.json("down", "--yes", "--delete-disk", "--delete-releases")) == (0,)
    assert (running.resource_names(), len(running.bucket.objects), len(staged)) == ([], 2, 4)
    assert "nothing of demo to delete" in demo.run("down").stdout


def test_up_after_down_returns_to_the_same_disk_and_forgets_the_former_nodes(demo, cloud):
    demo.run("up", "--yes")
    disk, former = cloud.resources("disks")["demo-master-pd"]["id"], [node.name for node in cloud.nodes()]
    demo.run("down", "--yes")
    assert demo.json("up", "--yes")["ready"] == 4
    assert (cloud.resources("disks")["demo-master-pd"]["id"], cloud.seen("forget")) == (disk, former)


def test_writes_grow_with_pools_not_nodes_and_run_side_by_side(demo, cloud):
    pools = {f"p{number}": {"size": 100} for number in range(50)}
    network = {"nodes": "10.0.0.0/16", "pods": "10.128.0.0/11"}
    demo.write("large.yaml", json.dumps({"network": network, "pools": pools | {"web": {"size": 0}}}))
    cloud.compute.instances.on_boot = lambda machine: machine.name == "demo-master" and cloud.boot(machine)
    cloud.compute.page_size, cloud.compute.store.delay = 500, 0.05
    report = demo.json("up", "--yes", "--no-wait", "-c", "cluster.yaml", "-c", "large.yaml")
    assert report["status"] == 0, report["findings"]
    assert sum(len(members) for members in cloud.compute.groups.members.values()) == 5000
    assert len(cloud.compute.writes) == 11 + 2 * 51
    assert cloud.compute.most_at_once > 1
