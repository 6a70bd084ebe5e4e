"""Day two on machines that `up` has made. The tests share a fleet, and run in order."""

import json
from contextlib import contextmanager

import pytest

from tests.boot.cluster import until
from tests.boot.fleet import BootedFleet
from tests.boot.systems import SPECS, both
from trustygen.compiler.downloads import image_for

pytestmark = [pytest.mark.boot, pytest.mark.any_system]

WORKLOAD = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 8
      containers:
        - name: web
          image: IMAGE
          command: [sh, -c, "mkdir -p /www && echo hello >/www/index.html && exec httpd -f -p 8080 -h /www"]
          readinessProbe: {httpGet: {port: 8080}, periodSeconds: 1, timeoutSeconds: 5}
          # It goes on serving until kube-proxy has dropped it.
          lifecycle: {preStop: {exec: {command: [sleep, "6"]}}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}
"""
CLIENT = """
    answers=$(mktemp -p /run) && echo "$answers"
    while [ -e "$answers" ]; do curl -sS -m 5 {address} 2>&1; sleep 0.2; done >"$answers" 2>&1 </dev/null &
"""
GREETING = [{"path": "/etc/greeting", "content": "hello", "roles": ["node"]}]


@pytest.fixture(scope="module", params=both("bookworm"))
def fleet(request, tmp_path_factory):
    spec = SPECS[request.param] | {"name": "demo", "pools": {"web": {"size": 40}}}
    with BootedFleet.start(tmp_path_factory.mktemp("fleet"), spec, "--max-machines", "3") as fleet:
        fleet.kubectl(
            "apply -f -", stdin=WORKLOAD.replace("IMAGE", image_for("busybox", fleet.rehearsal.cluster.kubernetes))
        )
        fleet.address = fleet.kubectl("get service web -o jsonpath={.spec.clusterIP}")
        await_service(fleet)
        yield fleet


def await_service(fleet):
    fleet.kubectl("rollout status deployment/web --timeout 180s", timeout=200)
    until(lambda: fleet.run(fleet.master, f"curl -s -m 2 {fleet.address}").stdout == "hello\n", 180, "the Service")


@contextmanager
def service_always_answers(fleet):
    path = fleet.sh(fleet.master, CLIENT.format(address=fleet.address)).strip()
    try:
        yield
    finally:
        answers = fleet.sh(fleet.master, f"cat {path} && rm {path}").splitlines()
    print(f"{answers.count('hello')} of {len(answers)} requests were answered")
    assert set(answers) == {"hello"}
    assert len(answers) > 10


def assert_kubernetes_lists_the_instances(fleet):
    nodes = json.loads(fleet.kubectl("get nodes -o json"))["items"]
    assert {node["metadata"]["name"] for node in nodes} == set(fleet.instances())
    assert not [node["metadata"]["name"] for node in nodes if node["spec"].get("unschedulable")]


def test_a_large_spec_is_scaled_down_and_has_its_real_names(fleet):
    assert any("web has 2 of 40 nodes" in difference for difference in fleet.report["differences"])
    assert [name.rpartition("-")[0] for name in sorted(fleet.instances())] == ["demo", *["demo-pool-web"] * 2]
    assert [path.name for path in fleet.folder.iterdir()] == ["cluster.yaml"]


def test_run_gives_the_commands_own_result_and_status(fleet):
    assert fleet.succeed("diff")["changed"] is False
    assert {machine["name"] for machine in fleet.succeed("status")["machines"]} == set(fleet.instances())
    refused = fleet.attempt("down")
    assert (refused["status"], refused["findings"][-1]["code"]) == (1, "not-confirmed")
    assert fleet.trustygen("rehearse", "run", "--", "status", "--secrets", "mine").returncode == 2


def test_a_service_answers_throughout_a_rolling_replacement(fleet):
    before = fleet.instances()
    with service_always_answers(fleet):
        fleet.up(files=GREETING)
    assert {name for name, _ in fleet.instances().items() - before.items()} == set(fleet.nodes())
    assert [fleet.sh(name, "cat /etc/greeting") for name in fleet.nodes()] == ["hello", "hello"]
    assert_kubernetes_lists_the_instances(fleet)


@pytest.mark.lengthy
def test_a_failing_rollout_stops_at_its_first_machine(fleet):
    (fleet.folder / "broken.tar").write_bytes(b"passes every check, and fails on the machine")
    before = fleet.nodes()
    with service_always_answers(fleet):
        fleet.edit(artifacts={"images": [{"path": "broken.tar", "roles": ["node"]}]})
        for _ in range(2):
            report = fleet.attempt("up", "--yes", "--timeout", "420")
            assert report["status"] == 4, report["findings"]
            ((broken, _),) = fleet.nodes().items() - before.items()
            assert broken in json.dumps(report["findings"])
        fleet.up(artifacts=None)
    assert [name for name, _ in fleet.nodes().items() - before.items()] == [broken]
    assert_kubernetes_lists_the_instances(fleet)


@pytest.mark.lengthy
def test_a_pool_shrinks_and_grows(fleet):
    with service_always_answers(fleet):
        fleet.up(pools={"web": {"size": 1}})
        (survivor,) = fleet.nodes().items()
        assert_kubernetes_lists_the_instances(fleet)
        fleet.up(pools={"web": {"size": 2}})
    assert len(fleet.nodes()) == 2
    assert survivor in fleet.nodes().items()
    assert_kubernetes_lists_the_instances(fleet)


@pytest.mark.lengthy
def test_a_group_recreates_a_destroyed_node(fleet):
    name, old_id = next(iter(fleet.nodes().items()))
    assert fleet.trustygen("rehearse", "destroy", name).stdout == f"Deleted the instance {name}\n"
    until(lambda: fleet.nodes().get(name, old_id) != old_id)
    fleet.wait(name)
    fleet.succeed("verify")


@pytest.mark.lengthy
def test_a_master_is_replaced_around_its_disk(fleet):
    before = fleet.instances()
    fleet.up(master={"machine_type": "e2-standard-4"})
    assert [name for name, _ in fleet.instances().items() - before.items()] == [fleet.master]
    await_service(fleet)

    assert fleet.trustygen("rehearse", "destroy", fleet.master).returncode == 0
    assert fleet.attempt("status")["status"] == 4
    fleet.up()
    assert fleet.nodes().items() <= before.items()
    await_service(fleet)


@pytest.mark.lengthy
def test_down_and_up_bring_the_data_back(fleet):
    fleet.succeed("down", "--yes")
    assert fleet.instances() == {}
    assert not list(fleet.sandbox.state.glob("machines/*"))
    fleet.up()
    await_service(fleet)
    assert_kubernetes_lists_the_instances(fleet)
    fleet.succeed("verify")


@pytest.mark.lengthy
def test_destroy_can_take_the_disks_too(fleet):
    done = fleet.trustygen("rehearse", "destroy", fleet.master, "--disks")
    assert done.stdout == "Deleted the instance demo-master\nDeleted the disk demo-master-pd\n"
    assert not list(fleet.sandbox.state.glob("disks/*"))
