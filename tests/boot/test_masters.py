"""Three masters, with a client that writes through the balancer while they fail."""

from contextlib import contextmanager

import pytest

from tests.boot.cluster import until
from tests.boot.fleet import BootedFleet
from tests.boot.systems import DEFAULT, SPECS, both
from tests.boot.writer import Writer, writing

pytestmark = [pytest.mark.boot, pytest.mark.any_system]

MASTERS = ("demo-master", "demo-master-2", "demo-master-3")
MEMBERS = ("master", "master-2", "master-3")
MINORS = {"bookworm": ("1.33", "1.34"), DEFAULT: ("1.22", "1.23")}
ZONES = {"zones": ["us-central1-b", "us-central1-a", "us-central1-c"]}
THREE = {"count": 3, "backup": {"keep": 9}}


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


@pytest.fixture(scope="module", params=both("bookworm"))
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
