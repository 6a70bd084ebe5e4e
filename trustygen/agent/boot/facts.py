"""Learns the machine's name, network and size, which the later steps and kubelet's command line need."""

import re
import socket

from ..base.machine import STATE, Machine
from ..base.system import Failure, read_text, require, run, write_file
from ..clients import metadata
from ..clients.web import Unreachable
from . import reservation

_FACTS = STATE + "/facts.env"
_INSTANCE_KEYS = (
    ("NODE_NAME", "name"),
    ("NODE_ADDRESS", "network-interfaces/0/ip"),
    ("POD_CIDR", "network-interfaces/0/ip-aliases/0"),
)


def learn(machine: Machine) -> None:
    """With no answer from the metadata server, what an earlier boot learnt stands."""
    path = machine.path(_FACTS)
    if not machine.clock.wait_until(machine.number("DEADLINE_METADATA"), _default_interface):
        raise Failure("host-setup-failed", "the network has no default route")
    try:
        seconds = metadata.patience(machine, path)
        facts = {name: metadata.get(machine, "instance/" + key, seconds) or "" for name, key in _INSTANCE_KEYS}
    except Unreachable:
        if not machine["NODE_NAME"]:
            raise metadata.unreachable(machine) from None
        facts = {name: machine[name] for name, _ in _INSTANCE_KEYS}
    if machine["NETWORK_MODE"] == "routes":  # the master gives the node its range
        facts["POD_CIDR"] = ""
    facts["MTU"] = re.findall(r" mtu (\d+)", run(["ip", "-o", "link", "show", _default_interface()]).output)[0]
    # The stub of systemd-resolved listens on loopback, which in a pod is the pod's own.
    has_stub = re.search(r"(?m)^nameserver 127\.0\.0\.53", read_text(machine.path("/etc/resolv.conf")))
    facts["RESOLV_CONF"] = "/run/systemd/resolve/resolv.conf" if has_stub else "/etc/resolv.conf"
    facts["RESERVATION"] = reservation.for_this_machine(machine["RESERVED_BY_DEFAULT"].split())
    write_file(path, "".join("{}='{}'\n".format(name, value.strip()) for name, value in sorted(facts.items())))
    machine.refresh()


def _default_interface() -> str:
    match = re.search(r"(?m)^default .*dev (\S+)", run(["ip", "-4", "route", "show"]).output)
    return match.group(1) if match else ""


def check_master_address(machine: Machine) -> None:
    if machine.is_master and machine["NODE_ADDRESS"] != machine["MASTER_ADDRESS"]:
        message = "this machine is at {NODE_ADDRESS}, but was built for master.address {MASTER_ADDRESS}"
        raise Failure("master-address-mismatch", message.format(**machine.settings))


def set_host_name(machine: Machine) -> None:
    if socket.gethostname() != machine["NODE_NAME"]:
        require(["hostname", machine["NODE_NAME"]], "host-setup-failed", "cannot set the host name")
