"""Brings a cluster that already has Secrets under encryption at rest, and under each later key."""

import json
import os

from ..base.machine import MASTER_DISK, STATE, Machine
from ..base.releases import keyring_of
from ..base.system import Failure, log, read_text, to_text, write_file
from ..clients.kube import Api
from . import seat

_BEGUN = MASTER_DISK + "/encrypting"  # until this exists, the API server reads with the key and writes in the clear
REWRITTEN = MASTER_DISK + "/secrets-encrypted"  # the key with which every Secret has been stored


def prepare(machine: Machine) -> None:
    """Without its key the API server would start, and then fail on every Secret."""
    is_encrypted = any(os.path.exists(machine.path(path)) for path in (_BEGUN, REWRITTEN))
    if machine["ENCRYPT_SECRETS"] != "true":
        if is_encrypted:
            raise Failure("secrets-mismatch", "this cluster's Secrets are encrypted: set encrypt_secrets again")
    elif is_encrypted or not seat.has_data(machine):
        begin(machine)


def begin(machine: Machine) -> None:
    write_file(machine.path(_BEGUN), "")


def is_held(machine: Machine) -> bool:
    """Whether it only reads with the key, as a rollback or another master could not read what it encrypted."""
    return machine["ENCRYPT_SECRETS"] == "true" and not os.path.exists(machine.path(_BEGUN))


def can_read(machine: Machine) -> bool:
    """Whether this master has the key, and no rollback can take it away."""
    is_on_trial = machine.is_updating or os.path.exists(machine.path(STATE, "trial"))
    return machine["ENCRYPT_SECRETS"] == "true" and not (is_on_trial and is_held(machine))


def in_force(machine: Machine, configuration: bytes) -> bytes:
    if not is_held(machine):
        return configuration
    decoded = json.loads(to_text(configuration))
    for resource in decoded["resources"]:
        resource["providers"].sort(key=lambda provider: "identity" not in provider)
    return json.dumps(decoded, sort_keys=True).encode()


def fingerprints(machine: Machine) -> "list[str]":
    """Those of the keys with which this master reads. It writes with the first."""
    return keyring_of(machine).encryption_fingerprints if machine["ENCRYPT_SECRETS"] == "true" else []


def is_rewritten(machine: Machine) -> bool:
    return is_held(machine) or read_text(machine.path(REWRITTEN)).startswith("".join(fingerprints(machine)[:1]))


def rewrite_secrets(machine: Machine, api: Api) -> None:
    """Store every Secret again, once for each key: the API server encrypts only what it writes."""
    if is_rewritten(machine):
        return
    fingerprint = fingerprints(machine)[0]
    for secret in api.items("/api/v1/secrets"):
        api.attempt("PUT", "/api/v1/namespaces/{namespace}/secrets/{name}".format(**secret["metadata"]), secret)
    write_file(machine.path(REWRITTEN), fingerprint)
    log("every Secret is encrypted with the present key")
