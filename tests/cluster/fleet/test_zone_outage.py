"""One zone's API does not answer."""

import pytest

from tests.cluster.fleet.cloud import outcome
from tests.cluster.fleet.test_masters import THREE, no_grace, three  # noqa: F401


def states(report):
    return {machine["name"]: machine["state"] for machine in report["machines"] if "master" in machine["name"]}


def test_an_unrelated_zone_does_not_matter(demo, running):
    running.compute.unreachable.add("us-central1-f")
    assert outcome(demo.json("up", "--yes", "--strict", "--set=pools.web.size=4")) == (0,)
    assert outcome(demo.json("down", "--yes")) == (0,)


@pytest.mark.parametrize("options", [THREE, ()], ids=["in the spec", "no longer in the spec"])
def test_a_masters_zone_is_never_taken_for_empty(demo, three, options):  # noqa: F811
    three.compute.unreachable.add(zone := three.machines.get("demo-master-3").zone)
    for command in (("diff",), ("up", "--yes"), ("down", "--yes")):
        assert (set(outcome(demo.json(*command, *options))), three.compute.writes) == ({3, "compute-unreachable"}, [])
    assert options or zone in demo.run("diff").stderr


@pytest.mark.parametrize(
    "options",
    [
        ("--set=pools.far={size: 1, zones: [us-central1-f]}", "--no-wait"),
        ("--set=gce.zones=[us-central1-b, us-central1-f]",),
    ],
    ids=["a whole pool", "a part of one"],
)
def test_nor_is_a_zone_of_nodes_that_has_left_the_spec(demo, running, options):
    assert outcome(demo.json("up", "--yes", *options)) == (0,)
    running.compute.unreachable.add("us-central1-f")
    assert outcome(demo.json("diff")) == (3, "compute-unreachable")


@pytest.mark.parametrize("options", [(), ("--wait",)])
def test_status_shows_the_other_masters(demo, three, options):  # noqa: F811
    three.compute.unreachable.add(three.master.zone)
    report = demo.json("status", *THREE, *options)
    assert states(report) == {"demo-master": "unknown", "demo-master-2": "ready", "demo-master-3": "ready"}
    assert (set(outcome(report)), len(report["machines"])) == ({3, "machine-unknown"}, 6)
    assert three.master.zone in report["findings"][0]["message"]
    assert outcome(demo.json("status", *THREE, "--instance=demo-master-3")) == (0,)
