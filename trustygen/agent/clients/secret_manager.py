"""Fetches the secrets that a reference in kube-secrets stands for."""

import base64
import hashlib
import json

from ..base.machine import Machine
from ..base.system import Failure, to_text
from .download import TransferError, call_google

_PART_BYTES = 65536  # what a version holds
_MOST_PARTS = 4


def fetch(machine: Machine, url: str, digest: str, seconds: int) -> str:
    """Raises Failure if it has not succeeded in `seconds`."""
    limit = machine.clock.uptime() + seconds
    while True:
        try:
            return _join_parts(machine, url, digest)
        except (TransferError, KeyError, ValueError) as error:
            if machine.clock.uptime() >= limit:
                message = "cannot fetch the secret {}: {}".format(url.rpartition("/")[2], error)
                raise Failure("secrets-unavailable", message) from error
        machine.clock.sleep(2)


def _join_parts(machine: Machine, url: str, digest: str) -> str:
    value = b""
    for number in range(1, _MOST_PARTS + 1):
        reply = call_google(machine, "{}/versions/s{}-{}:access".format(url, digest[:32], number), "--max-time", "20")
        value += base64.b64decode(json.loads(reply)["payload"]["data"])
        if hashlib.sha256(value).hexdigest() == digest:
            return to_text(value)
        if len(value) != number * _PART_BYTES:
            break
    raise ValueError("its content is not what kube-secrets names")
