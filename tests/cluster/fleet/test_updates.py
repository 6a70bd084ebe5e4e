import pytest

from tests.cluster.fleet.cloud import OWN_ACCOUNT, SPEC, outcome
from trustygen.cluster.fleet import access, drain
from trustygen.cluster.gce import managed_groups
from trustygen.lab.localcloud.messages import HttpError

RELABELLED = "--set=pools.web.labels.tier=front"
NEWER = "--set=kubernetes=1.34"


def test_the_master_updates_in_place_and_then_each_node_is_drained_and_replaced(demo, running):
    names = [node.name for node in running.nodes()]
    assert outcome(demo.json("up", "--yes", NEWER)) == (0,)
    assert running.events == [("update", "demo-master"), *((step, n) for n in names for step in ("drain", "boot"))]
    assert all("v1.34" in machine.metadata["kube-env"] for machine in running.machines)
    assert len(running.resources("instanceTemplates")) == 1
    assert outcome(demo.json("up", "--yes")) == (1, "downgrade")


def test_batches_have_the_pools_size_and_other_pools_are_left_alone(demo, running):
    options = ["--set=pools.db.size=1", "--set=pools.web.update_batch=2"]
    assert outcome(demo.json("up", "--yes", *options)) == (0,)
    assert running.seen("drain") == []
    running.events.clear()
    assert outcome(demo.json("up", "--yes", *options, RELABELLED)) == (0,)
    assert [step for step, _ in running.events] == ["drain", "drain", "boot", "boot", "drain", "boot"]


def test_a_rollout_stops_at_its_first_failure_however_often_it_is_run(demo, running):
    running.fails = lambda machine: "tier=front" in machine.metadata["user-data"]
    assert [demo.json("up", "--yes", RELABELLED)["status"] for _ in range(2)] == [4, 4]
    (broken,) = running.seen("drain")

    running.events.clear()
    assert outcome(demo.json("up", "--yes")) == (0,)
    assert running.events == [("drain", broken), ("boot", broken)]


def test_a_broken_machine_is_replaced_first(demo, running):
    running.report(running.nodes()[-1], "failed kubelet kubelet-exited it exits")
    broken = running.nodes()[-1].name
    assert demo.json("up", "--yes", RELABELLED)["status"] == 0
    assert running.seen("drain")[0] == broken


def test_nodes_stay_as_they_are_when_the_master_rolls_back(demo, running):
    running.fails = lambda machine: "v1.34" in machine.metadata["kube-env"]
    template = running.resources("instanceGroupManagers")["demo-pool-web"]["instanceTemplate"]
    assert outcome(demo.json("up", "--yes", NEWER)) == (4, "update-rolled-back")
    assert running.resources("instanceGroupManagers")["demo-pool-web"]["instanceTemplate"] == template
    assert outcome(demo.json("up", "--yes")) == (0,)
    assert running.events == []


def test_pools_grow_shrink_and_go_with_a_drain_first(demo, running):
    assert demo.json("up", "--yes", "--set=pools.web.size=4", "--set=pools.db.size=2")["ready"] == 7
    before = {machine.name for machine in running.machines}
    assert demo.json("up", "--yes", "--allow-loss", "--set=pools.web.size=2")["ready"] == 3
    assert set(running.seen("drain")) == before - {machine.name for machine in running.machines}
    assert len(running.seen("drain")) == 4
    assert len(running.resources("instanceTemplates")) == 1


def test_an_autoscalers_size_is_left_alone(demo, running):
    assert demo.json("up", "--yes", "--set=pools.web.size=auto", RELABELLED)["ready"] == 4
    assert len(running.nodes()) == 3


def test_a_renewal_reaches_the_master_first_and_then_the_pools(demo, running):
    demo.run("secrets", "renew")
    result = demo.run("up", "--yes")
    assert result.exit_code == 0
    assert "secrets: new ones from the masters" in result.stdout
    writes = [write.rpartition("/")[2] for write in running.compute.writes]
    assert writes[0] == "setLabels"  # the folder's revision is recorded first
    assert writes.index("setMetadata") < writes.index("demo-pool-web")
    assert len(running.seen("boot")) == 3
    assert "kube-secrets" not in running.master.metadata


