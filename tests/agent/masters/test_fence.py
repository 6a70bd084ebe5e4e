"""What the other masters do while the first restores a backup, with the real etcd."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.agent.masters.test_membership import blank, trio  # noqa: F401
from trustygen.agent.backup import tool
from trustygen.agent.base.machine import RESTORING
from trustygen.agent.base.system import Failure, remove, to_text
from trustygen.agent.clients.web import Unreachable
from trustygen.agent.datastore import etcd, fence, seat

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the agent needs Linux")


@pytest.fixture
def fenced(trio):  # noqa: F811
    """The first master has fenced the others, and stopped its own etcd. Its clock is behind."""
    first = trio[0]
    first.machine.clock.time = lambda: 1
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(fence.fence_others, first.machine)
        trio.until(waiting.done)
    first.others_era, first.ignores_manifest = waiting.result(), True
    first.stop("etcd")
    assert_no_writes(trio)
    return trio


def assert_no_writes(masters):
    masters.rounds(3)
    for master in masters[1:]:
        with pytest.raises(Unreachable):
            master.put("key", "lost")


def swap(first):
    command = [first.program.with_name("etcdctl"), "snapshot", "restore", first.machine.path(etcd.DATABASE)]
    command += ["--skip-hash-check", f"--data-dir={first.disk}/restored"]
    command += tool._MEMBER_FLAG.findall(to_text(tool.etcd_manifest(first.machine)))
    subprocess.run([*command, "--initial-cluster-token=restored"], check=True, capture_output=True)
    seat.set_data_aside(first.machine)
    seat.begin_era(first.machine, first.others_era)
    (first.disk / "restored/member").rename(first.machine.path(seat.MEMBER))


def end_restore(masters):
    remove(masters[0].machine.path(RESTORING))
    masters[0].ignores_manifest = False
    masters.until(lambda: all(master.member.serving() for master in masters))
    masters.settle()


def test_they_accept_nothing_until_they_have_joined_the_restored_cluster(fenced):
    former = fenced[1].seat.cluster
    swap(fenced[0])
    for master in fenced:
        master.power_off()
    for master in fenced[1:]:
        master.power_on()
    assert_no_writes(fenced)
    assert "restore on master, which does not answer" in fenced[1].verdict.message
    remove(fenced[0].machine.path(RESTORING))  # as at a boot
    fenced[0].power_on()
    assert_no_writes(fenced)
    end_restore(fenced)
    assert former not in {master.seat.cluster for master in fenced}


@pytest.mark.parametrize("has_swapped", [False, True])
def test_they_go_on_with_the_former_data_if_the_restore_fails(fenced, has_swapped):
    former = fenced[1].seat.cluster
    if has_swapped:
        swap(fenced[0])
        assert fence.give_way(fenced[0].machine)
    end_restore(fenced)
    assert [(master.seat.cluster, master.get("key")) for master in fenced] == [(former, "value")] * 3


def test_nothing_is_restored_while_both_may_be_serving_unseen(blank):  # noqa: F811
    blank[0].machine.settings["DEADLINE_PODS"] = "0"
    with pytest.raises(Failure, match="master-2 and master-3 do not answer"):
        fence.fence_others(blank[0].machine)
