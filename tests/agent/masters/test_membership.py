"""The agent's care of etcd's members, with the real etcd."""

import os
import shutil
import ssl
import sys
from pathlib import Path

import pytest

from tests.agent.masters.trio import Trio
from tests.loopback import until
from trustygen.agent.base.machine import PKI, RUN
from trustygen.agent.base.system import Failure, write_file
from trustygen.agent.clients.web import Client, Unreachable, tls_context
from trustygen.agent.datastore import etcd, joining, peers, seat, space, turn
from trustygen.agent.monitor import membership
from trustygen.compiler.pipeline import load_cluster

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the agent needs Linux")
QUOTA = 8 * 2**20


@pytest.fixture
def blank(project, monkeypatch):
    """Three masters that are off."""
    program = Path(os.environ.get("TRUSTYGEN_TEST_BINARIES", "/nonexistent"), "extra/bin/etcd")
    if not program.exists():
        pytest.skip("TRUSTYGEN_TEST_BINARIES names no folder with etcd")
    client = etcd.client

    def on_own_address(machine, address="127.0.0.1", port=2379):
        return client(machine, machine["MASTER_ADDRESS"] if address == "127.0.0.1" else address, port)

    monkeypatch.setattr(etcd, "client", on_own_address)
    monkeypatch.setattr(turn, "_api_is_ready", lambda machine, address: True)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    settings = ["os=bookworm", "master.count=3", f"components.etcd.flags.quota-backend-bytes={QUOTA}"]
    trio = Trio(project.folder, program, load_cluster([], settings)[0])
    yield trio
    for master in trio:
        master.power_off()


@pytest.fixture
def trio(blank):
    for master in blank:
        master.power_on()
    blank.settle()
    blank[0].put("key", "value")
    return blank


def wipe(master):
    master.power_off()
    shutil.rmtree(master.disk)
    (master.disk / "etcd").mkdir(0o700, parents=True)
    master.power_on()


def test_the_first_master_founds_nothing_until_both_others_say_that_they_are_blank(blank):
    for master in blank[:2]:
        master.power_on()
    blank.rounds(3)
    assert not any(master.process for master in blank)
    assert "master-3 does not answer" in blank[0].verdict.message
    write_file(blank[2].machine.path(etcd.CLUSTER_IDS[1]), "once\n")  # its boot disk remembers a cluster
    blank[2].power_on()
    blank.rounds(3)
    assert not any(master.process for master in blank)
    assert {master.verdict.code for master in blank} == {"etcd-data-lost"}


def test_only_a_holder_of_an_etcd_certificate_is_told_anything(blank):
    blank[0].power_on()
    url, pki = f"https://{blank[0].address}:{peers.PORT}", blank[0].machine.path(PKI)
    for context in (tls_context(), tls_context(None, f"{pki}/kube-proxy.crt", f"{pki}/kube-proxy.key")):
        with pytest.raises(Unreachable) as caught:
            Client(url, context).request("GET", "/")
        assert isinstance(caught.value.__cause__, ssl.SSLError | ConnectionError)
    assert [peer.answers for peer in peers.ask_all(blank[1].machine)] == [True, False]


def test_a_first_master_with_a_blank_disk_waits_for_a_quorum_and_then_joins_as_a_new_member(trio):
    former = trio[0].seat
    trio[2].power_off()
    wipe(trio[0])
    trio.until(lambda: trio[1].verdict and "no data on master" in trio[1].verdict.message)
    assert "master-3 does not answer" in trio[1].verdict.message and not trio[0].process
    trio[2].power_on()
    trio.settle()
    assert trio[0].get("key") == "value"
    assert trio[0].seat.cluster == former.cluster and trio[0].seat.member != former.member
    assert sum(seat.leads(master.machine) for master in trio) == 1


def test_a_joining_master_gets_past_a_stuck_kubelet_and_keeps_a_member_that_has_just_started(trio, monkeypatch):
    monkeypatch.setattr(membership, "_REPLACEMENT_SECONDS", 1)
    joiner = trio[2]
    wipe(joiner)
    joiner.ignores_manifest = True
    trio.until(lambda: joiner.process)

    def learners():
        return [entry.id for entry in trio[0].member.entries() if entry.is_learner and entry.has_started]

    assert until(learners) == [joiner.seat.member]
    assert joining.find_seat(joiner.machine, peers.ask_all(joiner.machine)) == "etcd is starting as a learner"
    assert learners() == [joiner.seat.member]
    trio.settle()


@pytest.mark.lengthy
def test_one_master_at_a_time_has_the_turn_and_none_while_another_is_down(trio):
    def refusal(master, objection=turn.why_not_update):
        with pytest.raises(Unreachable) as caught:
            turn.take(master.machine, 0, objection)
        return str(caught.value)

    with turn.take(trio[0].machine, 0, turn.why_not_update):
        assert refusal(trio[1]) == "master is updating or defragmenting"
    write_file(trio[0].machine.path(RUN, "steps/kube-update"), "failed 1 update-rolled-back x\n")
    assert "master has rolled an update back" in refusal(trio[1])
    turn.take(trio[0].machine, 0, turn.why_not_update).close()
    trio[2].stop("etcd")
    trio[2].server, server = None, trio[2].server
    trio.until(lambda: trio[0].member.serving())
    trio[2].server = server
    assert refusal(trio[0]) == "master-3 is not healthy"
    turn.take(trio[2].machine, 0, turn.why_not_update).close()


@pytest.mark.lengthy
def test_shrinking_leaves_one_member_even_with_one_down_and_the_others_return_if_it_is_undone(trio):
    first = trio[0]
    trio[1].power_off()
    trio.until(first.member.serving)
    alone = type(first.machine)(first.machine.root)
    alone.settings["MASTERS"] = ""
    with pytest.raises(Failure, match="for one master"):
        seat.check_at_start(alone)
    with turn.take(first.machine, 10, turn.why_not_shrink):
        turn.remove_others(first.machine)
        trio.until(lambda: trio[2].verdict and "has ended its update" in trio[2].verdict.message)
        assert [entry.name for entry in first.member.entries()] == ["master"]
    seat.check_at_start(alone)
    trio[1].power_on()
    trio.settle()
    assert [master.get("key") for master in trio] == ["value"] * 3
    assert [len(list(master.disk.glob("replaced/*/member/snap/db"))) for master in trio] == [0, 1, 1]


@pytest.mark.lengthy
def test_a_full_database_is_named_and_then_compacted_defragmented_and_opened(trio, monkeypatch):
    with pytest.raises(Unreachable, match="space exceeded"):
        for _ in range(200):
            trio[0].put("large", "x" * 2**19)
    with monkeypatch.context() as patch:
        patch.setattr(space.Keeper, "tend", lambda self, status: None)
        trio.until(lambda: all(master.line[-1:] == ["full"] for master in trio))
    trio.until(lambda: all(master.line[-1:] == ["-"] and int(master.line[5]) <= 2 for master in trio))
    trio[1].put("after", "wards")
    assert (trio[2].get("key"), len(trio[2].get("large"))) == ("value", 2**19)
