"""What one machine sees on the metadata server. Dicts and lists are folders; a tuple is a value of several lines."""

from __future__ import annotations

import re
from typing import Any

from trustygen.lab.localcloud.iam import PROJECT_NUMBER
from trustygen.lab.localcloud.machines import Machine
from trustygen.lab.localcloud.messages import HttpError


class _Verbatim(dict[str, Any]):
    """A folder whose names are data, and so keep their spelling in JSON."""


def tree_of(machine: Machine) -> dict[str, Any]:
    account = {"aliases": ("default",), "email": machine.service_account, "scopes": tuple(machine.scopes)}
    interface = {
        "access-configs": [],
        "forwarded-ips": list(machine.forwarded_addresses),
        "gateway": machine.gateway,
        "ip": machine.address,
        "ip-aliases": [machine.alias_range] if machine.alias_range else [],
        "mac": machine.mac_address,
        "mtu": machine.mtu,
        "network": f"projects/{PROJECT_NUMBER}/networks/default",
    }
    return {
        "instance": {
            "attributes": _Verbatim(machine.metadata),
            "disks": [
                {"device-name": name, "index": index, "mode": "READ_WRITE", "type": "PERSISTENT"}
                for index, name in enumerate(machine.disks)
            ],
            "hostname": machine.hostname,
            "id": machine.id,
            "machine-type": f"projects/{PROJECT_NUMBER}/machineTypes/{machine.machine_type}",
            "name": machine.name,
            "network-interfaces": [interface],
            "service-accounts": _Verbatim(
                {"default": account, machine.service_account: account} if machine.service_account else {}
            ),
            "zone": f"projects/{PROJECT_NUMBER}/zones/{machine.zone}",
        },
        "project": {
            "attributes": _Verbatim(),
            "numeric-project-id": int(PROJECT_NUMBER),
            "project-id": machine.project,
        },
    }


def find(tree: Any, path: str) -> Any:
    for name in filter(None, path.split("/")):
        if name not in _entries(tree):
            raise HttpError(404, "notFound", "Not found.")
        tree = _entries(tree)[name]
    if path.endswith("/") and not isinstance(tree, dict | list):
        raise HttpError(404, "notFound", "Not found.")
    return tree


def listing(folder: Any) -> str:
    entries = sorted(_entries(folder).items())
    return "".join(f"{name}/\n" if isinstance(value, dict | list) else f"{name}\n" for name, value in entries)


def as_json(value: Any) -> Any:
    """A value as the server gives it in JSON, where Google's own names are in camel case."""
    if isinstance(value, _Verbatim):
        return {name: as_json(item) for name, item in value.items()}
    if isinstance(value, dict):
        return {re.sub("-(.)", lambda dash: dash[1].upper(), name): as_json(item) for name, item in value.items()}
    return [as_json(item) for item in value] if isinstance(value, list) else value


def _entries(value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        return {str(index): item for index, item in enumerate(value)}
    return value if isinstance(value, dict) else {}
