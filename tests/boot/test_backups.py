"""A backup, and its restore onto the running master and after the loss of master and disk. The tests run in order."""

import json

import pytest

from tests.boot.cluster import load_spec, skip_unless_host_can, until
from tests.boot.faults import etcd_versions
from tests.boot.fleet import BootedFleet
from tests.boot.systems import SPECS, both, root_with_containerd_2, with_forkys_etcd
from trustygen.compiler.downloads import image_for
from trustygen.lab.rehearse.rehearsal import compute_of

pytestmark = pytest.mark.boot


@pytest.fixture(scope="module", params=both("bookworm"))
def fleet(request, tmp_path_factory):
    """On bookworm it has the newest containerd and etcd that Debian has."""
    spec = SPECS[request.param] | {"name": "demo", "pools": {"web": {"size": 1}}}
    folder, paths = tmp_path_factory.mktemp("backups"), {}
    if request.param == "bookworm":
        skip_unless_host_can()
        binaries = with_forkys_etcd(tmp_path_factory.mktemp("binaries"), load_spec(folder, spec))
        paths = {"rootfs": root_with_containerd_2(), "binaries": binaries}
    with BootedFleet.start(folder, spec, **paths) as fleet:
        (fleet.node,) = fleet.nodes()
        yield fleet


def start_pod(fleet, name):
    image = image_for("busybox", fleet.rehearsal.cluster.kubernetes)
    until(lambda: fleet.run(fleet.master, "kubectl get serviceaccount default").returncode == 0)
    fleet.kubectl(f"run {name} --image {image} -- sh -c 'trap exit TERM; while :; do sleep 1; done' pod-{name}")
    until(lambda: process_of(fleet, name), 180, f"the pod {name}")


def process_of(fleet, pod):
    return fleet.run(fleet.node, f"pgrep -o -f 'done [p]od-{pod}$'").stdout


def codes(report, start):
    return [finding["code"] for finding in report["findings"] if finding["code"].startswith(start)]


def restore(fleet, name):
    report = fleet.attempt("backup", "restore", name, "--yes", "--timeout", "420")
    if report["status"]:
        print(fleet.run(fleet.master, "tail -n 40 /var/log/kube-health-monitor.log /var/log/kubelet.log").stdout)
    assert report["status"] == 0 and not codes(report, "restore"), report["findings"]
    return report


def test_bookworm_runs_containerd_2_and_etcd_3_5_30_or_later(fleet):
    if fleet.rehearsal.cluster.runtime != "containerd":
        pytest.skip("this system has Docker")
    nodes = json.loads(fleet.kubectl("get nodes -o json"))["items"]
    runtimes = [node["status"]["nodeInfo"]["containerRuntimeVersion"].partition(".")[0] for node in nodes]
    assert runtimes == ["containerd://2"] * 2
    etcd = etcd_versions(fleet, fleet.master)["etcdserver"]
    assert tuple(map(int, etcd.split("."))) >= (3, 5, 30)  # forky is not released yet, and moves on


def test_a_backup_is_taken_on_request(fleet):
    start_pod(fleet, "before")
    fleet.backup = fleet.succeed("backup", "now")["id"]
    listed = [backup["id"] for backup in fleet.succeed("backup", "list")["backups"]]
    assert len(listed) == 2 and listed[-1] == fleet.backup  # the first is the schedule's
    status = fleet.succeed("status")
    assert [m["report"]["backup"]["newest"] for m in status["machines"] if m["name"] == fleet.master] == [fleet.backup]
    assert not codes(status, "backup")
    with fleet.sandbox.entered():
        (account,) = compute_of(fleet.sandbox).instance(fleet.master)["serviceAccounts"]
    assert account["email"].startswith("demo-master@")


@pytest.mark.lengthy
@pytest.mark.any_system
def test_a_restore_onto_the_running_master_reaches_the_node(fleet):
    start_pod(fleet, "after")
    survivor = process_of(fleet, "before")
    assert restore(fleet, "latest")["makes_master"] is False
    assert fleet.kubectl("get pods -o name") == "pod/before"
    until(lambda: not process_of(fleet, "after"), 180, "kubelet to see that the pod is gone")
    assert process_of(fleet, "before") == survivor
    assert fleet.sh(fleet.master, "ls /mnt/master-pd/replaced/*/member/snap/db")
    assert "replaced" in [backup["reason"] for backup in fleet.succeed("backup", "list")["backups"]]


def test_a_restore_after_the_loss_of_master_and_disk(fleet):
    survivor = process_of(fleet, "before")
    assert fleet.trustygen("rehearse", "destroy", fleet.master, "--disks").returncode == 0
    assert codes(fleet.attempt("up", "--yes"), "data") == ["data-disk-missing"]
    assert restore(fleet, fleet.backup)["makes_master"] is True
    assert fleet.kubectl("get pods -o name") == "pod/before"
    start_pod(fleet, "later")
    assert process_of(fleet, "before") == survivor
    assert fleet.succeed("diff")["changed"] is False


@pytest.mark.lengthy
@pytest.mark.any_system
def test_a_master_that_boots_without_its_data_is_restored_and_a_later_node_finds_its_way_back(fleet):
    former = fleet.node
    fleet.kubectl("delete pods --all --wait=false")
    fleet.up("--allow-loss", pools={"web": {"size": 0}})
    fleet.up(pools={"web": {"size": 1}})
    (fleet.node,) = fleet.nodes()
    fleet.sh(fleet.master, "mv /mnt/master-pd/etcd/member /mnt/master-pd/gone && sync /mnt/master-pd")
    fleet.reboot(fleet.master, power_cut=True)
    until(lambda: fleet.status(fleet.master).code == "etcd-data-lost", 240)
    restore(fleet, fleet.backup)
    until(lambda: f"node/{fleet.node}" in fleet.kubectl("get nodes -o name").split(), 180, "the later node")
    assert f"node/{former}" not in fleet.kubectl("get nodes -o name").split()
