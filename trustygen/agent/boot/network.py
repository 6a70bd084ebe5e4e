"""Pod networking from the machine's alias range, with no cloud provider."""

from ..base.machine import Machine
from ..base.system import Failure, read_text, remove, require, run, write_file
from ..clients import metadata
from ..clients.init_system import init_system

_GUEST_AGENTS = ("google-guest-agent", "google-network-daemon", "google-ip-forwarding-daemon")
_RULES = """*filter
:TRUSTYGEN-FORWARD - [0:0]
:TRUSTYGEN-ALLOW - [0:0]
{metadata}-A TRUSTYGEN-ALLOW -s {pods} -j ACCEPT
-A TRUSTYGEN-ALLOW -d {pods} -j ACCEPT
COMMIT
*nat
:TRUSTYGEN-MASQUERADE - [0:0]
-A TRUSTYGEN-MASQUERADE -d {pods} -j RETURN
-A TRUSTYGEN-MASQUERADE -d {nodes} -j RETURN
-A TRUSTYGEN-MASQUERADE -s {own} -j MASQUERADE
COMMIT
"""
_JUMPS = (
    ("filter", "-I", "FORWARD", "TRUSTYGEN-FORWARD"),
    ("filter", "-A", "FORWARD", "TRUSTYGEN-ALLOW"),
    ("nat", "-A", "POSTROUTING", "TRUSTYGEN-MASQUERADE"),
)


def has_alias_range(machine: Machine) -> bool:
    """Otherwise the master gives the node its range, and kubelet's kubenet plugin does the rest."""
    return machine["NETWORK_MODE"] != "routes"


def cni_config(machine: Machine) -> str:
    """Empty where the pod network is an add-on's."""
    template = read_text(machine.settings_file("cni.json"))
    return template.replace("@MTU@", machine["MTU"]).replace("@POD_CIDR@", machine["POD_CIDR"])


def write_cni_config(machine: Machine) -> None:
    if not machine["POD_CIDR"]:
        raise Failure("pod-range-missing", "the first network interface has no alias IP range for pods")
    if cni_config(machine):
        write_file(machine.path(machine["CNI_CONFIG"]), cni_config(machine))
    else:
        remove(machine.path(machine["CNI_CONFIG"]))


def claim_pod_range(machine: Machine) -> None:
    """Google's guest agent takes the whole range for the machine itself, until it has read our setting."""
    pod_range = machine["POD_CIDR"]
    local_route = ["table", "local", pod_range, "type", "local"]
    if run(["ip", "route", "show"] + local_route).output:
        _restart_guest_agent(machine)
        run(["ip", "route", "flush"] + local_route)
    if cni_config(machine):
        # Else a packet for an unused address bounces between this machine and the network.
        command = ["ip", "route", "replace", "unreachable", pod_range]
        require(command, "host-setup-failed", "cannot route the pod range " + pod_range)
    else:
        run(["ip", "route", "del", "unreachable", pod_range])


def _restart_guest_agent(machine: Machine) -> None:
    """Each generation of it has its own way of reading its settings again."""
    for command in (["google_instance_setup"], ["ggactl_plugin", "coreplugin", "restart"]):
        run(command, 60, capture=False)
    init = init_system(machine)
    for name in filter(init.main_pid, _GUEST_AGENTS):
        init.restart(name)


def set_firewall(machine: Machine) -> None:
    """Our chains are replaced in one step. Which ports the machine shows is left to the network's firewall."""
    ranges = {"pods": machine["POD_RANGE"], "nodes": machine["NODE_RANGE"]}
    rules = _RULES.format(metadata=_metadata_rules(machine), own=machine["POD_CIDR"] or ranges["pods"], **ranges)
    if not replace_chains(machine, "iptables", rules, _JUMPS):
        raise Failure("host-setup-failed", "iptables refuses our rules")


def replace_chains(machine: Machine, program: str, rules: str, jumps: "tuple[tuple[str, ...], ...]") -> bool:
    """Whether the rules are in force. Each jump is a table, -I or -A, a built-in chain, and one of ours."""

    def apply() -> bool:
        return run([program + "-restore", "--noflush"], stdin=rules.encode(), capture=False).ok and all(
            run([program, "-w", "-t", table, "-C", chain, "-j", target]).ok
            or run([program, "-w", "-t", table, place, chain, "-j", target], capture=False).ok
            for table, place, chain, target in jumps
        )

    return machine.clock.wait_until(5, apply)


def _metadata_rules(machine: Machine) -> str:
    """Pods may use the metadata server as their resolver. Anything more would show them the cluster's secrets."""
    if machine["POD_METADATA_ACCESS"] == "true":
        return ""
    known = run(["getent", "ahostsv4", metadata.client().host], 3).output.splitlines()
    return "".join(
        "-A TRUSTYGEN-FORWARD -d {} {}\n".format(address, rule)
        for address in sorted({"169.254.169.254"} | {line.split()[0] for line in known})
        for rule in ("-p udp --dport 53 -j ACCEPT", "-p tcp --dport 53 -j ACCEPT", "-j REJECT")
    )
