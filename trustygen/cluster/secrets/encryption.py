"""The key with which the API server encrypts Secrets at rest, kept as the configuration file that it reads."""

from __future__ import annotations

import base64
import hashlib
import json
import secrets

ENCRYPTION_FILE = "encryption.json"
_KEY_BYTES = 32


def new_configuration() -> bytes:
    return _configuration(secrets.token_bytes(_KEY_BYTES))


def read_configuration(content: bytes) -> bytes:
    """The configuration without an editor's changes to its layout. Raises ValueError if anything else differs."""
    configuration = _configuration(key_of(content))
    if json.loads(configuration) != json.loads(content):
        raise ValueError("not a configuration that trustygen wrote")
    return configuration


def key_of(configuration: bytes) -> bytes:
    try:
        encoded = json.loads(configuration)["resources"][0]["providers"][0]["secretbox"]["keys"][0]["secret"]
        key = base64.b64decode(encoded, validate=True)
    except (LookupError, TypeError) as error:
        raise ValueError("no key") from error
    if len(key) != _KEY_BYTES:
        raise ValueError("a key of the wrong length")
    return key


def key_fingerprint(configuration: bytes) -> str:
    """Identifies the key without revealing it. It fits in a label."""
    return hashlib.sha256(configuration).hexdigest()[:32]


def _configuration(key: bytes) -> bytes:
    # secretbox authenticates, unlike aescbc, and needs no rotation, unlike aesgcm. identity reads older, plain data.
    provider = {"secretbox": {"keys": [{"name": "trustygen", "secret": base64.b64encode(key).decode()}]}}
    document = {
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": [provider, {"identity": {}}]}],
    }
    return json.dumps(document, indent=2).encode() + b"\n"
