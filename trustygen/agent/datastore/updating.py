"""What an update in place does differently on one master of three."""

import contextlib

from ..base.machine import Machine
from ..base.system import Failure
from ..clients.web import Unreachable
from . import peers, turn
from .member import Member

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


class Updating:
    """Its methods raise Failure, with update-refused."""

    def __init__(self, machine: Machine, new: Machine, release_id: str) -> None:
        self._machine, self._new, self._release_id = machine, new, release_id
        self.had_quorum = True

    @contextlib.contextmanager
    def in_turn(self) -> "Iterator[None]":
        machine, stays = self._machine, bool(self._new["MASTERS"])
        objection = turn.why_not_update if stays else turn.why_not_shrink
        try:
            taken = turn.take(machine, machine.number("DEADLINE_PODS"), objection)
        except Unreachable as error:
            raise self._refusal("waits for its turn: {}".format(error)) from error
        with taken:
            self.had_quorum = bool(Member(machine).serving())
            yield

    def is_first_to_upgrade(self) -> bool:
        return all(peer.kubernetes != self._new["KUBERNETES_VERSION"] for peer in peers.ask_all(self._machine))

    def prepare_etcd(self) -> None:
        try:
            (turn.step_back if self._new["MASTERS"] else turn.remove_others)(self._machine)
        except Unreachable as error:
            raise self._refusal("cannot remove the other members: {}".format(error)) from error

    def takes_writes(self) -> bool:
        status = Member(self._machine).serving()
        return not status.is_full if status else self.had_quorum

    def _refusal(self, reason: str) -> Failure:
        return Failure("update-refused", self._release_id + " " + reason)
