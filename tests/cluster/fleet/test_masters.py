"""Three masters against the local Compute Engine. Their reports are simulated; tests/agent/masters has a real etcd."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.fleet.cloud import SPEC, codes, outcome
from tests.cluster.fleet.test_interrupted import is_cut_short, state_of
from trustygen.cluster.fleet import up, waiting
from trustygen.cluster.secrets.store import open_secrets
from trustygen.compiler.pipeline import build_spec

MASTERS = ["demo-master", "demo-master-2", "demo-master-3"]
ZONES = "--set=gce.zones=[us-central1-a, us-central1-b, us-central1-c]"
THREE, PUBLIC = ("--set=master.count=3", ZONES), "--set=gce.api_networks=198.51.100.0/24"
NO_QUORUM = "failed pod/etcd etcd-no-quorum etcd has no quorum"


def report_etcd(cloud, size=30, alarm="-"):
    """From now on, a master that is ready on a release for three reports its member."""
    report = type(cloud).report

    def with_etcd(machine, state, *lines):
        if "ETCD_NAME" in machine.metadata["user-data"] and state.startswith("ready"):
            name = machine.name.removeprefix("demo-")
            lines += (f"etcd {name} 77 master-2 master,master-2,master-3 - {size} {size} 2048 {alarm}",)
        report(cloud, machine, state, *lines)

    cloud.report = with_etcd


@pytest.fixture(autouse=True)
def no_grace(monkeypatch):
    monkeypatch.setattr(waiting, "QUORUM_GRACE_SECONDS", 0)


def apply(demo, *options, consent=()):
    assert demo.run("secrets", "init", *options).exit_code == 0
    return demo.json("up", "--yes", "--timeout=20", *consent, *options)


@pytest.fixture
def three(demo, cloud):
    report_etcd(cloud)
    assert outcome(apply(demo, *THREE)) == (0,)
    cloud.events.clear()
    cloud.compute.writes.clear()
    return cloud


def lose(cloud, name, *, disk=True):
    cloud.compute.instances.remove(name)
    if disk:
        del cloud.compute.store.resources[next(p for p in cloud.compute.store.resources if p.endswith(f"/{name}-pd"))]


def backends(cloud, scheme="internal"):
    rule = cloud.resources("forwardingRules")[f"demo-api-{scheme}"]
    return sorted(machine.name for machine in cloud.compute.collections.balancers.backends(rule))


def of_masters(cloud, event):
    return [name for name in cloud.seen(event) if name in MASTERS]


def test_they_are_spread_over_zones_behind_a_balancer_that_only_nodes_call(demo, three):
    machines = [three.machines.get(name) for name in MASTERS]
    assert [machine.zone[-1] for machine in machines] == ["b", "a", "c"]
    assert backends(three) == MASTERS and list(three.resources("forwardingRules")) == ["demo-api-internal"]
    assert {machine.forwarded_addresses for machine in machines} == {("10.0.15.253",)}
    assert all("API_SERVER=https://127.0.0.1:6443" in machine.metadata["user-data"] for machine in machines)
    assert not any("kube-secrets" in machine.metadata for machine in machines)
    assert "API_SERVER=https://10.0.15.253:6443" in three.nodes()[0].metadata["user-data"]
    assert "https://10.0.15.253:6443" in Path("secrets/admin.kubeconfig").read_text()
    assert demo.json("diff", *THREE)["changed"] is False
    assert outcome(demo.json("down", "--yes", *THREE)) == (0,)
    assert three.resource_names() == [f"disks/{name}-pd" for name in (*MASTERS[1:], MASTERS[0])]
    assert outcome(demo.json("down", "--yes", "--delete-disk")) == (0,)  # whatever the spec says by now
    assert three.resource_names() == []


def test_one_master_asks_for_nothing_of_a_balancer(demo, running):
    asked = {request.path for request in running.compute.requests}
    assert not [path for path in asked if "forwardingRules" in path or "backendServices" in path]


def test_growing_and_shrinking_keep_the_ca_the_disk_and_the_public_address(demo, cloud):
    report_etcd(cloud)
    server = apply(demo, ZONES, PUBLIC)["api_server"]
    before, ca, disk = cloud.resource_names(), Path("secrets/ca.crt").read_bytes(), cloud.resources("disks")
    assert apply(demo, *THREE, PUBLIC)["api_server"] == server
    assert backends(cloud) == backends(cloud, "external") == MASTERS
    assert cloud.resources("forwardingRules")["demo-api-external"]["IPAddress"] in server
    assert "209.85.152.0/22" in cloud.resources("firewalls")["demo-api-health"]["sourceRanges"]
    assert demo.json("diff", *THREE, PUBLIC)["changed"] is False

    assert apply(demo, ZONES, PUBLIC, consent=["--allow-loss"])["api_server"] == server
    assert Path("secrets/ca.crt").read_bytes() == ca
    assert cloud.resource_names() == before and cloud.seen("delete-node") == MASTERS[1:]
    assert cloud.resources("disks")["demo-master-pd"]["id"] == disk["demo-master-pd"]["id"]
    assert of_masters(cloud, "boot").count("demo-master") == 1
    assert demo.json("diff", ZONES, PUBLIC)["changed"] is False


def test_the_only_master_is_left_alone_until_the_new_ones_have_installed(demo, running, monkeypatch):
    monkeypatch.setattr(waiting, "SECRETS_GRACE_SECONDS", 0)
    report_etcd(running)
    running.fails = lambda machine: machine.name == "demo-master-3"
    before = running.master.metadata["user-data"]
    assert apply(demo, *THREE)["status"] == 4
    assert running.master.metadata["user-data"] == before

    running.fails = lambda machine: False
    for state, status in (("booting kube-images -", 5), ("booting pod/etcd - it has no data", 0)):
        running.report(running.machines.get("demo-master-3"), state)
        running.compute.instances.on_metadata = lambda machine: (
            machine.name == "demo-master" and [running.update(running.machines.get(name)) for name in MASTERS]
        )
        assert demo.json("up", "--yes", "--timeout=2", *THREE)["status"] == status
        assert (running.master.metadata["user-data"] == before) == bool(status)


def test_a_failed_shrink_deletes_no_master(demo, three):
    three.fails = lambda machine: machine.name == "demo-master"
    assert outcome(demo.json("up", "--yes", "--allow-loss", "--no-wait", ZONES)) == (4, "update-rolled-back")
    assert backends(three) == MASTERS and len(three.resources("disks")) == 3


@pytest.mark.parametrize("change", ["log_level=3", "master.machine_type=e2-standard-4"])
def test_a_change_takes_one_master_at_a_time_and_stops_at_the_first_failure(demo, three, change):
    def order():
        return [name for kind, name in three.events if name in MASTERS and kind in ("update", "boot")]

    three.fails = lambda machine: machine.name == "demo-master-2"
    three.events.clear()
    for _ in range(2):
        assert demo.json("up", "--yes", *THREE, f"--set={change}")["status"] == 4
        assert not [write for write in three.compute.writes if "/demo-master-3" in write]
    assert order()[:1] == MASTERS[:1]
    three.fails = lambda machine: False
    three.events.clear()
    assert outcome(demo.json("up", "--yes", *THREE, f"--set={change}", "--set=log_level=4")) == (0,)
    assert order() == ["demo-master-2", "demo-master", "demo-master-3"]
    assert backends(three) == MASTERS


def test_no_master_is_taken_out_while_another_is_unhealthy(demo, three):
    three.report(three.machines.get("demo-master-3"), NO_QUORUM)
    refused = demo.json("replace", "demo-master", "--yes", *THREE)
    assert outcome(refused) == (4, "masters-unhealthy", "etcd-no-quorum")
    assert three.compute.writes == []
    assert outcome(demo.json("replace", "demo-master-3", "--yes", *THREE)) == (0,)
    assert outcome(demo.json("replace", "demo-master", "--yes", *THREE)) == (0,)
    assert backends(three) == MASTERS


def test_without_a_quorum_all_get_the_change_that_may_mend_it(demo, three):
    for name in MASTERS:
        three.report(three.machines.get(name), NO_QUORUM)
    three.compute.instances.on_metadata = lambda machine: (
        len({other.metadata["user-data"].count("--v=3") for other in map(three.machines.get, MASTERS)}) == 1
        and [three.update(three.machines.get(name)) for name in MASTERS]
    )
    assert outcome(demo.json("up", "--yes", "--timeout=5", *THREE, "--set=log_level=3")) == (0,)


@pytest.mark.parametrize("command", [["up"], ["replace", "demo-master-2"]])
@pytest.mark.parametrize("disk", [False, True])
def test_a_lost_master_is_made_again(demo, three, command, disk):
    lose(three, "demo-master-2", disk=disk)
    assert outcome(demo.json("status", *THREE)) == (4, "machine-missing")
    assert outcome(demo.json(*command, "--yes", *THREE)) == (0,)
    assert of_masters(three, "boot") == ["demo-master-2"] and backends(three) == MASTERS
    assert demo.json("diff", *THREE)["changed"] is False


def test_two_lost_disks_take_a_restore(demo, three):
    for name in MASTERS[:2]:
        lose(three, name)
    for command in (["up", *THREE], ["replace", "demo-master", *THREE]):
        report = demo.json(*command, "--yes")
        assert outcome(report) == (1, "data-disk-missing") and "backup restore" in report["findings"][0]["hint"]
    assert "cannot-resize" in codes(demo.json("up", "--yes", ZONES))  # it would delete the last copy
    assert three.compute.writes == []


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ((ZONES, "--set=kubernetes=1.34"), "cannot-resize"),
        ((ZONES, "--set=master.machine_type=e2-standard-4"), "cannot-resize"),
        ((ZONES, "--set=master.balancer_address=10.0.0.9"), "cannot-resize"),
        (("--set=master.count=3", "--set=waive=[masters-in-one-zone]"), "cannot-change"),
        ((*THREE, "--set=master.balancer_address=10.0.0.9"), "cannot-change"),
    ],
)
def test_what_would_endanger_the_cluster_is_refused(demo, three, options, code):
    report = apply(demo, *options)
    assert (report["status"], set(codes(report))) == (1, {code})
    assert three.compute.writes == []


def test_status_shows_the_members_and_names_a_full_quota(demo, three):
    three.report(three.machines.get("demo-master-3"), NO_QUORUM)
    rows = [line.split() for line in demo.run("status", *THREE).stdout.splitlines() if line.startswith("master")]
    assert [row[:3] for row in rows] == [
        ["master", "follower", "30"],
        ["master-2", "leader", "30"],
        ["master-3", "not", "serving"],
    ]
    for size, alarm, expected in ((1800, "-", (0, "etcd-quota-filling")), (2048, "full", (4, "etcd-quota-full"))):
        report_etcd(three, size, alarm)
        for name in MASTERS:
            three.report(three.machines.get(name), "ready gate -")
        assert outcome(demo.json("status", *THREE)) == expected


def test_inject_tells_the_masters_apart_by_their_addresses(demo, cloud):
    report_etcd(cloud)
    demo.spec(
        SPEC + "master: {count: 3, second_address: 10.0.0.11, third_address: 10.0.0.12}\nwaive: [masters-in-one-zone]"
    )
    demo.run("secrets", "init")
    demo.run("stage")
    for number, name in enumerate(("tom", "dick", "harry")):
        machine = cloud.add(name, address=f"10.0.0.1{number}")
        assert outcome(demo.json("inject", "--role=master", f"--instance={name}")) == (0,)
        demo.run("export", "metadata", "--role=master", f"--master={number + 1}", "-o", name)
        assert machine.metadata["user-data"] == Path(name, "user-data").read_text()
        assert f"MASTER_ADDRESS=10.0.0.1{number}\n" in machine.metadata["user-data"]
    assert demo.json("diff")["changed"] is False
    cloud.add("demo-master-2", address="10.0.0.99")
    refused = demo.json("inject", "--role=master", "--instance=demo-master-2")
    assert outcome(refused) == (1, "wrong-master-address") and "second_address" in refused["findings"][0]["message"]
    assert demo.run("export", "metadata", "--role=master", "--master=2", "--set=master.count=1").exit_code == 2


def test_the_gcloud_script_gives_each_master_its_own_metadata_and_group(demo):
    recorder = f"#!{sys.executable} -IS\nimport json, sys\nprint(json.dumps(sys.argv[1:]), file=sys.stderr)\n"
    for program in ("gcloud", "trustygen"):
        demo.write(f"bin/{program}", recorder).chmod(0o755)
    script = demo.run("export", "gcloud", *THREE, PUBLIC).stdout
    environment = {**os.environ, "PATH": f"{demo.folder / 'bin'}:{os.environ['PATH']}"}
    ran = subprocess.run(["sh"], input=script, env=environment, capture_output=True, text=True, check=True)
    calls = [" ".join(json.loads(line)) for line in ran.stderr.splitlines()]
    for words in ("--role master --master 3 -o", "add-instances demo-master-3", "forwarding-rules create demo-api-ex"):
        assert sum(words in call for call in calls) == 1
    assert sum("add-backend" in call for call in calls) == 6


@pytest.mark.lengthy
@pytest.mark.parametrize("counts", [(0, 3), (1, 3), (3, 1)], ids=str)
def test_an_interrupted_run_resumes(demo, new_cloud, counts):
    assert demo.run("secrets", "init", *THREE).exit_code == 0

    def applying(count):
        build = build_spec([], [f"master.count={count}", "pools.web.size=1", PUBLIC.removeprefix("--set=")])
        secrets = open_secrets(build.cluster, Path("secrets"))
        return lambda: up.up(build, secrets, approve=lambda proposal: None, options=up.Options(timeout=20))

    before, command, endings = counts[0] and applying(counts[0]), applying(counts[1]), []
    for calls in itertools.count(1):
        with new_cloud() as cloud:
            report_etcd(cloud)
            cloud.compute.page_size = 500
            if before:
                before()
            if was_cut := is_cut_short(command, calls, only_changes=True):
                command()
            endings.append((state_of(cloud), counts[1] == 3 and backends(cloud, "external")))
        if not was_cut:
            break
    assert len(endings) > 15
    assert [cut for cut, ending in enumerate(endings) if ending != endings[-1]] == []
