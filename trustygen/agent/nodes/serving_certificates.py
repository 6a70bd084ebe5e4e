"""Approves a kubelet's request for a serving certificate, if it names only that node and its address."""

import base64
import ipaddress

from ..base import x509
from ..base.machine import PKI, Machine
from ..base.system import log, read_text, to_text
from ..clients.kube import Api
from .node import NODES, internal_address

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SIGNER = "kubernetes.io/kubelet-serving"
_USAGES = {"digital signature", "key encipherment", "server auth"}
_FIRST_MINOR_WITH_SIGNERS = 19
_NODE_USER = "system:node:"


def approve_requests(machine: Machine, api: Api) -> None:
    has_signers = machine.minor >= _FIRST_MINOR_WITH_SIGNERS
    path = "/apis/certificates.k8s.io/{}/certificatesigningrequests".format("v1" if has_signers else "v1beta1")
    for request in api.items(path, fieldSelector="spec.signerName=" + _SIGNER if has_signers else ""):
        spec = request["spec"]
        if request["status"].get("conditions") or "server auth" not in spec["usages"]:
            continue
        if not spec["username"].startswith(_NODE_USER):
            continue  # not a kubelet's: somebody else decides
        name = spec["username"][len(_NODE_USER) :]
        node = api.attempt("GET", "{}/{}".format(NODES, name))
        if node is None or not internal_address(node):
            continue  # it has not registered yet
        problem = objection(machine, spec, node) or _address_conflict(api, node)
        log("{} the serving certificate of {} {}".format("denying" if problem else "approving", name, problem))
        request["status"]["conditions"] = [
            {
                "type": "Denied" if problem else "Approved",
                "status": "True",
                "reason": "TrustygenNodeCheck",
                "message": problem or "it names only the node and its address",
            }
        ]
        api.attempt("PUT", "{}/{}/approval".format(path, request["metadata"]["name"]), request)


def objection(machine: Machine, spec: "Any", node: "Any") -> str:
    """Why the request must be denied; empty if it may be approved."""
    name, address = node["metadata"]["name"], internal_address(node)
    try:
        wanted = x509.requested_identity(to_text(base64.b64decode(spec["request"])))
        is_in_range = ipaddress.ip_address(address) in ipaddress.ip_network(machine["NODE_RANGE"])
    except ValueError:
        return "it cannot be read"
    if wanted.common_names != [_NODE_USER + name] or wanted.organizations != ["system:nodes"]:
        return "its subject is not the node's"
    if not set(spec["usages"]) <= _USAGES or wanted.has_other_extensions:
        return "it asks for more than serving"
    if wanted.has_other_names or not set(wanted.dns_names) <= {name} or not set(wanted.addresses) <= {address}:
        return "it names more than the node and its address"
    if not is_in_range:
        return "the node's address is outside network.nodes"
    # A node chooses its own name and address, and clients trust the same CA for the API server.
    api_server = x509.certified_identity(read_text(machine.path(PKI, "apiserver.crt")))
    if name != machine["NODE_NAME"] and (name in api_server.dns_names or address in api_server.addresses):
        return "it names the API server"
    return ""


def _address_conflict(api: Api, node: "Any") -> str:
    """Only a live Node counts: Compute Engine gives a deleted machine's address to a new one."""
    for other in api.items(NODES):
        conditions = other["status"].get("conditions") or []
        is_live = any(item["type"] == "Ready" and item["status"] != "Unknown" for item in conditions)
        if (
            is_live
            and other["metadata"]["uid"] != node["metadata"]["uid"]
            and internal_address(other) == internal_address(node)
        ):
            return "the node {} has that address".format(other["metadata"]["name"])
    return ""
