"""`surge`, `up --pool`, `up --in-place` and `replace`."""

import pytest

from tests.cluster.fleet.cloud import outcome

CHANGE = "--set=files=[{path: /etc/motd, content: hello}]"
SURGE = "--set=pools.web.surge=2"


def kinds(cloud):
    return [kind for kind, name in cloud.events if name != "demo-master"]


def is_changed_node(machine):
    return machine.name != "demo-master" and "/etc/motd" in machine.metadata["user-data"]


@pytest.mark.parametrize("size", ["3", "auto"])
def test_a_surge_adds_machines_before_it_drains(demo, running, size):
    before, options = {node.name for node in running.nodes()}, [CHANGE, SURGE, f"--set=pools.web.size={size}"]
    assert outcome(demo.json("up", "--yes", *options)) == (0,)
    assert kinds(running) == ["boot", "boot", "drain", "drain", "boot", "drain"]
    assert (set(running.seen("drain")), len(running.nodes())) == (before, 3)
    assert demo.json("diff", *options)["changed"] is False


def test_a_failing_surge_drains_no_old_machine_and_needs_quota(demo, running):
    before = running.nodes()
    running.compute.store.quotas["INSTANCES"] = 5
    assert outcome(demo.json("up", "--yes", CHANGE, SURGE)) == (3, "quota-exceeded")
    running.compute.store.quotas.clear()
    running.fails = is_changed_node
    for _ in range(2):
        assert demo.json("up", "--yes", CHANGE, SURGE)["status"] == 4
    assert kinds(running) == ["boot", "boot"]
    assert outcome(demo.json("up", "--yes", SURGE)) == (0,)
    assert running.nodes() == before


def test_in_place_stops_at_the_first_rollback_and_then_reaches_every_node(demo, running):
    before, running.fails = running.nodes(), is_changed_node
    for _ in range(2):
        assert outcome(demo.json("up", "--yes", "--in-place", CHANGE)) == (4, "update-rolled-back")
    assert sum(map(is_changed_node, running.nodes())) == 1
    assert outcome(demo.json("up", "--yes", "--in-place")) == (0,)

    running.fails = lambda machine: False
    assert "pool web: update 3 machines in place" in demo.run("up", "--yes", "--in-place", CHANGE).stdout
    assert kinds(running) == ["update"] * 3
    assert all(new is old for new, old in zip(running.nodes(), before, strict=True))
    assert demo.json("diff", CHANGE)["changed"] is False


@pytest.mark.parametrize("change", ["pools.web.spot=true", "kubernetes=1.34", "pools.web.scopes=cloud-platform"])
def test_in_place_refuses_what_needs_new_machines(demo, running, change):
    assert outcome(demo.json("up", "--yes", "--in-place", f"--set={change}")) == (1, "needs-new-machines")
    assert running.compute.writes == []


def test_one_pool_is_updated_alone(demo, running):
    db = "--set=pools.db.size=1"
    assert outcome(demo.json("up", "--yes", "--pool=db", db)) == (1, "master-first")  # it would not admit them
    assert outcome(demo.json("up", "--yes", "--set=pools.db.size=0")) == (0,)
    running.events.clear()
    assert outcome(demo.json("up", "--yes", "--pool=db", db, CHANGE, "--set=pools.web.size=1")) == (0,)
    assert running.events == [("boot", running.nodes("db")[0].name)]
    assert outcome(demo.json("up", "--yes", "--pool=web", CHANGE)) == (0,)
    assert (len(running.seen("drain")), len(running.nodes("db")), running.seen("update")) == (3, 1, [])
    assert outcome(demo.json("up", "--yes", "--pool=db")) == (0,)
    assert running.nodes("db") == []
    assert outcome(demo.json("up", "--yes", "--pool=wbe")) == (1, "which-pool")
    assert outcome(demo.json("up", "--yes", "--pool=web", "--set=kubernetes=1.34")) == (1, "node-newer-than-master")


def test_a_pool_needs_its_master(demo, cloud):
    assert outcome(demo.json("up", "--yes", "--pool=web")) == (1, "master-first")


def test_replace_recreates_one_machine_and_applies_no_change(demo, running):
    node, disk = running.nodes()[1].name, running.resources("disks")["demo-master-pd"]["id"]
    assert outcome(demo.json("replace", node)) == (1, "not-confirmed")
    assert outcome(demo.json("replace", node, "--dry-run")) == (0,)
    assert outcome(demo.json("replace", "demo-pool-web", "--yes")) == (1, "not-replaceable")
    assert outcome(demo.json("replace", "demo-master", "--yes", CHANGE)) == (1, "master-first")
    assert running.compute.writes == []

    assert outcome(demo.json("replace", node, "--yes", CHANGE)) == (0,)
    assert outcome(demo.json("replace", "demo-master", "--yes")) == (0,)
    assert running.events == [("drain", node), ("boot", node), ("drain", "demo-master"), ("boot", "demo-master")]
    assert (running.retiring, running.resources("disks")["demo-master-pd"]["id"]) == ({}, disk)
    assert "kube-secrets" not in running.master.metadata
    assert demo.json("diff")["changed"] is False
