"""A master's own key, to which its secrets are sealed; and its answer to `secrets pull`."""

import base64

from ..base.console import write_to_console
from ..base.keyring import der_of, digest_of, format_secrets, parse_secrets
from ..base.machine import RUN, STATE, Machine
from ..base.releases import secrets_path
from ..base.system import Failure, lock, log, read_text, remove, to_text, write_file
from ..clients import metadata
from . import envelope, openssl
from .envelope import Envelope

_KEY = STATE + "/sealing-key"  # on the boot disk, so that each instance has its own
_ANSWERED = RUN + "/pull-answered"


def publish_key(machine: Machine) -> None:
    """On the console, because any pod on the host's network could write a guest attribute."""
    certificate = to_text(base64.b64encode(der_of(_key_pair(machine)[1])))
    write_to_console(machine, ["", envelope.CONSOLE_MARK + certificate])


def _key_pair(machine: Machine) -> "tuple[bytes, bytes]":
    with lock(machine.path(RUN, "locks/.sealing-key")):
        if not read_text(machine.path(_KEY)):
            key, certificate = openssl.self_signed("trustygen sealing key", for_sealing=True)
            write_file(machine.path(_KEY), format_secrets({"key": key, "crt": certificate}), 0o600)
    files = parse_secrets(read_text(machine.path(_KEY)))
    return files["key"], files["crt"]


def unseal(machine: Machine, text: str) -> "str | None":
    """The secrets; None if they were sealed for another instance. Raises Failure."""
    sealed, stored = Envelope(text), read_text(secrets_path(machine))
    if sealed.digest == digest_of(stored):
        return stored
    key, certificate = _key_pair(machine)
    if sealed.recipient not in ("", envelope.recipient_of(certificate)):
        return None
    try:
        return sealed.open(lambda data: openssl.decrypt(data, key, certificate))
    except (Failure, ValueError) as error:
        raise Failure("secrets-missing", "cannot open {}: {}".format(envelope.SEALED_KEY, error)) from error


def answer_pull(machine: Machine) -> bool:
    """Publish the secrets, sealed to the certificate in the metadata, while that is there. False if still due.

    Whoever may set the metadata is root on this machine anyway.
    """
    request = metadata.get(machine, "instance/attributes/" + envelope.PULL_KEY) or ""
    stored, note = read_text(secrets_path(machine)), machine.path(_ANSWERED)
    if request == read_text(note) or not stored:
        return True
    path = "/instance/guest-attributes/{}/sealed".format(envelope.PULL_KEY)
    try:
        body = envelope.seal(stored, request.encode(), openssl.encrypt).encode() if request else None
    except (Failure, IndexError, ValueError) as error:
        log("cannot answer {}: {}".format(envelope.PULL_KEY, error))
        body = None
    if metadata.client().request("PUT" if body else "DELETE", path, body)[0] in (429, 503):
        return False
    if request:
        log("sent the secrets folder, sealed, to whoever set " + envelope.PULL_KEY)
        write_file(note, request)
    else:
        remove(note)
    return True
