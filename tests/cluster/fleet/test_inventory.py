"""`status` counts the machines that the spec wants."""

import pytest

from tests.cluster.fleet.cloud import outcome


@pytest.mark.parametrize("options", [(), ("--wait",)])
def test_a_deleted_master_is_missing(demo, running, options):
    assert "4 of 4 machines ready" in demo.run("status", *options).stdout
    running.compute.instances.remove("demo-master")
    result = demo.run("status", *options)
    assert (result.exit_code, "3 of 4 machines ready" in result.stdout) == (4, True)
    assert "error[machine-missing]: demo-master" in result.stderr


@pytest.mark.parametrize(("setting", "tally"), [("pools.web.size=5", "4 of 6"), ("pools.db.size=1", "4 of 5")])
def test_a_short_or_absent_pool_is_missing_machines(demo, running, setting, tally):
    result = demo.run("status", "--wait", "--set", setting)
    assert (result.exit_code, tally in result.stdout) == (4, True)


def test_an_autoscaled_pool_and_a_master_of_another_name_are_not_missing(demo, running):
    running.compute.instances.remove("demo-master")
    boss = running.add("boss")
    demo.run("inject", "--role=master", "--instance=boss")
    running.boot(boss)
    report = demo.json("status", "--set=pools.web.size=auto")
    assert (outcome(report), report["machines"][0]["name"]) == ((0,), "boss")


def test_a_deleted_node_is_not_missing_because_its_group_makes_it_again(demo, running):
    name = running.nodes()[0].name
    running.compute.instances.remove(name)
    assert "4 of 4 machines ready" in demo.run("status").stdout
    assert running.seen("boot") == [name]
