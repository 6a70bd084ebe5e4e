"""No command says "ready", or takes the next machine, before the last one's Node is Ready."""

import pytest

from tests.cluster.fleet.cloud import outcome
from tests.cluster.fleet.test_masters import MASTERS, THREE, apply, no_grace, of_masters, three  # noqa: F401
from tests.cluster.fleet.test_rollouts import CHANGE, SURGE, is_changed_node, kinds
from trustygen.cluster.status import wait

READY = "ok node -"
CUT_OFF = "failed node master-unreachable after 300 s, no answer from the API at https://10.0.0.10:6443"
NO_NETWORK = "waiting node - its Node is not Ready: cni plugin not initialized"
FULL = "failed write etcd-quota-full the API server takes no writes: etcdserver: mvcc: database space exceeded"


def is_node(machine):
    return machine.name not in MASTERS


@pytest.mark.parametrize(
    ("options", "steps"),
    [([], ["drain", "boot"]), ([SURGE], ["boot", "boot"]), (["--in-place"], ["update"])],
    ids=["plain", "surge", "in-place"],
)
def test_a_rollout_stops_at_the_first_machine_that_cannot_join(demo, running, options, steps):
    running.readiness = lambda machine: CUT_OFF if is_changed_node(machine) else READY
    for _ in range(2):
        assert set(outcome(demo.json("up", "--yes", CHANGE, *options))) == {4, "master-unreachable"}
    assert kinds(running) == steps
    assert set(outcome(demo.json("status"))) == {4, "master-unreachable"}
    assert outcome(demo.json("up", "--yes", *options)) == (0,)


def test_replace_waits_for_the_node(demo, running):
    running.readiness = lambda machine: CUT_OFF
    for name in (running.nodes()[0].name, "demo-master"):
        assert outcome(demo.json("replace", name, "--yes")) == (4, "master-unreachable")


def test_a_new_cluster_is_not_up_without_ready_nodes(demo, cloud):
    cloud.readiness = lambda machine: NO_NETWORK
    report = demo.json("up", "--yes", "--timeout=1")
    assert set(outcome(report)) == {5, "wait-timed-out"}
    assert "cni plugin not initialized" in report["findings"][0]["message"]
    assert len(cloud.nodes()) == 3
    shown = demo.run("status").stdout
    assert "0 of 4 machines ready" in shown
    assert shown.count("cni plugin not initialized") == 4


def test_no_node_is_taken_while_the_masters_own_node_is_not_ready(demo, running):
    running.readiness = lambda machine: READY if is_node(machine) else NO_NETWORK
    assert outcome(demo.json("up", "--yes", "--timeout=1", CHANGE)) == (5, "wait-timed-out")
    assert kinds(running) == []


def test_nodes_get_time_to_notice_that_their_master_is_back(demo, running, monkeypatch):
    def look_at_all(*arguments):
        found = look(*arguments)
        if any(status.awaits_cluster for status in found.values()):
            running.readiness = lambda machine: READY
            running.report(node, "ready gate -")
        return found

    look, node, running.readiness = wait.look_at_all, running.nodes()[0], lambda machine: CUT_OFF
    running.report(node, "ready gate -")
    monkeypatch.setattr(wait, "READINESS_GRACE_SECONDS", 60)
    monkeypatch.setattr(wait, "look_at_all", look_at_all)
    assert outcome(demo.json("up", "--yes")) == (0,)
    assert running.readiness(node) == READY


def test_no_second_master_is_taken_while_the_first_ones_node_is_not_ready(demo, three):  # noqa: F811
    three.readiness = lambda machine: CUT_OFF if "/etc/motd" in machine.metadata["user-data"] else READY
    for _ in range(2):
        assert outcome(apply(demo, *THREE, CHANGE)) == (4, "masters-unhealthy", "master-unreachable")
    assert of_masters(three, "update") == MASTERS[:1]


def test_a_larger_quota_reaches_all_three_masters_of_a_full_etcd(demo, three):  # noqa: F811
    three.readiness = lambda machine: FULL if not is_node(machine) else READY
    for name in MASTERS:
        three.report(three.machines.get(name), "ready gate -")
    assert set(outcome(demo.json("status", *THREE))) == {4, "etcd-quota-full"}
    apply(demo, *THREE, "--set=components.etcd.flags.quota-backend-bytes=4294967296")
    assert of_masters(three, "update") == MASTERS


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("database 2048 2048 2048 full", (4, "etcd-quota-full")),
        ("database 1900 1800 2048 -", (0, "etcd-quota-filling")),
    ],
)
def test_one_master_says_how_full_its_etcd_is(demo, running, line, expected):
    running.report(running.master, "ready gate -", line)
    assert outcome(demo.json("status")) == expected


def test_status_shows_a_rollback_of_secrets_alone_with_its_whole_reason(demo, running):
    release, reason = demo.json("status")["machines"][0]["report"]["release_id"], "it exits" + " again" * 40
    step = f"step kube-update failed 1 2 update-rolled-back {release} was rolled back to its former secrets: {reason}"
    running.report(running.master, "ready gate -", step)
    shown = demo.run("status")
    assert (shown.exit_code, reason in shown.stdout) == (4, True)


@pytest.mark.parametrize("victim", ["master", "node"])
def test_a_rolled_back_release_is_tried_again_by_the_next_up(demo, running, victim):
    running.fails = is_changed_node if victim == "node" else lambda machine: not is_node(machine)
    assert outcome(demo.json("up", "--yes", "--in-place", CHANGE)) == (4, "update-rolled-back")
    running.fails = lambda machine: False
    assert outcome(demo.json("up", "--yes", "--in-place", CHANGE)) == (0,)
    assert sorted(running.seen("update")) == sorted(machine.name for machine in running.machines)


def test_and_by_the_next_inject(demo, running):
    inject = ("inject", "--role=master", "--instance=demo-master", "--wait", CHANGE)
    running.fails = lambda machine: True
    assert outcome(demo.json("stage", CHANGE)) == (0,)
    assert outcome(demo.json(*inject)) == (4, "update-rolled-back")
    running.fails = lambda machine: False
    assert [demo.json(*inject)["retried"] for _ in range(2)] == [True, False]
    assert running.seen("update") == ["demo-master"]


def test_secrets_that_have_been_mended_are_not_preceded_by_another_try_of_the_bad_ones(demo, running):
    running.fails = lambda machine: True
    assert outcome(demo.json("up", "--yes", CHANGE)) == (4, "update-rolled-back")
    running.fails = lambda machine: False
    demo.run("secrets", "renew")
    assert outcome(demo.json("up", "--yes", CHANGE)) == (0,)
    assert "trustygen-retry" not in running.master.metadata
