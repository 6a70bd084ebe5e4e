"""Gives a master its secrets, sealed to the key that it has printed on its console, and fetches them back."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from trustygen.agent.base.keyring import digest_of
from trustygen.agent.identity.envelope import PULL_KEY, SEALED_KEY, Envelope, recipient_of
from trustygen.cluster.gce.compute import Compute, metadata_of
from trustygen.cluster.gce.compute_errors import ComputeError
from trustygen.cluster.gce.machine_metadata import History
from trustygen.cluster.secrets.revisions import STALE_SECRETS
from trustygen.cluster.secrets.sealing import Recipient, key_on_console, seal
from trustygen.cluster.secrets.team_copy import NO_TEAM_COPY
from trustygen.compiler.layout import SECRETS_KEY
from trustygen.errors import InputError, OperationError


def holds(metadata: Mapping[str, str], digest: str) -> bool:
    """Whether a master's metadata has these secrets sealed, and none in the clear."""
    return SECRETS_KEY not in metadata and Envelope(metadata.get(SEALED_KEY)).digest == digest


def with_sealed(compute: Compute, name: str, metadata: Mapping[str, str], value: str) -> dict[str, str]:
    """A master's metadata with this value sealed; or with no secrets, if it has not published its key yet."""
    others = {key: text for key, text in metadata.items() if key not in (SECRETS_KEY, SEALED_KEY)}
    present, key = Envelope(metadata.get(SEALED_KEY)), _published_key(compute, name)
    if present.digest == digest_of(value) and (not key or present.recipient == recipient_of(key)):
        return others | {SEALED_KEY: metadata[SEALED_KEY]}
    return others | ({SEALED_KEY: seal(value, key)} if key else {})


def _published_key(compute: Compute, name: str) -> bytes | None:
    try:
        return key_on_console(compute.serial_port(name)[0])
    except ComputeError as error:
        if error.status == 403:
            raise
        return None  # an instance that does not run has no console


def deliver(compute: Compute, name: str, value: str) -> bool:
    """Seal the value for a master whose metadata expects it. False while the master has published no key."""
    results = []

    def edit(instance: Mapping[str, object]) -> dict[str, str]:
        metadata = metadata_of(instance)
        if History.read(metadata).secrets != digest_of(value):
            message = f"somebody has meanwhile given {name} other secrets"
            raise InputError(STALE_SECRETS.error(message, hint="run this again"))
        results.append(with_sealed(compute, name, metadata, value))
        return results[-1]

    compute.edit_metadata(name, edit)
    return SEALED_KEY in results[-1]


def fetch_from_master(compute: Compute, name: str, timeout: float) -> str:
    """The master's secrets, which it seals to a key that exists only in this process."""
    recipient = Recipient()
    compute.add_metadata(name, {PULL_KEY: recipient.certificate.decode()})
    try:
        for _ in compute.report_polls(timeout):
            if value := recipient.open(compute.guest_attributes(name, PULL_KEY).get("sealed")):
                return value
    finally:
        with suppress(OperationError):  # the request is only a public key
            compute.edit_metadata(name, lambda found: {k: v for k, v in metadata_of(found).items() if k != PULL_KEY})
    hint = "it must run trustygen 0.3 or later, and be allowed guest attributes; see `trustygen status`"
    raise OperationError(NO_TEAM_COPY.error(f"{name} has not sent its secrets in {timeout:g} s", hint=hint))
