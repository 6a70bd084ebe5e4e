"""A node's request for its credentials."""

import random
import tempfile
from urllib.parse import urlencode

from ..base.keyring import parse_secrets
from ..base.machine import Machine
from ..base.system import to_text
from ..clients import metadata
from ..clients.kube import kubelet_certificate
from ..clients.web import Unreachable, connect, tls_context
from . import openssl, protocol
from .google_tokens import Refused
from .issuing import OF_EVERY_MACHINE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from socket import socket
    from ssl import SSLContext
    from typing import Any

_CONNECT_SECONDS = 1
_LONGEST_ANSWER = 2**20


def ask(machine: Machine, offer: "Mapping[str, bytes]") -> "tuple[dict[str, bytes], int]":
    """The files that a master grants, and for how many seconds. Raises Refused, or Unreachable.

    `offer` is this node's kube-secrets, which names the CA.
    """
    masters, errors = machine["MASTER_ADDRESSES"].split(), []
    random.shuffle(masters)
    with tempfile.NamedTemporaryFile() as ca:
        ca.write(offer["ca.crt"])
        ca.flush()
        # Its present certificate proves a renewal. One that has expired or is a stranger's would end the handshake.
        present = kubelet_certificate(machine)
        contexts = [tls_context(ca.name, *present)] if present else []
        contexts.append(tls_context(ca.name))
    for master in masters:
        try:
            return _ask_master(machine, master, contexts, to_text(offer.get("enrolment", b"")))
        except (Refused, Unreachable) as error:
            errors.append(error)
    raise min(errors, key=lambda error: (isinstance(error, Unreachable), not getattr(error, "connected", False)))


def _ask_master(
    machine: Machine, master: str, contexts: "list[SSLContext]", enrolment: str
) -> "tuple[dict[str, bytes], int]":
    connection, nonce = _open(master, contexts)
    request, keys = {"name": machine["NODE_NAME"], "address": machine["NODE_ADDRESS"], "enrolment": enrolment}, {}
    with connection:
        for name in OF_EVERY_MACHINE:
            keys[name + ".key"], signing_request = openssl.new_request()
            request[name] = to_text(signing_request)
        query = urlencode([("audience", protocol.audience(nonce, request)), ("format", "full")])
        token = metadata.get(machine, "instance/service-accounts/default/identity?" + query, 3)
        if not token:
            raise Refused("this machine has no service account, without which Google gives it no identity token")
        answer = _exchange(connection, request=request, token=token.strip())
    if "refused" in answer:
        raise Refused("the master at {} refuses this machine: {}".format(master, answer["refused"]))
    if "wait" in answer:
        raise Unreachable("the master at {} cannot decide yet: {}".format(master, answer["wait"]), connected=True)
    return dict(parse_secrets(answer["files"]), **keys), answer["seconds"]


def _open(master: str, contexts: "list[SSLContext]") -> "tuple[socket, str]":
    """A connection with the first of the contexts that the master takes, and its nonce."""
    connection = None
    try:
        connection = connect(master, protocol.PORT, contexts[0], protocol.TIMEOUT_SECONDS, _CONNECT_SECONDS)
        return connection, _exchange(connection)["nonce"]
    except Unreachable as error:
        if connection:
            connection.close()
        if error.connected and not (error.untrusted or error.timed_out) and contexts[1:]:
            return _open(master, contexts[1:])
        if error.untrusted:
            raise Refused(master + " has a certificate that our CA did not sign for that address") from error
        message = "no answer from the master at {}:{}: {}".format(master, protocol.PORT, error)
        raise Unreachable(message, error.connected) from error


def _exchange(connection: "socket", **message: object) -> "Any":
    try:
        if message:
            protocol.send(connection, **message)
        return protocol.receive(connection, _LONGEST_ANSWER)
    except (OSError, ValueError) as error:
        raise Unreachable(error, connected=True) from error
