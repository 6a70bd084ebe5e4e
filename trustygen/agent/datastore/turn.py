"""Lets one master at a time take its etcd out of service, and only while the others can do without it.

A master locks a file, which the others see as `busy`, and then asks them. Of two that try at once, at least one sees
the other. Nothing is written to etcd, so it works with a full database, and a crash ends the turn.
"""

import random
from urllib.parse import urlsplit

from ..base.machine import Machine
from ..base.system import log, try_lock
from ..clients.web import HEALTHY, Unreachable, probe
from . import peers, seat
from .member import PATIENCE, Member, addresses

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import IO


def take(machine: Machine, seconds: float, objection: "Callable[[Machine], str]") -> "IO[str]":
    """The turn lasts until the result is closed. Raises Unreachable if `objection` still has one after `seconds`."""
    limit = machine.clock.uptime() + seconds
    while True:
        turn = try_lock(machine.path(peers.TURN))
        try:
            reason = objection(machine) if turn else "this master is busy"
        except Unreachable as error:
            reason = "etcd answers: {}".format(error)
        if turn and not reason:
            return turn
        if turn:
            turn.close()
        if machine.clock.uptime() >= limit:
            raise Unreachable(reason)
        machine.clock.sleep(random.uniform(1, 4))


def why_needed(machine: Machine) -> str:
    """Why the cluster cannot spare this master now. One that serves nobody can always be spared."""
    local = Member(machine)
    if not local.serving():
        return ""
    voters = {entry.master for entry in local.entries() if not entry.is_learner}
    is_well = _api_is_ready(machine, "127.0.0.1")
    for peer in (peer for peer in peers.ask_all(machine) if peer.name in voters):
        if peer.is_busy:
            return peer.name + " is updating or defragmenting"
        if not (peer.answers and peer.member.serving()) or (is_well and not _api_is_ready(machine, peer.address)):
            return peer.name + " is not healthy"
    return ""


def why_not_update(machine: Machine) -> str:
    failed = [peer.name for peer in peers.ask_all(machine) if peer.rolled_back]
    if failed and not peers.has_rolled_back(machine) and Member(machine).serving():
        return failed[0] + " has rolled an update back, and goes first"
    return why_needed(machine)


def why_not_shrink(machine: Machine) -> str:
    if not Member(machine).serving():
        return "etcd has no quorum, without which no member can leave"
    return next((peer.name + " is updating" for peer in peers.ask_all(machine) if peer.is_busy), "")


def _api_is_ready(machine: Machine, address: str) -> bool:
    url = "https://{}:{}/readyz".format(address, urlsplit(machine["LOCAL_API"]).port)
    return probe(url, 2 * PATIENCE) == HEALTHY


def step_back(machine: Machine) -> None:
    """Hand the lead to another voter, which spares the cluster an election."""
    local = Member(machine)
    status = local.serving()
    try:
        if status and status.leader == status.id:
            for entry in [entry for entry in local.entries() if entry.id != status.id and not entry.is_learner][:1]:
                local.hand_lead_to(entry.id)
    except Unreachable as error:
        log("keeping the lead: {}".format(error))


def remove_others(machine: Machine) -> None:
    """Leave this master the only member. The others do not join again while it has the turn."""
    local, places = Member(machine), addresses(machine)
    limit = machine.clock.uptime() + 60
    while True:
        try:
            status = local.serving()
            entries = local.entries()
            others = [entry for entry in entries if entry.name != machine["ETCD_NAME"]]
            if not others:
                break
            leader = next((entry for entry in others if status and entry.id == status.leader), None)
            if status and leader and leader.master:
                Member(machine, places[leader.master]).hand_lead_to(status.id)
            # A dead one first, or the quorum would go with the live one.
            others.sort(key=lambda entry: bool(entry.master and Member(machine, places[entry.master]).serving()))
            log("removing the member " + others[0].name)
            local.remove(others[0])
        except Unreachable:
            if machine.clock.uptime() >= limit:
                raise
            machine.clock.sleep(1)
    note = seat.Seat.read(machine)
    note.voters = 1
    note.write(machine)
