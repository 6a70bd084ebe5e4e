"""States in which one of three masters reports a failure rather than put etcd's data at risk, with the real etcd."""

import sys

import pytest

from tests.agent.masters.test_fence import swap
from tests.agent.masters.test_membership import blank, trio, wipe  # noqa: F401
from trustygen.agent.base.system import Failure
from trustygen.agent.datastore import etcd, fence

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the agent needs Linux")


def codes(masters):
    return [master.verdict and master.verdict.code for master in masters]


def test_of_two_clusters_of_the_same_age_neither_gives_up_its_data(trio):  # noqa: F811
    first, era = trio[0], trio[0].seat.era
    first.power_off()
    first.others_era = 0
    swap(first)
    note = first.seat
    note.era = era
    note.write(first.machine)
    first.power_on()

    trio.until(lambda: codes(trio) == ["etcd-split"] * 3)
    first.put("side", "first")
    trio[1].put("side", "others")
    trio.rounds(3)
    assert codes(trio) == ["etcd-split"] * 3
    assert [master.get("side") for master in trio] == ["first", "others", "others"]


def test_a_blank_master_founds_nothing_while_another_may_hold_the_data(trio):  # noqa: F811
    first = trio[0]
    for master in trio[1:]:
        master.power_off()
    wipe(first)
    first.machine.settings["DEADLINE_PODS"] = "0"
    trio.rounds(3)
    assert (first.verdict.code, first.process) == ("etcd-cannot-join", None)
    assert list((first.disk / "etcd").iterdir()) == []


def test_a_release_for_one_master_refuses_the_data_of_three(trio):  # noqa: F811
    first = trio[0]
    first.power_off()
    masters, first.machine.settings["MASTERS"] = first.machine["MASTERS"], ""
    with pytest.raises(Failure) as caught:
        etcd.prepare(first.machine)
    assert caught.value.code == "etcd-has-peers"

    first.machine.settings["MASTERS"] = masters
    member = first.seat.member
    first.power_on()
    trio.until(first.member.serving)
    assert (first.seat.member, first.get("key")) == (member, "value")


def test_a_restore_fails_if_the_others_answer_and_go_on_serving(trio):  # noqa: F811
    trio[0].machine.settings["DEADLINE_PODS"] = "0"
    with pytest.raises(Failure, match="they are busy") as caught:
        fence.fence_others(trio[0].machine)  # they do no work meanwhile
    assert caught.value.code == "restore-failed"
    assert [master.get("key") for master in trio] == ["value"] * 3
