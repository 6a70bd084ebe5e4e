"""No command loses the master's disk, or deletes a master that cannot be made again."""

import pytest

from tests.cluster.fleet.cloud import PROJECT, ZONE, outcome
from trustygen.agent.boot.disk import NEW_DISK_KEY
from trustygen.cluster.fleet.kinds.disk import is_untouched
from trustygen.cluster.gce.compute import Compute

ZONE_PATH = f"projects/{PROJECT}/zones/{ZONE}"
MASTER, DISK = f"{ZONE_PATH}/instances/demo-master", f"{ZONE_PATH}/disks/demo-master-pd"
LARGER = "--set=master.machine_type=e2-standard-4"


def by_hand(path, body=None, **query):
    Compute(PROJECT, ZONE).change("POST", path, body, **query)


def auto_delete():
    by_hand(f"{MASTER}/setDiskAutoDelete", deviceName="master-pd", autoDelete="true")


def detach():
    by_hand(f"{MASTER}/detachDisk", deviceName="master-pd")


@pytest.mark.parametrize("command", [["down"], ["up", LARGER], ["up"]])
def test_a_disk_that_is_set_to_go_with_its_instance_stays(demo, running, command):
    disk = running.resources("disks")["demo-master-pd"]["id"]
    auto_delete()
    assert "set to be deleted with it" in demo.run("diff").stdout
    assert outcome(demo.json(*command, "--yes")) == (0,)
    running.compute.instances.remove("demo-master")
    assert running.resources("disks")["demo-master-pd"]["id"] == disk


def test_no_instance_is_deleted_unless_its_disk_is_sure_to_stay(demo, running):
    auto_delete()
    running.compute.denied.add("compute.instances.setDiskAutoDelete")
    assert outcome(demo.json("down", "--yes")) == outcome(demo.json("up", "--yes", LARGER)) == (3, "compute-denied")
    assert len(list(running.machines)) == 4


def test_a_disk_that_was_moved_to_a_node_is_named_and_kept(demo, running):
    detach()
    body = {"source": DISK, "deviceName": "rescue", "autoDelete": True}
    by_hand(f"{ZONE_PATH}/instances/{running.nodes()[0].name}/attachDisk", body)
    assert outcome(demo.json("up", "--yes", LARGER)) == (1, "data-disk-in-use")
    assert outcome(demo.json("down", "--yes")) == (0,)
    assert running.resource_names() == ["disks/demo-master-pd"]


def test_a_lost_disk_is_not_replaced_by_a_blank_one(demo, running):
    auto_delete()
    Compute(PROJECT, ZONE).delete(MASTER)
    report = demo.json("up", "--yes")
    assert (outcome(report), running.resources("disks")) == ((1, "data-disk-missing"), {})
    assert all(words in report["findings"][0]["hint"] for words in ("--source-snapshot", "trustygen down"))
    assert outcome(demo.json("down", "--yes")) == outcome(demo.json("up", "--yes")) == (0,)


@pytest.mark.parametrize(
    ("drift", "shown", "boots"),
    [
        (lambda cloud: detach(), "data disk is not attached", 1),
        (lambda cloud: cloud.compute.set_fields("demo-master", tags={"items": ["x"]}), "tags: x -> demo-master", 0),
        (lambda cloud: setattr(cloud.master, "scopes", ("compute",)), "compute -> devstorage.read_only", 1),
        (lambda cloud: cloud.compute.instances.fields["demo-master"]["labels"].pop("trustygen-role"), "labels.", 0),
    ],
)
def test_drift_is_shown_and_mended_in_place(demo, running, drift, shown, boots):
    instance = running.compute.instances.fields["demo-master"]["id"]
    drift(running)
    assert shown in demo.run("diff").stdout
    assert outcome(demo.json("up", "--yes")) == (0,)
    assert (demo.json("diff")["changed"], len(running.seen("boot"))) == (False, boots)
    assert running.compute.instances.fields["demo-master"]["id"] == instance


