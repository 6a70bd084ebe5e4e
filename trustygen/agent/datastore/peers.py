"""What masters tell each other beside etcd, which cannot speak for a master without data or quorum.

It is one JSON object over HTTPS. Both ends need a certificate of the etcd CA.
"""

import json
import os
import socket
import socketserver
import ssl

from ..base.machine import PKI, RESTORING, RUN, Machine
from ..base.records import UPDATE_JOB, Record
from ..base.system import log, read_text, to_text, try_lock
from ..clients.web import Unreachable, server_context
from . import encryption, etcd, seat
from .member import PATIENCE, Member, addresses

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FORMAT = 1
PORT = 2382
TURN = RUN + "/locks/.turn"
FENCED = RUN + "/monitor/fenced"


class Peer:
    """Another master, and what it has just said. Unless it `answers`, the rest is unknown."""

    def __init__(self, machine: Machine, name: str, address: str) -> None:
        self.name, self.address, self.member = name, address, Member(machine, address)
        said = _ask(machine, address)
        self.answers = bool(said)
        self.has_data, self.has_held = bool(said.get("data")), bool(said.get("held"))
        self.era, self.cluster = int(said.get("era", 0)), str(said.get("cluster", ""))
        self.is_busy, self.rolled_back = bool(said.get("busy")), bool(said.get("rolled_back"))
        self.can_decrypt, self.holds_encryption = bool(said.get("decrypts")), bool(said.get("holds_encryption"))
        self.kubernetes = str(said.get("kubernetes", ""))
        # The token of its own restore, and that of the restore for which it has stopped its etcd.
        self.fence, self.fenced = str(said.get("fence", "")), str(said.get("fenced", ""))


def ask_all(machine: Machine) -> "list[Peer]":
    return [Peer(machine, name, at) for name, at in sorted(addresses(machine).items()) if name != machine["ETCD_NAME"]]


def all_can_decrypt(machine: Machine) -> bool:
    return encryption.can_read(machine) and all(peer.can_decrypt for peer in ask_all(machine))


def any_about_to_encrypt(machine: Machine) -> bool:
    """Whether every master has the key for encrypt_secrets, and one has yet to write with it."""
    others = ask_all(machine)
    is_due = encryption.is_held(machine) or any(peer.holds_encryption for peer in others)
    return is_due and all(peer.can_decrypt for peer in others)


def _ask(machine: Machine, address: str) -> "dict[str, Any]":
    try:
        said = dict(json.loads(to_text(etcd.client(machine, address, PORT).request("GET", "/", None, PATIENCE)[1])))
    except (Unreachable, TypeError, ValueError):
        return {}
    return said if said.get("format") == FORMAT else {}


def has_held(machine: Machine) -> bool:
    """Whether anything on its disks shows that this master has been part of a cluster."""
    return bool(seat.has_data(machine) or seat.Seat.read(machine).state or etcd.known_cluster_id(machine))


def has_rolled_back(machine: Machine) -> bool:
    return Record(machine, UPDATE_JOB).code == "update-rolled-back"


def own_facts(machine: Machine) -> "dict[str, Any]":
    fence = read_text(machine.path(RESTORING))  # first: once it is gone, the era is final
    note, turn = seat.Seat.read(machine), try_lock(machine.path(TURN), shared=True)
    if turn:
        turn.close()
    is_restoring = os.path.exists(machine.path(etcd.RESTORE_ASKED))
    return {
        "format": FORMAT,
        "data": seat.has_data(machine) or note.state == seat.STARTING,
        "held": has_held(machine),
        "era": note.era,
        "cluster": note.cluster if note.state == seat.SETTLED else "",
        "busy": not turn or machine.is_updating or is_restoring,
        "rolled_back": has_rolled_back(machine),
        "kubernetes": machine["KUBERNETES_VERSION"],
        "decrypts": encryption.can_read(machine),
        "holds_encryption": encryption.is_held(machine),
        "fence": fence,
        "fenced": read_text(machine.path(FENCED)),
    }


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True


def server_for(machine: Machine) -> socketserver.TCPServer:
    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            try:
                _answer(machine, self.request)
            except OSError:
                return  # the caller has gone, or has no certificate of ours

    return _Server((machine["MASTER_ADDRESS"], PORT), Handler)


def serve(machine: Machine) -> None:
    """Start it only once the master disk is mounted: until then every master looks blank."""
    while True:
        try:
            server_for(machine).serve_forever()
        except OSError as error:
            log("cannot listen on port {}: {}".format(PORT, error))
            machine.clock.sleep(10)


def _answer(machine: Machine, plain: socket.socket) -> None:
    # Loaded each time, as an update may renew the certificate.
    paths = [machine.path(PKI, name) for name in ("etcd-ca.crt", "etcd-server.crt", "etcd-server.key")]
    context = server_context(ssl.CERT_REQUIRED, *paths)
    plain.settimeout(2 * PATIENCE)
    with context.wrap_socket(plain, server_side=True) as connection:
        connection.recv(4096)
        body = json.dumps(own_facts(machine))
        connection.sendall("HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n{}".format(len(body), body).encode())
