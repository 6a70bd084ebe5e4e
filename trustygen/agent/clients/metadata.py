"""The metadata server, and the kube-env that it last gave."""

import json
import os
import re

from ..base.machine import STATE, Machine
from ..base.system import Failure, log, read_text, to_text, write_file
from .web import Client, Unreachable

_KUBE_ENV = STATE + "/kube-env"
_KUBE_ENV_FORMAT = "1"
_SECONDS_WITH_EARLIER_ANSWER = 2


def client() -> Client:
    host = os.environ.get("GCE_METADATA_HOST") or "metadata.google.internal"
    return Client("http://{}/computeMetadata/v1".format(host), headers={"Metadata-Flavor": "Google"}, connect_timeout=2)


def get(machine: Machine, key: str, seconds: float = 0) -> "str | None":
    """A value, or None if there is no such key. Raises Unreachable if there is no answer in `seconds`."""
    limit = machine.clock.uptime() + seconds
    while True:
        try:
            status, reply = client().request("GET", "/" + key)
            if status in (200, 404):
                return to_text(reply) if status == 200 else None
            raise Unreachable("the metadata server answers {}".format(status))
        except Unreachable:
            if machine.clock.uptime() >= limit:
                raise
        machine.clock.sleep(0.5)


def access_token(machine: Machine) -> str:
    """The service account's token; empty if the machine has no account. Raises Unreachable."""
    reply = get(machine, "instance/service-accounts/default/token", 5)
    try:
        return str(json.loads(reply)["access_token"]) if reply else ""
    except (KeyError, TypeError, ValueError):
        raise Unreachable("the metadata server's answer holds no token") from None


def patience(machine: Machine, earlier_answer: str) -> int:
    """How many seconds to ask. A machine that has that file from an earlier boot needs no answer."""
    return _SECONDS_WITH_EARLIER_ANSWER if read_text(earlier_answer) else machine.number("DEADLINE_METADATA")


def unreachable(machine: Machine) -> Failure:
    message = "the metadata server gave no answer in {} s".format(machine["DEADLINE_METADATA"])
    return Failure("metadata-unreachable", message)


def await_change(etag: str, seconds: int) -> str:
    """The attributes' tag, once it differs from `etag` or after `seconds`. Raises Unreachable."""
    query = "recursive=true&wait_for_change=true&timeout_sec={}&last_etag={}".format(seconds, etag or 0)
    with client().stream("GET", "/instance/attributes/?" + query, timeout=seconds + 10) as reply:
        reply.read()
        if reply.status != 200:
            raise Unreachable("the metadata server answers {}".format(reply.status))
        return reply.getheader("ETag") or ""


def kube_env(machine: Machine, key: str) -> str:
    """A value of the stored kube-env; empty if there is none."""
    return _value(read_text(machine.path(_KUBE_ENV)), key)


def refresh_kube_env(machine: Machine) -> None:
    """Raises Unreachable."""
    text = (get(machine, "instance/attributes/kube-env") or "").rstrip("\n") + "\n"
    if _value(text, "TRUSTYGEN_FORMAT") not in ("", _KUBE_ENV_FORMAT):
        log("kube-env has a newer format: only its user-data can bring that release, at the next boot")
        text = "\n"
    if text != read_text(machine.path(_KUBE_ENV)):
        write_file(machine.path(_KUBE_ENV), text, 0o600)


def _value(text: str, key: str) -> str:
    match = re.search(r"(?m)^{}: '(.*)'\r*$".format(key), text)
    return match.group(1) if match else ""
