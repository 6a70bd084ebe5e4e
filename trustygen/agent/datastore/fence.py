"""Keeps the other masters from accepting writes once one of them restores a backup.

The restoring master shows a token. The others stop their etcd, and show the token back. They start it again only when
that master says that it has kept the former data: its silence could also mean that it serves the restored data.
"""

from ..base.machine import RESTORING, Machine
from ..base.system import Failure, log, write_file
from . import etcd, joining, peers, seat
from .member import Member
from .peers import Peer
from .seat import Seat


def fence_others(machine: Machine) -> int:
    """Wait until the others have no quorum without this master. Returns their latest era. Raises Failure."""
    token, others = seat.new_token(), []  # type: tuple[str, list[Peer]]
    write_file(machine.path(RESTORING), token)

    def is_one_out() -> bool:
        others[:] = peers.ask_all(machine)
        return any(peer.fenced == token or (peer.answers and not peer.has_data) for peer in others)

    if not machine.clock.wait_until(2 * machine.number("DEADLINE_PODS"), is_one_out):
        reason = joining.silence_of(others) or "they are busy, or run an older release, which `trustygen up` updates"
        raise Failure("restore-failed", "neither other master has stopped its etcd, so nothing is replaced: " + reason)
    return max(peer.era for peer in others)


def give_way(machine: Machine) -> bool:
    """After a restored etcd has failed to start, let the others go on with the former data, if both have it."""
    era = Seat.read(machine).era
    if Member(machine).serving() or not all(peer.has_data and peer.era < era for peer in peers.ask_all(machine)):
        return False
    log("the restored etcd does not serve: giving way to the other masters")
    Seat(state=seat.DISCARDING).write(machine)
    etcd.install_manifest(machine)
    return True


def holder(note: Seat, others: "list[Peer]") -> "Peer | None":
    """The master for whose restore this one's etcd has to be stopped."""
    for peer in others:
        may_have_restored = not peer.answers or (peer.has_data and peer.era > note.era)
        if peer.fence or (peer.name == note.fenced_by and may_have_restored):
            return peer
    return None
