"""`status` asks every machine, and says so where it cannot."""

import time

import pytest

from tests.cluster.status.test_status import READY, codes
from trustygen.cluster.gce.compute import GUEST_READ_SECONDS


def test_a_rolled_back_node_is_found_among_many(demo, cloud):
    cloud.add("demo-master", READY)
    for number in range(55):
        cloud.add(f"n{number:02}", READY)
    cloud.add("n99", READY, "step kube-update failed 5 9 update-rolled-back r2 failed, and r1 is back", wants="r2")
    report = demo.json("status")
    assert (report["status"], codes(report)) == (4, ["update-rolled-back"])


@pytest.mark.parametrize("options", [(), ("--wait",)])
def test_a_machine_that_cannot_be_asked_is_unknown_beside_the_others(demo, cloud, monkeypatch, options):
    monkeypatch.setattr("trustygen.waiting.PAUSE_SCALE", 0.002)
    cloud.add("demo-master", READY)
    cloud.add("n1", READY)
    cloud.server.fail("unavailable", times=None, path="n1/getGuestAttributes")
    report = demo.json("status", *options)
    assert (report["status"], codes(report)[-1]) == (3, "machine-unknown")
    assert [machine["state"] for machine in report["machines"]] == ["ready", "unknown"]


def test_reads_that_are_throttled_with_503_are_repeated_at_googles_pace(cloud, monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    cloud.add("m", READY)
    cloud.compute.guest_read_seconds = GUEST_READ_SECONDS
    cloud.server.fail("unavailable", times=3, path="getGuestAttributes")
    assert "report" in cloud.compute.guest_attributes("m", "trustygen")
    assert pauses == [GUEST_READ_SECONDS] * 3
