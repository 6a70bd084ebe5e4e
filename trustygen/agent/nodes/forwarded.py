"""Accepts the packets that a load balancer passes through, which still bear its address.

Google's guest agent does the same, but an image may lack it.
"""

import json
import re

from ..base.machine import Machine
from ..base.system import log, run
from ..clients import metadata
from ..clients.web import Unreachable

_KEY = "instance/network-interfaces/0/?recursive=true"
_PROTOCOL = "67"  # marks the routes as ours; the guest agent's have 66
_SECONDS = 3


def keep_routes(machine: Machine) -> None:
    while True:
        try:
            match_routes(json.loads(metadata.get(machine, _KEY) or "").get("forwardedIps", []))
        except (Unreachable, ValueError):
            pass  # the routes stay as they are
        machine.clock.sleep(_SECONDS)


def match_routes(addresses: "list[str]") -> None:
    listing = run(["ip", "-4", "route", "show", "table", "local", "type", "local"], 10)
    if not listing.ok:
        return
    routes = dict(re.findall(r"(?m)^(?:local )?([\d.]+) .*?proto (\w+)", listing.output))
    changes = [("add", address) for address in addresses if address not in routes]
    changes += [("del", address) for address in routes if routes[address] == _PROTOCOL and address not in addresses]
    for verb, address in changes:
        result = run(["ip", "route", verb, "local", address, "dev", "lo", "table", "local", "proto", _PROTOCOL], 10)
        log("{} the local route to {}: {}".format(verb, address, result.errors.strip() or "done"))
