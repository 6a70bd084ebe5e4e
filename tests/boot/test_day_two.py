"""A fleet that is run into trouble says so, and gets out again. The tests share it, and run in order."""

import json

import pytest

from tests.boot.cluster import until
from tests.boot.faults import failure, reported
from tests.boot.fleet import BootedFleet
from tests.boot.systems import DEFAULT, SPECS, both
from tests.boot.test_production import FILES
from tests.cluster.fleet.cloud import codes
from trustygen.cluster.secrets.user import add_secret

pytestmark = [pytest.mark.boot, pytest.mark.any_system]

POLICY = b"apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None}]\n"
POLICY_PATH = "/etc/kubernetes/policy.yaml"
ETCD = "pgrep -x etcd"
FILL = """
    sleep 5
    head -c 900000 /dev/zero | tr '\\0' x >/run/large
    for number in $(seq 60); do kubectl create configmap large-$$-$number --from-file /run/large || break; done 2>&1
"""


def with_flags(fleet, component, flags):
    return fleet.spec["components"] | {component: {"flags": flags}}


@pytest.fixture(scope="module", params=both(DEFAULT))
def fleet(request, tmp_path_factory):
    spec = SPECS[request.param] | {"name": "demo", "pools": {"web": {"size": 2}}, "deadlines": {"pods": 120}}
    spec["components"] = {"etcd": {"flags": {"quota-backend-bytes": 24 << 20}}}
    with BootedFleet.start(tmp_path_factory.mktemp("fleet"), spec, "--max-machines", "3") as fleet:
        yield fleet


def attempt_up(fleet, *options):
    return fleet.attempt("up", "--yes", "--timeout", "420", *options)


def ready_nodes(fleet):
    nodes = json.loads(fleet.kubectl("get nodes -o json"))["items"]
    conditions = ((node, condition) for node in nodes for condition in node["status"]["conditions"])
    return {node["metadata"]["name"] for node, c in conditions if (c["type"], c["status"]) == ("Ready", "True")}


def test_up_has_seen_every_node_ready(fleet):
    fleet.up()
    assert ready_nodes(fleet) == set(fleet.instances())


def test_a_rollout_that_cuts_nodes_off_costs_one_node(fleet):
    master, before = fleet.rehearsal.cluster.endpoint.address, fleet.nodes()
    cut = ["ip", "route", "replace", "unreachable", str(master)]
    fleet.edit(jobs=[{"name": "cut", "kind": "task", "run": cut, "before": "kubelet", "roles": ["node"]}])
    for report in (attempt_up(fleet), fleet.attempt("status")):
        assert (report["status"], "master-unreachable" in codes(report)) == (4, True), report["findings"]
    ((broken, _),) = fleet.nodes().items() - before.items()
    assert ready_nodes(fleet) == set(fleet.instances()) - {broken}
    fleet.up(jobs=None)
    assert ready_nodes(fleet) == set(fleet.instances())


@pytest.mark.lengthy
def test_a_rolled_back_release_is_tried_again_once_its_cause_is_mended(fleet):
    task = {"name": "needs", "kind": "task", "run": ["ls", "/srv/mended"], "before": "kubelet", "roles": ["master"]}
    fleet.edit(jobs=[task])
    assert "update-rolled-back" in codes(attempt_up(fleet))
    assert fleet.succeed("diff")["changed"] is True
    assert "/srv/mended" in failure(fleet, fleet.master, "update-rolled-back").message
    fleet.sh(fleet.master, "touch /srv/mended")
    fleet.up()
    assert fleet.succeed("diff")["changed"] is False


def set_policy(fleet, content):
    add_secret(fleet.sandbox.localize(fleet.rehearsal.cluster), fleet.sandbox.secrets, "policy", content)


@pytest.mark.lengthy
def test_a_bad_secret_is_rolled_back_also_across_a_reboot(fleet):
    set_policy(fleet, POLICY)
    components = with_flags(fleet, "kube-apiserver", {"audit-policy-file": POLICY_PATH, "audit-log-path": "-"})
    fleet.up(files=[{"path": POLICY_PATH, "secret": "policy", "roles": ["master"]}], components=components)
    set_policy(fleet, POLICY.replace(b"None", b"Loud"))
    report = attempt_up(fleet)
    assert "update-rolled-back" in codes(report)
    assert "not well" not in json.dumps(report["findings"])
    assert fleet.sh(fleet.master, f"kubectl get --raw /readyz && cat {POLICY_PATH}") == "ok" + POLICY.decode().strip()

    fleet.reboot(fleet.master)
    reported(fleet, fleet.master, lambda status: status.code == "update-rolled-back", 420)
    assert fleet.sh(fleet.master, f"kubectl get --raw /readyz && cat {POLICY_PATH}") == "ok" + POLICY.decode().strip()

    set_policy(fleet, POLICY + b"# mended\n")
    fleet.up()
    assert fleet.sh(fleet.master, f"tail -n 1 {POLICY_PATH} && ls /mnt/master-pd/secrets*").split("\n") == [
        "# mended",
        "/mnt/master-pd/secrets",
    ]


@pytest.mark.lengthy
def test_a_full_etcd_is_named_and_left_running_and_a_larger_quota_opens_it(fleet):
    def stays_full():
        """At first the master makes room by itself."""
        fleet.run(fleet.master, FILL)
        return fleet.status(fleet.master).code == "etcd-quota-full"

    running = fleet.sh(fleet.master, ETCD)
    until(stays_full, 420)
    status = fleet.attempt("status")
    assert (status["status"], "etcd-quota-full" in codes(status)) == (4, True)
    assert fleet.sh(fleet.master, ETCD) == running
    fleet.up(components=with_flags(fleet, "etcd", {"quota-backend-bytes": 64 << 20}))
    fleet.kubectl("create configmap afterwards")


@pytest.mark.lengthy
@pytest.mark.parametrize("system", both("bookworm"))
def test_a_repaired_machine_gets_a_node_with_its_own_pod_range(system, tmp_path):
    (tmp_path / "network.yaml").write_bytes(FILES["files/network.yaml"])
    spec = SPECS[system] | {"name": "demo", "pools": {"first": {"size": 1}}, "network": {"cni": "none"}}
    with BootedFleet.start(tmp_path, spec | {"addons": ["network.yaml"]}, "--max-machines", "3") as fleet:
        fleet.up(pools={"first": {"size": 1}, "second": {"size": 1}})
        fleet.up("--allow-loss", pools={"second": {"size": 1}})  # which frees a lower range
        ((name, old_id),) = fleet.nodes().items()
        former = fleet.kubectl(f"get node {name} -o jsonpath={{.spec.podCIDR}}")
        assert fleet.trustygen("rehearse", "destroy", name).returncode == 0
        until(lambda: fleet.nodes().get(name, old_id) != old_id)
        fleet.wait(name)
        own = fleet.sh(name, ". /var/lib/trustygen/facts.env && echo $POD_CIDR")
        assert former != own == fleet.kubectl(f"get node {name} -o jsonpath={{.spec.podCIDR}}")
        fleet.succeed("verify")