@pytest.mark.parametrize(
    ("machine_type", "code"),
    [
        ("n4-standard-2", "cannot-change"),
        ("c4-standard-2", "cannot-change"),
        ("e2-standard-8", "quota-exceeded"),
        ("n2-standard-4", "quota-exceeded"),
        ("c3-standard-4", "unusable-image"),
    ],
)
def test_a_master_that_cannot_exist_is_refused_before_the_old_one_goes(demo, running, machine_type, code):
    store = running.compute.store
    store.quotas |= {"CPUS": 10, "N2_CPUS": 2}
    store.images_without_gvnic = set(store.images) if code == "unusable-image" else set()
    status = 3 if code == "quota-exceeded" else 1
    assert outcome(demo.json("up", "--yes", f"--set=master.machine_type={machine_type}")) == (status, code)
    assert running.compute.writes == []
    assert outcome(demo.json("up", "--yes", LARGER)) == (0,)


def test_a_master_that_google_refuses_after_all_comes_back_as_it_was(demo, running):
    running.compute.fail_operation("instances$", 503, "zoneResourcePoolExhausted", "none left")
    assert outcome(demo.json("up", "--yes", LARGER)) == (3, "zone-exhausted")
    assert (running.master.machine_type, running.master.disks[1]) == ("e2-standard-2", "master-pd")


def test_disks_get_the_type_that_their_series_takes(demo, cloud):
    options = ["--set=master.machine_type=n4-standard-2", "--set=pools.gpu.machine_type=g2-standard-4"]
    cloud.compute.disk_types.remove("hyperdisk-balanced")
    assert outcome(demo.json("up", "--yes", *options)) == (1, "machine-type-not-offered")
    cloud.compute.disk_types.add("hyperdisk-balanced")
    assert outcome(demo.json("up", "--yes", *options)) == (0,)
    assert cloud.resources("disks")["demo-master-pd"]["type"].endswith("/hyperdisk-balanced")
    templates = cloud.resources("instanceTemplates").values()
    assert {t["properties"]["disks"][0]["initializeParams"]["diskType"] for t in templates} == {"pd-balanced"}


def test_a_master_on_a_standard_boot_disk_is_not_replaced_for_that(demo, cloud, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("trustygen.cluster.fleet.kinds.instance.boot_disk_type", lambda machine_type: "pd-standard")
        assert outcome(demo.json("up", "--yes")) == (0,)
    assert demo.json("diff")["changed"] is False


def test_the_dns_address_cannot_change(demo, running):
    other, labels = "--set=network.dns=10.96.0.53", running.resources("disks")["demo-master-pd"]["labels"]
    label = labels.pop("trustygen-dns")  # as on a disk from before that label
    assert outcome(demo.json("up", "--yes", other)) == (1, "cannot-change")
    demo.run("stage", other)
    assert outcome(demo.json("inject", "--role=master", "--instance=demo-master", other)) == (1, "cannot-change")
    labels["trustygen-dns"] = label
    demo.run("down", "--yes")
    assert outcome(demo.json("up", "--yes", other)) == (1, "cannot-change")


def test_the_pod_network_changes_only_while_no_machine_runs(demo, running):
    demo.write("network.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: network}}\n")
    other = ["--set=network.cni=none", "--set=addons=[network.yaml]"]
    report = demo.json("up", "--yes", *other)
    assert (report["status"], "cannot-change" in outcome(report)) == (1, True)
    demo.run("down", "--yes")
    assert demo.json("up", "--yes", *other)["status"] == 0
    assert outcome(demo.json("up", "--yes")) == (1, "cannot-change")


def test_only_a_master_with_a_disk_that_nothing_has_had_may_skip_reading_it(demo, running):
    assert NEW_DISK_KEY in running.master.metadata
    assert outcome(demo.json("up", LARGER, "--yes")) == (0,)
    assert NEW_DISK_KEY not in running.master.metadata
    assert not is_untouched({"name": "a", "sourceSnapshot": "global/snapshots/a"})
