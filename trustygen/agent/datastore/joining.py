"""Gives a master its member of etcd: by founding the cluster, or as a learner that is then promoted."""

import os

from ..base.machine import Machine
from ..base.system import Failure, log, remove
from . import encryption, etcd, seat
from .member import Entry, Member, Status, peer_url
from .peers import Peer, has_held
from .seat import Seat


def names_of(peers: "list[Peer]") -> str:
    return " and ".join(peer.name for peer in peers)


def silence_of(peers: "list[Peer]") -> str:
    """Which of them do not answer, as a clause. Empty if all do."""
    silent = [peer for peer in peers if not peer.answers]
    return "{} {} not answer".format(names_of(silent), "does" if len(silent) == 1 else "do") if silent else ""


def find_seat(machine: Machine, peers: "list[Peer]") -> str:
    """One step for a master without data. Returns what it waits for. Raises Failure and Unreachable."""
    note = Seat.read(machine)
    if os.path.exists(machine.path(etcd.RESTORE_ASKED)):
        return "a backup is about to be restored"
    if note.state == seat.STARTING and note.flags.get("initial-cluster-state") == "new":
        return "etcd is founding the cluster"
    # After a restore, a master that has not heard of it may still serve the former data.
    newest = max(peer.era for peer in peers)
    for peer in (peer for peer in peers if peer.cluster and peer.era == newest):
        status = peer.member.serving()
        if status:
            return _join(machine, note, peer, status, peers)
    if any(peer.has_data or not peer.answers for peer in peers):
        return "it has no data, and no other master has a quorum to let it in: " + (
            silence_of(peers) or "it waits for " + names_of([peer for peer in peers if peer.has_data])
        )
    if has_held(machine) or any(peer.has_held for peer in peers):
        message = "the masters have held a cluster, and none has etcd's data: run `trustygen backup restore latest`"
        raise Failure("etcd-data-lost", message)
    if machine["MASTERS"].startswith(machine["ETCD_NAME"] + "="):
        _found(machine)
    return "the first master is founding the cluster"


def _found(machine: Machine) -> None:
    log("all three masters are blank: founding the cluster")
    flags = {"initial-cluster-state": "new", "initial-cluster-token": seat.new_token()}
    Seat(state=seat.STARTING, era=int(machine.clock.time()), flags=flags).write(machine)
    etcd.install_manifest(machine)


def _join(machine: Machine, note: Seat, host: Peer, status: Status, peers: "list[Peer]") -> str:
    busy, entries = [peer for peer in peers if peer.is_busy], host.member.entries()
    if busy:  # it may be removing the other members
        return "it joins once {} has ended its update or restore".format(names_of(busy))
    if not all(entry.master for entry in entries):
        return "etcd has a member at the address of no master: " + next(e.url for e in entries if not e.master)
    own = next((entry for entry in entries if entry.master == machine["ETCD_NAME"]), None)
    # etcd may have started, and so made its data, since the caller looked.
    if own and own.id == note.member and own.is_learner and (not own.has_started or seat.has_data(machine)):
        return "etcd is starting as a learner"
    # A member that has lost its log may have promised votes and entries, so it never comes back under its id.
    silent = {peer.name for peer in peers if not peer.answers}
    for entry in (entry for entry in entries if entry is own or (entry.is_learner and entry.master in silent)):
        log("removing the former member of " + entry.master)
        host.member.remove(entry)
        return "its former member is being removed"
    if any(entry.is_learner for entry in entries):
        return "another master is joining, and etcd takes one at a time"
    reply = host.member.call("cluster/member/add", peerURLs=[peer_url(machine["MASTER_ADDRESS"])], isLearner=True)
    listed = [Entry(machine, row) for row in reply["members"]]
    flags = {"initial-cluster": ",".join(sorted(entry.master + "=" + entry.url for entry in listed))}
    log("joining through {} as a learner".format(host.name))
    seat.set_data_aside(machine)  # what an interrupted start has left
    Seat(state=seat.STARTING, era=host.era, cluster=status.cluster, member=reply["member"]["ID"], flags=flags).write(
        machine
    )
    etcd.install_manifest(machine)
    return "etcd is starting as a learner"


def promote(machine: Machine, status: Status, host: Member) -> None:
    """etcd refuses until the learner has caught up."""
    for path in etcd.CLUSTER_IDS + (encryption.REWRITTEN,):  # they were about the data that this master had
        remove(machine.path(path))
    host.call("cluster/member/promote", ID=status.id)
    log("this master is now a voting member")


def why_outdated(machine: Machine, note: Seat, is_alone: bool, peers: "list[Peer]") -> str:
    """Why this master's data must give way to another's. Only a master with a quorum behind it is believed."""
    for peer in (peer for peer in peers if peer.cluster and peer.era >= note.era):
        if peer.cluster != note.cluster and peer.era > note.era and peer.member.serving():
            return peer.name + " has restored a backup, or founded a later cluster"
        if peer.cluster == note.cluster and (is_alone or peer.era > note.era or not Member(machine).serving()):
            status = peer.member.serving()
            if status and status.cluster == note.cluster:
                if note.member not in [entry.id for entry in peer.member.entries()]:
                    return "its member has been removed"
                if is_alone and len(Member(machine).entries()) == 1:
                    return "it is a copy from before the cluster grew"
    return ""
