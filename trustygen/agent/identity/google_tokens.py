"""Verifies the identity tokens that Google gives instances."""

import base64
import json
import threading

from ..base.machine import Machine
from ..base.system import Failure, to_text
from ..clients import metadata
from ..clients.download import TransferError, transfer
from ..clients.web import Unreachable
from . import openssl

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_GOOGLE, _KEYS = "https://www.googleapis.com", "/oauth2/v1/certs"
_ISSUERS = ("https://accounts.google.com", "accounts.google.com")
_SKEW_SECONDS = 300
_KEYS_LAST_SECONDS, _UNKNOWN_KEY_SECONDS = 3600, 10


class Refused(Exception):
    """A master will not admit a machine, for the reason given."""


def decode_part(part: str) -> bytes:
    return base64.urlsafe_b64decode(part + "=" * (-len(part) % 4))


def key_id(token: str) -> str:
    """The name of the key that signed a JSON Web Token, by its own word; empty if it is no such token."""
    try:
        return str(json.loads(to_text(decode_part(token.partition(".")[0])))["kid"])
    except (KeyError, RuntimeError, TypeError, ValueError):
        return ""


class Instance:
    """What a token says of the instance that got it."""

    def __init__(self, claims: "Any") -> None:
        facts = claims["google"]["compute_engine"]
        self.name, self.id, self.zone = (str(facts[key]) for key in ("instance_name", "instance_id", "zone"))
        self.project, self.project_number = str(facts["project_id"]), str(facts["project_number"])
        self.created, self.account = int(facts["instance_creation_timestamp"]), str(claims["email"]).lower()


class Verifier:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._lock = machine, threading.Lock()
        self._keys = {}  # type: dict[str, bytes]
        self._asked_at = self._fetched_at = float("-inf")
        self._problem = ""

    def verify(self, token: str, audience: str) -> Instance:
        """Raises Refused, or Unreachable while Google's keys cannot be had."""
        signed, _, signature = token.rpartition(".")
        key, now = self._key(key_id(token)), self._machine.clock.time()
        try:
            if not (key and openssl.is_signed(signed.encode(), decode_part(signature), key)):
                raise Refused("its token is not signed by Google, or has been altered")
            claims = json.loads(to_text(decode_part(signed.partition(".")[2])))
            if claims["iss"] not in _ISSUERS:
                raise Refused("its token is not from Google's accounts")
            if not claims["iat"] - _SKEW_SECONDS <= now <= claims["exp"] + _SKEW_SECONDS:
                raise Refused("its token has expired, or is not valid yet, by the master's clock")
            if claims["aud"] != audience:
                raise Refused("its token is replayed: Google issued it for another request")
            return Instance(claims)
        except (KeyError, TypeError, ValueError):
            raise Refused("its token is not an instance's identity token") from None

    def _key(self, name: str) -> "bytes | None":
        """Google replaces its keys about daily. A stranger's made-up names cause few requests for them."""
        with self._lock:
            now = self._machine.clock.uptime()
            is_due = name not in self._keys or now - self._fetched_at >= _KEYS_LAST_SECONDS
            if is_due and now - self._asked_at >= _UNKNOWN_KEY_SECONDS:
                self._asked_at = now
                self._fetch_keys()
            if name not in self._keys and self._problem:
                raise Unreachable("cannot fetch Google's public keys: " + self._problem)
            return self._keys.get(name)

    def _fetch_keys(self) -> None:
        url = (metadata.kube_env(self._machine, "STORAGE_ENDPOINT") or _GOOGLE) + _KEYS
        try:
            certificates = json.loads(transfer(self._machine, url, "--max-time", "10"))
            self._keys = {name: openssl.public_key(text.encode()) for name, text in certificates.items()}
            self._fetched_at, self._problem = self._machine.clock.uptime(), ""
        except (AttributeError, Failure, TransferError, ValueError) as error:
            self._problem = "{}: {}".format(url, error)
