"""Three masters, with a client that writes through the balancer while they fail."""

import shutil
from contextlib import contextmanager

import pytest

from tests.boot.cluster import until
from tests.boot.fleet import BootedFleet
from tests.boot.systems import (
    DEFAULT,
    SPECS,
    one,
)
from tests.boot.writer import Writer, writing
from tests.compat.release import LAST, Release

pytestmark = pytest.mark.boot

MASTERS = ("demo-master", "demo-master-2", "demo-master-3")
MEMBERS = ("master", "master-2", "master-3")
MINORS = {"bookworm": ("1.33", "1.34"), DEFAULT: ("1.22", "1.23")}
ZONES = {"zones": ["us-central1-b", "us-central1-a", "us-central1-c"]}
THREE = {"count": 3, "backup": {"keep": 9}}
# The last release's own `up`, aimed at the cloud of today's rehearsal. These are its module names.
RELEASED_UP = """
from dataclasses import replace
from pathlib import Path
from trustygen.fleet.up import Options, up
from trustygen.pipeline import load_cluster
from trustygen.rehearse.prepare import rehearsed_build
from trustygen.secrets.store import init_secrets
rootfs, binaries, secrets = map(Path, sys.argv[1:])
build = rehearsed_build(load_cluster([], ["gce.image=rehearsal"])[0], rootfs, binaries, "web")[0]
build = replace(build, cluster=replace(build.cluster, folder=secrets.parent))
up(build, init_secrets(build.cluster, secrets).secrets, options=Options(timeout=420))
"""


@contextmanager
def started(folder, system, **changes):
    spec = SPECS[system] | {"name": "demo", "kubernetes": MINORS[system][0], "gce": ZONES, "master": THREE}
    with BootedFleet.start(folder, spec | {"pools": {"web": {"size": 1}}} | changes) as fleet:
        yield fleet


@contextmanager
def logs_on_failure(fleet):
    try:
        yield fleet
    except BaseException:
        for name in (name for name in MASTERS if name in fleet.instances() and fleet.sandbox.look(name).pid):
            logs = fleet.run(name, "tail -n 40 /var/log/kube-health-monitor.log /var/log/kube-update.log")
            print(f"{name}: {fleet.status(name).doing}\n{logs.stdout}")
        raise


@pytest.fixture(scope="module", params=one("bookworm"))
def fleet(request, tmp_path_factory):
    with started(tmp_path_factory.mktemp("masters"), request.param) as fleet:
        yield fleet


def etcd_of(fleet, name):
    report = fleet.status(name).report
    return report and report.etcd


def settle(fleet):
    fleet.wait(*MASTERS, fail_fast=False, timeout=300)
    until(lambda: all((etcd := etcd_of(fleet, name)) and etcd.voters == MEMBERS for name in MASTERS), what="3 voters")


def leader(fleet):
    def leads(name):
        return fleet.run(name, "test -e /run/trustygen/monitor/etcd-leader").returncode == 0

    return until(lambda: len(found := list(filter(leads, MASTERS))) == 1 and found[0], what="one leader")


def codes(report):
    return [finding["code"] for finding in report["findings"] if finding["severity"] == "error"]


def lose_and_replace(fleet, name, *command):
    cluster = etcd_of(fleet, name).cluster
    with writing(fleet, "destroyed") as writer:
        assert fleet.trustygen("rehearse", "destroy", name, "--disks").returncode == 0
        writer.await_writes()
        fleet.succeed(*command, "--yes", "--timeout", "300")
    assert (etcd_of(fleet, name).cluster, etcd_of(fleet, name).voters) == (cluster, MEMBERS)


def test_status_shows_the_members_and_one_master_sends_backups(fleet):
    with logs_on_failure(fleet):
        settle(fleet)
        assert len(until(lambda: fleet.succeed("backup", "list")["backups"])) == 1
        text = fleet.trustygen("rehearse", "run", "--", "status").stdout
        assert (text.count(" leader "), text.count(" follower "), text.count("newest backup")) == (1, 2, 1), text
        balancer = fleet.rehearsal.cluster.endpoint.address
        for name in MASTERS:  # what a backend sends to the balancer never leaves it
            assert fleet.sh(name, f"ip route get {balancer}").startswith("local ")
            assert fleet.sh(name, "ls /mnt/master-pd/scheduled-snapshots/*.db")


