"""Deletes the Nodes whose instances are gone.

A master may not ask the Compute Engine API, so it asks Compute Engine's DNS, which has a name for each instance.
"""

import socket
import time

from ..base.system import log
from ..clients.kube import Api
from .identity import Identity
from .node import LEASES, NODES
from .node_controller import kubelet_is_reachable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SILENT_SECONDS = 120


def is_in_dns(project: str, zone: str, name: str) -> "bool | None":
    """None if the resolver fails."""
    try:
        socket.getaddrinfo("{}.{}.c.{}.internal.".format(name, zone, project), None, socket.AF_INET)
    except socket.gaierror as error:
        return False if error.errno == socket.EAI_NONAME else None
    return True


def remove_lost(api: Api, master: Identity, now: float) -> None:
    limit = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(now - _SILENT_SECONDS))
    leases = api.items(LEASES, limit="200")
    for name in [lease["metadata"]["name"] for lease in leases if (lease["spec"].get("renewTime") or "") < limit]:
        node = api.attempt("GET", NODES + "/" + name)
        if node and _is_lost(node, master):
            log("deleting the Node {}, whose instance is gone".format(name))
            api.attempt("DELETE", NODES + "/" + name, {"preconditions": {"uid": node["metadata"]["uid"]}})


def _is_lost(node: "Any", master: Identity) -> bool:
    # A Node without a provider id is from a release that had one zone.
    provider_id = node["spec"].get("providerID") or "/".join(
        ["gce:/", master.project, master.zone, node["metadata"]["name"]]
    )
    parts = provider_id.split("/")
    return bool(
        "trustygen.io/pool" in (node["metadata"].get("labels") or {})
        and len(parts) == 5
        and parts[:3] == ["gce:", "", master.project]
        and is_in_dns(*parts[2:]) is False
        and is_in_dns(master.project, master.zone, master.name)  # or the resolver is not Google's
        and not kubelet_is_reachable(node)
    )
