"""Rollouts and Compute Engine's features on booted machines. The tests share a fleet, and run in order."""

import json

import pytest

from tests.boot.cluster import until
from tests.boot.fleet import BootedFleet
from tests.boot.systems import DEFAULT, SPECS, both
from trustygen.compiler.downloads import image_for

pytestmark = [pytest.mark.boot, pytest.mark.lengthy]

WEB = {
    "size": 1,
    "surge": 1,
    "zones": ["us-central1-c"],
    "spot": True,
    "local_ssds": 1,
    "machine_type": "n2-standard-2",
}
POD = """
apiVersion: v1
kind: Pod
metadata: {name: tenant}
spec:
  volumes: [{name: host, hostPath: {path: /mnt/disks/ssd0}}]
  containers:
    - name: tenant
      image: IMAGE
      command: [sh, -c, "trap 'sleep 3; echo ended >>/host/farewell; sync; exit' TERM; while :; do sleep 1; done"]
      volumeMounts: [{name: host, mountPath: /host}]
      lifecycle: {preStop: {exec: {command: [sh, -c, "echo hook >>/host/farewell"]}}}
"""


@pytest.fixture(scope="module", params=both(DEFAULT))
def fleet(request, tmp_path_factory):
    spec = SPECS[request.param] | {"name": "demo", "gce": {"zone": "us-central1-b"}, "pools": {"web": WEB}}
    with BootedFleet.start(tmp_path_factory.mktemp("fleet"), spec, "--timeout", "900") as fleet:
        yield fleet


def nodes_of(fleet):
    return {node["metadata"]["name"]: node for node in json.loads(fleet.kubectl("get nodes -o json"))["items"]}


def greeting(text):
    return [{"path": "/etc/greeting", "content": text, "roles": ["node"]}]


def assert_identified(fleet):
    until(lambda: all(node["spec"].get("providerID") for node in nodes_of(fleet).values()), 90, "provider ids")
    nodes = nodes_of(fleet)
    assert nodes.keys() == fleet.instances().keys()
    for name, node in nodes.items():
        zone, kind = ("us-central1-b", "e2-standard-2") if name == fleet.master else ("us-central1-c", "n2-standard-2")
        assert node["spec"]["providerID"] == f"gce://{fleet.sandbox.project}/{zone}/{name}"
        assert not node["spec"].get("unschedulable")
        labels = node["metadata"]["labels"]
        assert (labels["topology.kubernetes.io/zone"], labels["topology.kubernetes.io/region"]) == (zone, "us-central1")
        assert labels["node.kubernetes.io/instance-type"] == kind


def test_nodes_have_their_identity_and_local_ssds(fleet):
    assert_identified(fleet)
    (node,) = fleet.nodes()
    assert " /mnt/disks/ssd0 ext4 " in fleet.sh(node, "cat /proc/mounts")


@pytest.mark.any_system
def test_a_node_without_an_instance_is_removed_also_without_a_provider_id(fleet):
    gone = {"metadata": {"name": "demo-pool-web-gone", "labels": {"trustygen.io/pool": "web"}}}
    lost = [
        {"apiVersion": "v1", "kind": "Node", **gone},
        {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": "demo-pool-web-gone", "namespace": "kube-node-lease"},
            "spec": {"renewTime": "2020-01-01T00:00:00.000000Z"},
        },
    ]
    fleet.kubectl("create -f -", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": lost}))
    until(lambda: nodes_of(fleet).keys() == fleet.instances().keys(), 120, "the lost Node's removal")


def test_a_spot_machine_ends_its_pods_before_it_goes_down(fleet):
    (node,) = fleet.nodes()
    fleet.kubectl("create -f -", stdin=POD.replace("IMAGE", image_for("busybox", fleet.rehearsal.cluster.kubernetes)))
    fleet.kubectl("wait --for condition=Ready pod/tenant --timeout 180s", timeout=200)
    boot = nodes_of(fleet)[node]["status"]["nodeInfo"]["bootID"]
    fleet.reboot(node)
    until(lambda: nodes_of(fleet)[node]["status"]["nodeInfo"]["bootID"] != boot, 400, "the next boot")
    assert fleet.sh(node, "cat /mnt/disks/ssd0/farewell").split() == ["hook", "ended"]
    assert fleet.kubectl("get pod tenant --ignore-not-found") == ""
    until(lambda: not nodes_of(fleet)[node]["spec"].get("unschedulable"), 120, "the end of the cordon")


@pytest.mark.any_system
def test_a_change_reaches_a_running_node_in_place(fleet):
    before = fleet.instances()
    fleet.up("--in-place", "--pool", "web", files=greeting("in place"))
    assert fleet.instances() == before
    assert [fleet.sh(name, "cat /etc/greeting") for name in fleet.nodes()] == ["in place"]
    assert fleet.succeed("diff")["changed"] is False


@pytest.mark.any_system
def test_a_surge_brings_a_new_node_which_joins_under_a_cloud_providers_taint(fleet):
    before = fleet.nodes()
    external = {"kubelet": {"flags": {"cloud-provider": "external"}}}
    fleet.up(files=greeting("surge"), pools={"web": WEB | {"components": external}})
    (node,) = fleet.nodes()
    assert node not in before
    assert fleet.sh(node, "cat /etc/greeting") == "surge"
    assert_identified(fleet)
    taints = {taint["key"] for taint in nodes_of(fleet)[node]["spec"]["taints"]}
    assert "node.cloudprovider.kubernetes.io/uninitialized" in taints


@pytest.mark.any_system
def test_replace_recreates_a_node_and_the_master(fleet):
    for name in (*fleet.nodes(), fleet.master):
        before = fleet.instances()
        fleet.succeed("replace", name, "--yes", "--timeout", "420")
        assert [changed for changed, _ in fleet.instances().items() - before.items()] == [name]
    assert_identified(fleet)