def test_the_cluster_outlives_its_first_master_and_that_disk(fleet):
    with logs_on_failure(fleet):
        lose_and_replace(fleet, MASTERS[0], "up")
        assert fleet.succeed("diff")["changed"] is False


@pytest.mark.lengthy
def test_each_master_in_turn_loses_power(fleet):
    with logs_on_failure(fleet), writing(fleet, "power") as writer:
        for name in MASTERS:
            fleet.sandbox.power_off(name)
            writer.await_writes(50)
            fleet.sandbox.power_on(name)
            settle(fleet)


@pytest.mark.lengthy
def test_the_leader_is_cut_off_from_its_peers(fleet):
    name = leader(fleet)
    with logs_on_failure(fleet), writing(fleet, "partition"):
        fleet.sandbox.partition([name], [other for other in MASTERS if other != name])
        try:
            status = until(lambda: (found := fleet.status(name)).outcome == "failed" and found, 150)
        finally:
            fleet.sandbox.partition()
        assert status.code == "etcd-no-quorum" and "do not answer" in status.message
        settle(fleet)


@pytest.mark.lengthy
def test_one_is_destroyed_with_its_disk_and_replaced(fleet):
    with logs_on_failure(fleet):
        name = leader(fleet)
        lose_and_replace(fleet, name, "replace", name)


@pytest.mark.lengthy
def test_a_bad_update_stops_at_the_first_master(fleet):
    with logs_on_failure(fleet), writing(fleet, "rollback"):
        before = [fleet.status(name).report.release_id for name in MASTERS]
        fleet.edit(components={"kube-apiserver": {"flags": {"audit-policy-file": "/etc/kubernetes/pki/ca.crt"}}})
        report = fleet.attempt("up", "--yes", "--no-deep", "--timeout", "420")
        fleet.edit(components=None)
        assert codes(report) == ["update-rolled-back"]
        assert [fleet.status(name).outcome for name in MASTERS] == ["failed", "ready", "ready"]
        fleet.up()
        assert [fleet.status(name).report.release_id for name in MASTERS] == before


@pytest.mark.lengthy
def test_all_three_upgrade_a_minor(fleet):
    minor = dict(MINORS.values())[fleet.spec["kubernetes"]]
    with logs_on_failure(fleet):
        with writing(fleet, "upgrade"):
            fleet.up("--no-deep", kubernetes=minor)
        assert all(f"v{minor}." in fleet.status(name).report.kubernetes_version for name in MASTERS)
        assert [backup["reason"] for backup in fleet.succeed("backup", "list")["backups"]].count("upgrade") == 1


@pytest.mark.lengthy
@pytest.mark.parametrize("gone", [(0, 1), (1, 2), (), (0, 1, 2)], ids=["first-two", "last-two", "none", "all"])
def test_with_masters_gone_the_report_says_so_and_a_restore_works(fleet, gone):
    before, after = (f"{word}-{len(gone)}{sum(gone)}" for word in ("before", "after"))
    with logs_on_failure(fleet):
        fleet.kubectl(f"create configmap {before}")
        backup = fleet.succeed("backup", "now")["id"]
        fleet.kubectl(f"create configmap {after}")
        kept = [before]
        for index in gone:
            assert fleet.trustygen("rehearse", "destroy", MASTERS[index], "--disks").returncode == 0
        if len(gone) == 2:
            until(lambda: fleet.status(MASTERS[3 - sum(gone)]).code == "etcd-no-quorum", 150)
            assert set(codes(fleet.attempt("status"))) == {"etcd-no-quorum", "machine-missing"}
        if gone == (0, 1):  # the survivor has more than the backup
            backup, kept = fleet.succeed("backup", "now")["id"], [before, after]
        if gone:
            assert codes(fleet.attempt("up", "--yes")) == ["data-disk-missing"]
        fleet.succeed("backup", "restore", backup, "--yes", "--timeout", "420")
        for name in MASTERS:
            found = fleet.sh(name, f"kubectl get configmap {before} {after} --ignore-not-found -o name")
            assert found.split() == [f"configmap/{word}" for word in kept]
        assert fleet.succeed("diff")["changed"] is False
        fleet.verify(*MASTERS, *fleet.nodes())


