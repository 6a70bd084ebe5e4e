"""Commands stop when they have lost their lock, and keep the master's secrets until its disk is known to hold them."""

import re

import pytest

from tests.cluster.fleet.cloud import outcome
from trustygen.cluster.fleet import lock

REPORT = "trustygen/report"


@pytest.mark.parametrize("line", ["up --set=log_level=4", "down --delete-disk", "replace demo-master"])
def test_a_command_whose_lease_has_run_out_changes_nothing(demo, running, monkeypatch, line):
    with monkeypatch.context() as patch:
        patch.setattr(lock, "LEASE_SECONDS", -1)
        assert outcome(demo.json(*line.split(), "--yes")) == (3, "lock-lost")
    assert (running.compute.writes, running.events) == ([], [])
    assert outcome(demo.json(*line.split(), "--yes")) == (0,)


@pytest.fixture
def unstored(demo, cloud):
    """The outcome of a first `up` whose master passes its gate and never says that it has stored its secrets."""
    report = cloud.report

    def without_secrets(machine, *lines):
        report(machine, *lines)
        if machine.name == "demo-master":
            machine.guest_attributes[REPORT] = re.sub(r"stored \S+", "stored -", machine.guest_attributes[REPORT])

    cloud.report = without_secrets
    return outcome(demo.json("up", "--yes", "--timeout=1"))


def test_up_does_not_go_on_from_a_master_that_has_not_stored_its_secrets(cloud, unstored):
    assert unstored == (5, "secrets-timeout")
    assert "\nca.key " in cloud.secrets_of(cloud.master)


def test_a_report_that_cannot_be_read_is_no_proof_that_the_secrets_are_stored(demo, cloud, unstored):
    cloud.master.metadata["kube-secrets"] = cloud.secrets_of(cloud.master)  # as after `export metadata`
    type(cloud).report(cloud, cloud.master, "ready gate -")
    readable = cloud.master.guest_attributes[REPORT]
    cloud.master.guest_attributes[REPORT] = readable.replace("trustygen-report 1", "trustygen-report 9")
    assert "report-unreadable" in outcome(demo.json("status", "--instance=demo-master"))
    assert demo.json("secrets", "scrub")["status"] != 0
    assert "kube-secrets" in cloud.master.metadata

    cloud.master.guest_attributes[REPORT] = readable
    assert demo.json("secrets", "scrub")["changed"] is True
