"""`up` and `inject` keep etcd's rule for upgrades."""

from tests.cluster.fleet.cloud import codes

# What the released version gave Kubernetes 1.33.
OLD_ETCD = ("--set=components.etcd.image=registry.k8s.io/etcd:3.5.21-0", "--set=waive=[known-bad-version]")
AT_33, AT_34 = "--set=kubernetes=1.33", "--set=kubernetes=1.34"


def test_etcd_3_6_waits_for_a_mended_3_5(demo, cloud):
    assert demo.json("up", "--yes", AT_33, *OLD_ETCD)["status"] == 0
    metadata = dict(cloud.master.metadata)
    assert demo.json("stage", AT_34)["status"] == 0
    for command in (("up", "--yes"), ("inject", "--role=master", "--instance=demo-master")):
        report = demo.json(*command, AT_34)
        assert (report["status"], codes(report)) == (1, ["etcd-upgrade"])
        assert 'kubernetes: "1.33.' in report["findings"][0]["hint"]
    assert cloud.master.metadata == metadata
    assert [demo.json("up", "--yes", version)["status"] for version in (AT_33, AT_34)] == [0, 0]


def test_no_minor_of_etcd_is_skipped(demo, cloud):
    assert demo.json("up", "--yes", AT_33)["status"] == 0
    assert "etcd-upgrade" in codes(demo.json("up", "--yes", AT_33, "--set=components.etcd.image=etcd:v3.7.0"))


def test_three_masters_wait_for_one_that_rolled_back_to_the_old_etcd(demo, cloud):
    zones = ",".join(f"us-central1-{letter}" for letter in "abc")
    three = ("--set=master.count=3", f"--set=gce.zones=[{zones}]")
    assert demo.json("secrets", "init", *three)["status"] == 0
    assert demo.json("up", "--yes", *three, *OLD_ETCD)["status"] == 0
    cloud.fails = lambda machine: machine.name == "demo-master-3"
    assert "update-rolled-back" in codes(demo.json("up", "--yes", *three))
    cloud.fails = lambda machine: False
    report = demo.json("up", "--yes", *three, AT_34)
    assert (report["status"], set(codes(report))) == (1, {"etcd-upgrade"})
    assert any("demo-master-3 has not taken the release" in finding["message"] for finding in report["findings"])
