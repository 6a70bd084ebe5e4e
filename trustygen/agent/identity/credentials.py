"""The keys and certificates that this machine has made, when they are due, and the PKI folder that follows."""

import json

from ..base.keyring import (
    AUTHORITIES,
    ENCRYPTION,
    GENERATION,
    USER_PREFIX,
    digest_of,
    format_secrets,
    parse_secrets,
)
from ..base.machine import STATE, Machine
from ..base.releases import keyring_of
from ..base.system import log, read_text, to_text, write_file
from ..datastore import encryption
from . import asking, issuing, openssl

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

_ISSUED = STATE + "/issued"  # one file, so that a power cut cannot part a key from its certificate
_NOTE = ".note"  # when they were issued and are due, by this machine's clock, and from what
_IMPORTED = "imported.master."
_CLOCK_SLACK_SECONDS = 1800


def issued(machine: Machine) -> "dict[str, bytes]":
    return {name: content for name, content in _read(machine).items() if name != _NOTE}


def seconds_until_due(machine: Machine) -> float:
    """Certificates are due at half their lifetime, and at once if they are stand-ins or the clock has gone back."""
    note, now = _note(machine), machine.clock.time()
    if not note or now < note["issued"] - _CLOCK_SLACK_SECONDS:
        return 0
    return 0 if machine.is_master and note["from"] != _inputs(machine) else max(0, note["due"] - now)


def issue_own(machine: Machine) -> None:
    """On a master."""
    if not seconds_until_due(machine):
        seconds = machine.number("CERTIFICATE_LIFETIME")
        files = issuing.issue(keyring_of(machine), _profiles(machine), machine.clock.time(), seconds)
        _store(machine, files, seconds, _inputs(machine))


def obtain(machine: Machine, offer: "Mapping[str, bytes]") -> "dict[str, bytes]":
    """On a node. Returns the user's secrets that came along. Raises Refused, or Unreachable."""
    files, seconds = asking.ask(machine, offer)
    _store(machine, {name: files[name] for name in files if not name.startswith(USER_PREFIX)}, seconds, "")
    return {name: files[name] for name in files if name.startswith(USER_PREFIX)}


def ensure_stand_ins(machine: Machine) -> None:
    """With these a node's kubelet and kube-proxy start, and pass the gate, before there is a master."""
    if not issued(machine):
        files = {}
        for name in issuing.OF_EVERY_MACHINE:
            files[name + ".key"], files[name + ".crt"] = openssl.self_signed("not admitted yet")
        write_file(machine.path(_ISSUED), format_secrets(files), 0o600)


def pki_files(machine: Machine) -> "dict[str, bytes]":
    """What the PKI folder should hold. An imported file never displaces one of ours."""
    keyring = keyring_of(machine)
    stored = keyring.files
    if machine.asks_master:
        return dict(issued(machine), **{"ca.crt": stored["ca.crt"]})
    if not machine.is_master:
        return {name: stored[name] for name in stored if not name.startswith((".", USER_PREFIX)) and "/" not in name}
    files = {name[len(_IMPORTED) :]: stored[name] for name in stored if name.startswith(_IMPORTED)}
    if machine.is_legacy:  # its nodes hold these until they are replaced
        files.update((name, stored[name]) for name in stored if name.startswith("join-token"))
    if machine["ENCRYPT_SECRETS"] == "true" and ENCRYPTION in stored:
        files[ENCRYPTION] = encryption.in_force(machine, stored[ENCRYPTION])
    return dict(files, **issuing.master_files(keyring, issued(machine)))


def _profiles(machine: Machine) -> "issuing.Profiles":
    own = issuing.machine_profiles(machine["NODE_NAME"], machine["MASTER_ADDRESS"], machine.is_legacy)
    return dict(issuing.control_plane_profiles(machine.settings), **own)


def _inputs(machine: Machine) -> str:
    """A digest of all that a master's certificates depend on."""
    stored = keyring_of(machine).files
    names = [GENERATION] + [name + suffix for name in AUTHORITIES for suffix in (".crt", ".key")]
    profiles = {name: vars(profile) for name, (_, profile) in _profiles(machine).items()}
    signers = [to_text(stored.get(name, b"")) for name in names]
    return digest_of(json.dumps([signers, profiles, machine["CERTIFICATE_LIFETIME"]], sort_keys=True))


def _store(machine: Machine, files: "Mapping[str, bytes]", seconds: int, inputs: str) -> None:
    now = machine.clock.time()
    note = json.dumps({"format": 1, "issued": now, "due": now + seconds / 2, "from": inputs})
    write_file(machine.path(_ISSUED), format_secrets(dict(files, **{_NOTE: note.encode()})), 0o600)
    log("has new certificates, for {} s".format(seconds))


def _read(machine: Machine) -> "dict[str, bytes]":
    try:
        return parse_secrets(read_text(machine.path(_ISSUED)))
    except ValueError:
        return {}


def _note(machine: Machine) -> "Any":
    return json.loads(to_text(_read(machine).get(_NOTE, b"{}")))