def test_a_new_patch_may_go_with_a_replaced_master(demo, cloud):
    assert outcome(demo.json("up", "--yes", "--set=kubernetes=1.33.8", OWN_ACCOUNT)) == (0,)
    assert outcome(demo.json("up", "--yes", "--set=kubernetes=1.33.13")) == (0,)
    assert (cloud.seen("boot").count("demo-master"), "v1.33.13" in cloud.master.metadata["kube-env"]) == (2, True)


def test_a_master_of_another_shape_is_replaced_around_its_disk(demo, running):
    larger = ["--set=master.machine_type=e2-standard-4", "--set=master.disk_gb=50"]
    assert outcome(demo.json("up", "--yes", *larger, NEWER)) == (1, "two-changes")
    disk = running.resources("disks")["demo-master-pd"]["id"]
    assert outcome(demo.json("up", "--yes", *larger)) == (0,)
    assert (running.master.machine_type, running.events) == ("e2-standard-4", [("boot", "demo-master")])
    assert [running.resources("disks")["demo-master-pd"][key] for key in ("id", "sizeGb")] == [disk, "50"]


def test_a_stopped_master_is_started_and_keeps_other_peoples_keys(demo, running):
    running.master.metadata["ssh-keys"] = "me"
    running.compute.set_fields("demo-master", status="TERMINATED")
    assert outcome(demo.json("up", "--yes", "--set=components.kube-scheduler.log_level=4")) == (0,)
    assert ("boot", "demo-master") in running.events
    assert running.master.metadata["ssh-keys"] == "me"


def test_no_machine_is_replaced_while_the_api_is_out_of_reach(demo, running, monkeypatch):
    monkeypatch.setattr(access, "Drainer", drain.Drainer)
    report = demo.json("up", "--yes", RELABELLED, "--server=https://127.0.0.1:9")
    assert outcome(report) == (3, "api-unreachable")
    assert "gce.api_networks" in report["findings"][0]["hint"]
    assert running.events == []


def test_a_renamed_pool_warns_of_lost_capacity_and_goes_in_batches(demo, running):
    assert outcome(demo.json("up", "--yes", "--set=pools.web.size=5", "--set=pools.web.update_batch=2")) == (0,)
    demo.spec(SPEC.replace("web: {size: 3}", "front: {size: auto}"))
    running.compute.writes.clear()
    assert outcome(demo.json("up", "--yes", "--strict"))[:2] == (1, "capacity-loss")
    assert running.compute.writes == []
    assert "pool web: drain and remove 5 machines, 2 at a time" in demo.run("up", "--yes", "--allow-loss").stdout
    assert sum(write.endswith("/deleteInstances") for write in running.compute.writes) == 3
    assert (running.nodes(), running.retiring) == ([], {})


@pytest.mark.parametrize(("machine_type", "warnings"), [("e2-standard-8", ()), ("e2-highcpu-8", ("capacity-loss",))])
def test_capacity_is_cpus_and_memory(demo, running, machine_type, warnings):
    report = demo.json("diff", "--set=pools.web.size=1", f"--set=pools.web.machine_type={machine_type}")
    assert outcome(report) == (0, *warnings)


def test_a_passing_creation_error_is_waited_out_and_a_lasting_one_reported(demo, running, monkeypatch):
    exhausted = HttpError(503, "zoneResourcePoolExhausted", "none left")
    running.compute.groups.coming_errors += [exhausted] * 5
    assert outcome(demo.json("up", "--yes", RELABELLED)) == (0,)
    monkeypatch.setattr(managed_groups, "RETRY_SECONDS", 0.02)
    running.compute.groups.coming_errors += [exhausted] * 1000
    assert outcome(demo.json("up", "--yes")) == (3, "zone-exhausted")
