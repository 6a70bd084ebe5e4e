"""Brings a cluster that already has Secrets under encryption at rest."""

import hashlib
import json
import os

from ..base.machine import MASTER_DISK, PKI, RUN, STATE, Machine
from ..base.system import Failure, log, read_bytes, read_text, remove, to_text, write_file
from ..clients.kube import Api

CONFIGURATION = "encryption.json"
_HELD = RUN + "/encryption-held"  # while this exists, kube-prepare leaves the configuration as it is
REWRITTEN = MASTER_DISK + "/secrets-encrypted"


def check_still_on(machine: Machine) -> None:
    """Without its key the API server would start, and then fail on every Secret."""
    if machine["ENCRYPT_SECRETS"] != "true" and os.path.exists(machine.path(REWRITTEN)):
        raise Failure("secrets-mismatch", "this cluster's Secrets are encrypted: set encrypt_secrets again")


def hold(machine: Machine, configuration: bytes) -> None:
    """Let the API server read with the key but still write in the clear, so that a rollback can read everything."""
    decoded = json.loads(to_text(configuration))
    for resource in decoded["resources"]:
        resource["providers"].sort(key=lambda provider: "identity" not in provider)
    write_file(machine.path(_HELD), "")
    write_file(machine.path(PKI, CONFIGURATION), json.dumps(decoded), 0o600)


def is_held(machine: Machine) -> bool:
    return os.path.exists(machine.path(_HELD))


def release_hold(machine: Machine) -> bool:
    """Whether there was one."""
    was_held = is_held(machine)
    remove(machine.path(_HELD))
    return was_held


def rewrite_secrets(machine: Machine, api: Api) -> None:
    """Store every Secret again, once for each configuration: the API server encrypts only what it writes."""
    digest = hashlib.sha256(read_bytes(machine.path(PKI, CONFIGURATION)) or b"").hexdigest()
    if read_text(machine.path(REWRITTEN)) == digest or os.path.exists(machine.path(STATE, "trial")):
        return
    for secret in api.items("/api/v1/secrets"):
        api.attempt("PUT", "/api/v1/namespaces/{namespace}/secrets/{name}".format(**secret["metadata"]), secret)
    write_file(machine.path(REWRITTEN), digest)
    log("every Secret is encrypted")
