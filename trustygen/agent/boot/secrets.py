"""Takes the secrets that the metadata offers, or that a master grants, and stores them."""

import os

from ..base.keyring import ENCRYPTION, HEADER, USER_PREFIX, Keyring, der_of, format_secrets, parse_secrets
from ..base.machine import RUN, STATE, UPDATING, Machine
from ..base.records import note_progress
from ..base.releases import keyring_of, replaced_secrets_path, secrets_path
from ..base.system import Failure, lock, log, read_text, write_file
from ..clients import metadata
from ..clients.web import Unreachable
from ..identity import credentials, sealing
from ..identity.envelope import SEALED_KEY
from ..identity.google_tokens import Refused
from .kubelet import forget_former_cluster

LOCK = RUN + "/locks/.secrets"
_AWAITED = (
    "this master waits for its secrets, which `trustygen up` or `trustygen inject` seals to it once it has booted"
)
_UPDATE_SECONDS = 60  # for a master to answer during an update


def fetch_offer(machine: Machine, seconds: int = 0) -> "str | None":
    """The secrets in the metadata. Raises Unreachable, or Failure if they are sealed and damaged."""
    offer = metadata.get(machine, "instance/attributes/kube-secrets", seconds)
    if offer is None and machine.is_master:
        sealed = metadata.get(machine, "instance/attributes/" + SEALED_KEY, seconds)
        return sealing.unseal(machine, sealed) if sealed else None
    return offered_part(machine, offer) if offer else None


def offered_part(machine: Machine, value: str) -> str:
    """A value without the user's secrets, if those come from a master."""
    lines = (line + "\n" for line in value.splitlines() if not line.startswith(USER_PREFIX))
    return "".join(lines) if machine.asks_master else value


def check_offer(machine: Machine, offer: str) -> None:
    """Raises Failure if this machine must not take it."""
    if not offer.startswith(HEADER):
        raise Failure("secrets-missing", "kube-secrets is not in a format that this release knows")
    try:
        offered = Keyring(parse_secrets(offer))
        authorities = set(map(der_of, offered.ever("ca.crt")))
    except ValueError:
        raise Failure("secrets-missing", "kube-secrets is damaged") from None
    if machine.asks_master and not authorities:
        raise Failure("secrets-missing", "kube-secrets lacks the cluster's CA")
    if not machine.is_master:
        return
    if "ca.key" not in offered.files:
        raise Failure("secrets-missing", "kube-secrets holds a node's secrets, not a master's")
    own = set(map(der_of, keyring_of(machine).ever("ca.crt")))
    if own and not own & authorities:
        raise Failure("secrets-mismatch", "its secrets have another CA than the cluster on the master disk")
    if machine["ENCRYPT_SECRETS"] == "true" and ENCRYPTION not in offered.files:
        raise Failure("secrets-missing", "its secrets lack the key for encrypt_secrets")


def checked_offer(machine: Machine, seconds: int = 0) -> "str | None":
    """Raises Unreachable, or Failure if this machine must not take it."""
    offer = fetch_offer(machine, seconds)
    if offer is not None:
        check_offer(machine, offer)
    return offer


def adopt(machine: Machine) -> None:
    """Stored secrets outlast a missing or wrong offer, which kube-update reports."""
    with lock(machine.path(LOCK)):
        stored = read_text(secrets_path(machine))
        try:
            offer = _await_offer(machine, bool(stored))
        except Failure as failure:
            if not stored:
                raise
            log("keeping the stored secrets: " + failure.message)
            offer = offered_part(machine, stored)
        if machine.asks_master:
            _adopt_from_master(machine, offer, stored)
        elif not (machine.is_master and _may_return_to_leaves(machine)):
            _store(machine, offer)
        if machine.is_master:
            credentials.issue_own(machine)


def _may_return_to_leaves(machine: Machine) -> bool:
    """Whether a rollback may bring back trustygen 0.2, which needs the certificates that it has stored."""
    return "apiserver.crt" in keyring_of(machine).files and os.path.exists(machine.path(STATE, "trial"))


def _await_offer(machine: Machine, has_stored: bool) -> str:
    limit = machine.clock.uptime() + machine.number("DEADLINE_METADATA")
    while True:
        try:
            offer = checked_offer(machine, metadata.patience(machine, secrets_path(machine)))
        except Unreachable:
            raise metadata.unreachable(machine) from None
        if offer is not None:
            return offer
        if not machine.is_master:
            raise Failure("secrets-missing", "the metadata has no kube-secrets: run trustygen inject")
        if has_stored or machine.clock.uptime() >= limit:
            raise Failure("secrets-missing", _AWAITED)
        note_progress(machine, _AWAITED)
        machine.clock.sleep(0.3)


def _adopt_from_master(machine: Machine, offer: str, stored: str) -> None:
    """A boot goes on without a master, unless it lacks a secret of the user's. kube-join then asks again."""
    is_new = offer != offered_part(machine, stored)
    if not is_new and credentials.seconds_until_due(machine):
        return
    held = parse_secrets(stored)
    lacks = any(USER_PREFIX + row[0] not in held for row in machine.table("secret-files", 4))
    is_awaited = lacks or (is_new and machine.is_updating)
    seconds = _UPDATE_SECONDS if machine.is_updating else machine.number("DEADLINE_PODS") * 2
    limit = machine.clock.uptime() + seconds
    while True:
        try:
            be_admitted(machine, offer)
            return
        except (Refused, Unreachable) as error:
            if not is_awaited:
                break
            problem = "its secrets come from a master: {}".format(error)
            if machine.clock.uptime() >= limit:
                code = "join-refused" if isinstance(error, Refused) else "master-unreachable"
                raise Failure(code, problem) from error
            note_progress(machine, problem)
        machine.clock.sleep(2)
    credentials.ensure_stand_ins(machine)
    if not stored:
        _store(machine, offer)


def be_admitted(machine: Machine, offer: str) -> None:
    """Get new certificates from a master. The user's secrets change only along with the offer.

    Raises Refused, or Unreachable.
    """
    granted = credentials.obtain(machine, parse_secrets(offer))
    stored = read_text(secrets_path(machine))
    if offer == offered_part(machine, stored):
        granted.update((name, value) for name, value in parse_secrets(stored).items() if name.startswith(USER_PREFIX))
    _store(machine, offer + format_secrets(granted)[len(HEADER) :])


def _store(machine: Machine, value: str) -> None:
    stored = read_text(secrets_path(machine))
    if value == stored:
        return
    has_new_ca = stored and parse_secrets(value).get("ca.crt") != parse_secrets(stored).get("ca.crt")
    if has_new_ca and machine.has_external_master:
        forget_former_cluster(machine)
    may_roll_back = os.path.exists(machine.path(UPDATING)) or os.path.exists(machine.path(STATE, "trial"))
    if stored and may_roll_back and not read_text(replaced_secrets_path(machine)):
        lines = [line for line in stored.splitlines(True) if line.startswith(USER_PREFIX)]
        write_file(replaced_secrets_path(machine), "".join(lines), 0o600)
    write_file(secrets_path(machine), value, 0o600)
