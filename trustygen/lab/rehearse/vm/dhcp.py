"""A DHCP server for one virtual machine, with the lease that Compute Engine gives."""

from __future__ import annotations

from ipaddress import IPv4Network

from trustygen.lab.localcloud.machines import Machine
from trustygen.lab.rehearse.settings import SEARCH_DOMAINS, Settings
from trustygen.lab.rehearse.tools import tool


def dnsmasq_command(settings: Settings, machine: Machine, tap: str) -> list[str]:
    address, gateway = machine.address, machine.gateway
    options = {
        "netmask": "255.255.255.255",
        "router": gateway,
        "classless-static-route": f"{gateway}/32,0.0.0.0,0.0.0.0/0,{gateway}",
        "mtu": machine.mtu,
        "dns-server": settings.metadata_address,
        "domain-name": SEARCH_DOMAINS[0],
        "domain-search": ",".join(SEARCH_DOMAINS),
        "12": machine.name,  # the host name
    }
    return [
        # --no-daemon also keeps its user, without which it would not die with the hub.
        *(tool("dnsmasq"), "--no-daemon", "--conf-file=/dev/null", "--port=0", "--leasefile-ro", "--no-ping"),
        *(f"--interface={tap}", "--except-interface=lo", "--bind-interfaces", "--dhcp-authoritative"),
        f"--dhcp-range={address},{address},{IPv4Network(settings.nodes).netmask},24h",
        # cloud-init's first request and the system's have different client ids, and must get the one address.
        "--dhcp-ignore-clid",
        *(
            f"--dhcp-option-force={'' if name.isdigit() else 'option:'}{name},{value}"
            for name, value in options.items()
        ),
    ]
