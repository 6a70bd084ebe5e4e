"""One member of etcd, on this master or another, through its JSON gateway."""

import json
import os

from ..base.machine import Machine
from ..base.system import to_text
from ..clients.web import Unreachable
from . import etcd

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PATIENCE = 2  # seconds, for what a well member answers at once
_CHANGE_SECONDS = 10


def addresses(machine: Machine) -> "dict[str, str]":
    """Of all masters, by the name of their member."""
    return {name: address for name, _, address in (word.partition("=") for word in machine["MASTERS"].split())}


def peer_url(address: str) -> str:
    return "https://{}:2380".format(address)


class Status:
    def __init__(self, reply: "Any") -> None:
        self.cluster, self.id = str(reply["header"]["cluster_id"]), str(reply["header"]["member_id"])
        self.revision = int(reply["header"].get("revision", 0))
        self.leader = str(reply.get("leader", ""))
        self.is_learner = bool(reply.get("isLearner"))
        self.size, self.used = int(reply.get("dbSize", 0)), int(reply.get("dbSizeInUse", 0))
        self.is_full = any("NOSPACE" in error for error in reply.get("errors", ()))


class Entry:
    """A row of the member list. `master` is the one whose address it has, if any."""

    def __init__(self, machine: Machine, row: "Any") -> None:
        self.id, self.url, self.is_learner = str(row["ID"]), str(row["peerURLs"][0]), bool(row.get("isLearner"))
        self.has_started = bool(row.get("name"))
        self.master = next((name for name, at in addresses(machine).items() if peer_url(at) == self.url), "")
        self.name = str(row.get("name") or self.master or self.id)


class Member:
    """Methods raise Unreachable, unless they say what they return instead."""

    def __init__(self, machine: Machine, address: str = "127.0.0.1") -> None:
        self._machine, self.address = machine, address

    def call(self, path: str, timeout: float = _CHANGE_SECONDS, **body: "Any") -> "Any":
        client = etcd.client(self._machine, self.address)
        code, reply = client.request("POST", "/v3/" + path, json.dumps(body).encode(), timeout)
        try:
            decoded = json.loads(to_text(reply))
        except ValueError:
            raise Unreachable(to_text(reply)[:200]) from None
        if code != 200:
            raise Unreachable(decoded.get("message") or decoded.get("error"))
        return decoded

    def status(self) -> "Status | None":
        """None if it does not answer, as when it has had no quorum since it started."""
        try:
            return Status(self.call("maintenance/status", PATIENCE))
        except Unreachable:
            return None

    def serving(self) -> "Status | None":
        """Its status, if it is a voter that a quorum has just vouched for."""
        status = self.status()
        if not status or status.is_learner or not status.leader:
            return None
        try:
            self.call("kv/range", PATIENCE, key="AA==")
        except Unreachable:
            return None
        return status

    def entries(self) -> "list[Entry]":
        return [Entry(self._machine, row) for row in self.call("cluster/member/list", PATIENCE)["members"]]

    def remove(self, entry: Entry) -> None:
        self.call("cluster/member/remove", ID=entry.id)

    def compact(self, revision: int, timeout: float) -> None:
        try:
            self.call("kv/compaction", timeout, revision=revision, physical=True)
        except Unreachable as error:
            if "has been compacted" not in str(error):
                raise

    def hand_lead_to(self, member_id: str) -> None:
        self.call("maintenance/transfer-leadership", targetID=member_id)


def lacks_quorum(machine: Machine) -> bool:
    return not (os.path.exists(machine.path(etcd.MANIFEST)) and Member(machine).serving())
