"""The keys with which the API server encrypts Secrets at rest, kept as the configuration file that it reads."""

from __future__ import annotations

import base64
import json
import secrets

from trustygen.agent.base.keyring import encryption_file

_KEY_BYTES = 32


def new_configuration() -> bytes:
    return encryption_file([("trustygen", _new_key())])


def with_new_key(configuration: bytes) -> bytes:
    """Add a key that only reads."""
    return encryption_file([*_keys_of(configuration), (f"key-{secrets.token_hex(4)}", _new_key())])


def writing_with_last_key(configuration: bytes) -> bytes:
    """The others stay, as older backups need them."""
    *others, last = _keys_of(configuration)
    return encryption_file([last, *others])


def read_configuration(content: bytes) -> bytes:
    """The configuration without an editor's changes to its layout. Raises ValueError if anything else differs."""
    configuration = encryption_file(_keys_of(content))
    if json.loads(configuration) != json.loads(content):
        raise ValueError("not a configuration that trustygen wrote")
    return configuration


def _keys_of(configuration: bytes) -> list[tuple[str, str]]:
    try:
        listed = json.loads(configuration)["resources"][0]["providers"][0]["secretbox"]["keys"]
        keys = [(key["name"], key["secret"]) for key in listed]
        if {len(base64.b64decode(key, validate=True)) for _, key in keys} != {_KEY_BYTES}:
            raise ValueError("a key of the wrong length")
    except (LookupError, TypeError) as error:
        raise ValueError("no key") from error
    return keys


def _new_key() -> str:
    return base64.b64encode(secrets.token_bytes(_KEY_BYTES)).decode()
