"""Writes the stored secrets out: the cluster's own into the PKI folder, the user's to their paths."""

import glob
import os

from ..base.keyring import USER_PREFIX, digest_of, format_secrets, parse_secrets
from ..base.machine import PKI, RUN, UPDATING, Machine
from ..base.releases import replaced_secrets_path, secrets_path
from ..base.system import Failure, lock, read_bytes, read_text, remove, try_lock, write_file
from ..identity import credentials, rotation
from . import legacy, secrets
from .install import put

INSTALLED = RUN + "/pki"  # what the PKI folder was last given


def unpack(machine: Machine) -> None:
    with lock(machine.path(secrets.LOCK)):
        own = credentials.pki_files(machine)
        os.makedirs(machine.path(PKI), exist_ok=True)
        os.chmod(machine.path(PKI), 0o700)
        write_file(machine.path(INSTALLED), format_secrets(own), 0o600)
        for name in sorted(own):
            put(machine, PKI + "/" + name, own[name], 0o600)
        for path in glob.glob(machine.path(PKI, "*")):
            if os.path.basename(path) not in own:
                remove(path)
        _unpack_users(machine)
    if machine.is_legacy:
        legacy.write_credentials(machine)
    else:
        rotation.note_pods_ca(machine)


def is_changing(machine: Machine) -> bool:
    held = try_lock(machine.path(secrets.LOCK))
    if held:
        held.close()
    return not held


def is_outdated(machine: Machine) -> bool:
    """Whether the machine has certificates, or may use a key, that its programs have not been given."""
    return read_text(machine.path(INSTALLED)) != format_secrets(credentials.pki_files(machine))


def _unpack_users(machine: Machine) -> None:
    stored, replaced = read_text(secrets_path(machine)), read_text(replaced_secrets_path(machine))
    # Only an update on its way forward tries the new ones: a rollback and a boot stay with those that have worked.
    proven = "" if read_bytes(machine.path(UPDATING)) == b"" else replaced
    values = parse_secrets("\n".join([replaced, stored, proven]))
    for name, mode, _, path in machine.table("secret-files", 4):
        if USER_PREFIX + name not in values:
            message = "its secrets lack {}, for {}: run trustygen secrets add, then up or inject, masters first"
            raise Failure("secrets-missing", message.format(name, path))
        put(machine, path, values[USER_PREFIX + name], int(mode, 8))
    write_file(machine.path(RUN, "secrets-stored"), digest_of(proven + secrets.offered_part(machine, stored)) + "\n")
