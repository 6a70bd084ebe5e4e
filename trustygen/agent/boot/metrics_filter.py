"""Closes the ports that `monitor.metrics` opens to all but the cluster, whatever the network's firewall lets in."""

from ..base.machine import Machine
from ..base.system import Failure, read_text
from .network import replace_chains

# RETURN, and not ACCEPT: the user's own rules still count.
_RULES = """*filter
:TRUSTYGEN-METRICS - [0:0]
:TRUSTYGEN-POD-METRICS - [0:0]
:TRUSTYGEN-CLUSTER-ONLY - [0:0]
{}-A TRUSTYGEN-CLUSTER-ONLY -i lo -j RETURN
-A TRUSTYGEN-CLUSTER-ONLY -j REJECT
COMMIT
"""
_JUMPS = (("filter", "-I", "INPUT", "TRUSTYGEN-METRICS"), ("filter", "-I", "FORWARD", "TRUSTYGEN-POD-METRICS"))
_PORT = "-A TRUSTYGEN-METRICS -p tcp --dport {} -j TRUSTYGEN-CLUSTER-ONLY\n"
_SOURCE = "-A TRUSTYGEN-CLUSTER-ONLY -s {} -j RETURN\n"
# The whole network can reach a pod's address. What comes through a Service was meant to be reached.
_POD_PORT = (
    "-A TRUSTYGEN-POD-METRICS -d {} -p tcp --syn --dport {} -m conntrack ! --ctstate DNAT -j TRUSTYGEN-CLUSTER-ONLY\n"
)


def close_to_outsiders(machine: Machine) -> None:
    """When the key is turned off the rules stay until the next boot, as the ports close only some time later."""
    if machine["MONITOR_METRICS"] != "true":
        return
    ports = "".join(map(_PORT.format, machine["METRICS_PORTS"].split()))
    sources = "".join(_SOURCE.format(machine[name]) for name in ("POD_RANGE", "NODE_RANGE"))
    of_pods = _POD_PORT.format(machine["POD_RANGE"], machine["DNS_METRICS_PORT"])
    is_closed = replace_chains(machine, "iptables", _RULES.format(ports + of_pods + sources), _JUMPS)
    # Go listens on IPv6 too when it is told 0.0.0.0. A kernel that cannot filter it matters only with a global address.
    scopes = [line.split()[3] for line in read_text(machine.path("/proc/net/if_inet6")).splitlines()]
    if scopes and not replace_chains(machine, "ip6tables", _RULES.format(ports), _JUMPS) and "00" in scopes:
        is_closed = False
    if not is_closed:
        raise Failure("host-setup-failed", "iptables or ip6tables refuses the rules for monitor.metrics")
