"""Health probes that a firewall blocks."""

import pytest

from tests.cluster.fleet.cloud import PROJECT, outcome
from trustygen.cluster.fleet import probes

GLOBAL = f"projects/{PROJECT}/global"


@pytest.fixture
def no_grace(monkeypatch):
    monkeypatch.setattr(probes, "GRACE_SECONDS", 0)


def deny(cloud, priority=900):
    rule = {"name": "strict", "network": f"{GLOBAL}/networks/demo", "priority": priority}
    rule |= {"sourceRanges": ["35.0.0.0/8"], "denied": [{"IPProtocol": "tcp", "ports": ["10000-11000"]}]}
    cloud.compute.store.put(f"{GLOBAL}/firewalls/strict", rule)


def test_a_first_up_fails_when_the_group_would_recreate_its_ready_nodes(demo, cloud, no_grace):
    deny(cloud)
    report = demo.json("up", "--yes")
    assert outcome(report) == (4, "probes-blocked")
    assert "tcp:10250 from 130.211.0.0/22 and 35.191.0.0/16 to the tag demo-node" in report["findings"][0]["hint"]
    assert outcome(demo.json("up", "--yes")) == (4, "probes-blocked")
    deny(cloud, priority=1100)
    assert outcome(demo.json("up", "--yes")) == (0,)


@pytest.mark.parametrize("options", [(), ("--wait",)])
def test_status_reports_it_beside_the_machines(demo, running, no_grace, options):
    running.resources("firewalls")["demo-health"]["disabled"] = True
    report = demo.json("status", *options)
    assert (outcome(report), len(report["machines"])) == ((4, "probes-blocked"), 4)


def test_a_machine_that_has_only_just_become_ready_or_has_failed_is_not_blamed(demo, running, monkeypatch):
    deny(running)
    assert outcome(demo.json("status")) == (0,)
    assert outcome(demo.json("up", "--yes", "--timeout=0.1")) == (5, "probes-unknown")
    monkeypatch.setattr(probes, "GRACE_SECONDS", 0)
    for node in running.nodes():
        running.report(node, "failed kubelet kubelet-down gone")
    assert "probes-blocked" not in outcome(demo.json("status"))


def test_replace_does_not_call_a_node_ready_that_its_group_will_recreate(demo, running, no_grace):
    deny(running)
    assert outcome(demo.json("replace", running.nodes()[0].name, "--yes")) == (4, "probes-blocked")


def test_up_waits_for_the_first_probe(demo, running):
    running.compute.groups.unprobed_listings = 12
    assert (outcome(demo.json("up", "--yes")), running.compute.groups.unprobed_listings) == ((0,), 0)