@pytest.mark.lengthy
def test_no_master_accepts_a_write_once_the_first_has_stopped_for_a_restore(fleet):
    backup = fleet.succeed("backup", "now")["id"]
    with logs_on_failure(fleet):
        with Writer(fleet, "fenced").running() as writer:
            fleet.succeed("backup", "restore", backup, "--yes", "--timeout", "420")
        replaced = fleet.sh(MASTERS[0], "grep -rahoE 'default/fenced-[0-9]+' /mnt/master-pd/replaced | sort -u").split()
        lost = writer.lost()
        assert lost and [number for number in lost if f"default/fenced-{number}" not in replaced] == []


def grow(fleet, label, *options):
    """The client calls the only master until the balancer answers, as a node does until it is updated."""
    ca = fleet.rehearsal.secrets().fingerprint
    with writing(fleet, label) as writer:
        fleet.up("--no-deep", *options, gce=ZONES, master={"count": 3})
        fleet.rehearsal = type(fleet).kept_in(fleet.folder).rehearsal
        writer.server = fleet.rehearsal.cluster.api_server
    settle(fleet)
    assert fleet.rehearsal.secrets().fingerprint == ca
    (node,) = fleet.nodes()  # another one, unless it was updated in place
    assert writer.server in fleet.sh(node, "cat /var/lib/kubelet/kubeconfig")
    assert fleet.succeed("diff")["changed"] is False


@pytest.mark.lengthy
@pytest.mark.parametrize("system", one(DEFAULT))
def test_one_grows_to_three_and_shrinks_again(system, tmp_path):
    with started(tmp_path, system, master={"count": 1}) as fleet, logs_on_failure(fleet):
        (node,) = fleet.nodes()
        grow(fleet, "grow", "--in-place")
        with writing(fleet, "shrink") as writer:
            writer.server = f"https://{fleet.rehearsal.cluster.master.address}:6443"
            fleet.up("--no-deep", "--allow-loss", master={"count": 1})
        assert fleet.kubectl("get configmaps -l writer=grow -o name")
        assert sorted(fleet.instances()) == [MASTERS[0], node]
        assert fleet.kubectl("get nodes -o name").split() == [f"node/{MASTERS[0]}", f"node/{node}"]
        assert fleet.succeed("diff")["changed"] is False
        fleet.reboot(MASTERS[0], power_cut=True)
        fleet.wait(MASTERS[0])
        assert fleet.kubectl("get configmaps -l writer=shrink -o name")


@pytest.mark.lengthy
@pytest.mark.parametrize("system", one("bookworm"))
def test_a_cluster_of_the_released_version_grows_in_one_step(system, tmp_path, tmp_path_factory):
    release = Release.extract(tmp_path_factory.mktemp("release"), LAST)
    spec = SPECS[system] | {"name": "demo", "kubernetes": MINORS[system][1], "pools": {"web": {"size": 1}}}
    with BootedFleet.empty(tmp_path, spec) as fleet, logs_on_failure(fleet):
        settings, secrets = fleet.sandbox.settings, fleet.sandbox.secrets
        if not settings.binaries:
            pytest.skip("TRUSTYGEN_TEST_BINARIES lacks this minor, and the sandbox has no route out")
        shutil.rmtree(secrets.parent)
        secrets.parent.mkdir()
        with fleet.sandbox.entered():
            release.python(RELEASED_UP, settings.rootfs, settings.binaries, secrets, cwd=tmp_path)
        fleet.kubectl("create configmap released")
        grow(fleet, "released")  # the release's own agent does this update
        fleet.sandbox.power_off(MASTERS[0])
        until(lambda: fleet.run(MASTERS[1], "kubectl get configmap released").returncode == 0, 30, "the data")
