"""Keeps this machine's certificates fresh, with nobody present. An update in place then gives them to its programs."""

from ..base.machine import Machine
from ..base.records import Record
from ..base.releases import secrets_path
from ..base.system import Failure, lock, log, read_text
from ..boot import pki, secrets
from ..clients.web import Unreachable
from ..datastore import encryption, peers, turn
from ..identity import credentials
from ..identity.google_tokens import Refused

_RETRY_SECONDS, _TURN_SECONDS = 30, 4


def renew(machine: Machine) -> bool:
    """Whether the PKI folder is now out of date, and the cluster can spare this machine for a moment."""
    if not _applies(machine):
        return False
    with lock(machine.path(secrets.LOCK)):
        try:
            if machine.is_master:
                credentials.issue_own(machine)
            elif not credentials.seconds_until_due(machine):
                secrets.be_admitted(machine, secrets.offered_part(machine, read_text(secrets_path(machine))))
        except (Failure, OSError, Refused, Unreachable) as error:
            log("cannot renew the certificates: {}".format(error))
        if encryption.is_held(machine) and peers.all_can_decrypt(machine):
            encryption.begin(machine)
    try:
        return pki.is_outdated(machine) and not (machine["MASTERS"] and turn.why_needed(machine))
    except Unreachable:
        return False


def seconds_until_next(machine: Machine) -> float:
    if machine.has_external_master:
        return float("inf")
    if not _applies(machine):
        return _RETRY_SECONDS
    if encryption.is_held(machine) or pki.is_outdated(machine):
        return _TURN_SECONDS
    return credentials.seconds_until_due(machine) or _RETRY_SECONDS


def _applies(machine: Machine) -> bool:
    """Until a node has joined, kube-join does its asking."""
    if Record(machine, "kube-prepare").state != "done":
        return False
    return machine.is_master or (machine.asks_master and Record(machine, "kube-join").state == "done")
