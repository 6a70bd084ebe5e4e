"""What a master does for all Nodes: it changes their taints, tries their kubelets, and deletes superseded ones."""

import json

from ..base.system import log
from ..clients.kube import Api, ApiError
from ..clients.web import Client, Unreachable
from .node import NODES, SUPERSEDED, TAINTS_WANTED, UNREACHABLE, internal_address, parse_taint, ready_condition

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_NODES_PER_ROUND = "10"
_CONNECT_SECONDS = 3


def apply_taints(api: Api) -> None:
    """This gives a node little new power: it chose its taints when it registered."""
    for node in _labelled(api, TAINTS_WANTED):
        metadata = {
            "resourceVersion": node["metadata"]["resourceVersion"],
            "labels": {TAINTS_WANTED: None},
            "annotations": {TAINTS_WANTED: None},
        }
        try:
            request = json.loads(node["metadata"]["annotations"][TAINTS_WANTED])
            taints = changed_taints(node["spec"].get("taints") or [], request["add"], request["remove"])
            api.attempt("PATCH", _path(node), {"metadata": metadata, "spec": {"taints": taints}})
        except (ApiError, AttributeError, KeyError, TypeError, ValueError):
            continue  # one node's malformed request must not hold the others'


def changed_taints(taints: "list[Any]", add: "list[str]", remove: "list[str]") -> "list[Any]":
    replaced = {(taint["key"], taint["effect"]) for taint in map(parse_taint, add + remove)}
    return [taint for taint in taints if (taint["key"], taint["effect"]) not in replaced] + list(map(parse_taint, add))


def delete_superseded(api: Api) -> None:
    """Their pods go too: the new Node would inherit them, with addresses and settings from the former pod range."""
    for node in _labelled(api, SUPERSEDED):
        name = node["metadata"]["name"]
        pods = [pod["metadata"] for pod in api.items("/api/v1/pods", fieldSelector="spec.nodeName=" + name)]
        if not api.attempt("DELETE", _path(node), {"preconditions": {"uid": node["metadata"]["uid"]}}):
            continue
        log("deleted the Node {}, which an earlier instance had registered".format(name))
        for pod in pods:
            path = "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod)
            api.attempt("DELETE", path, {"preconditions": {"uid": pod["uid"]}})


def requeue_dns_pods(api: Api) -> None:
    """An older scheduler leaves a pod that waits for a second machine for minutes, unless the pod itself changes."""
    pods = "/api/v1/namespaces/kube-system/pods"
    for pod in api.items(pods, labelSelector="k8s-app=kube-dns", fieldSelector="spec.nodeName="):
        nodes = api.page(NODES, {"limit": _NODES_PER_ROUND})[0]
        annotations = {"trustygen.io/untainted-nodes": str(sum(not node["spec"].get("taints") for node in nodes))}
        api.attempt("PATCH", pods + "/" + pod["metadata"]["name"], {"metadata": {"annotations": annotations}})


class KubeletProber:
    """Goes round the Nodes a few at a time, and labels those that say Ready while their kubelet is out of reach."""

    def __init__(self) -> None:
        self._next_page = ""

    def probe_some(self, api: Api) -> None:
        query, self._next_page = {"limit": _NODES_PER_ROUND, "continue": self._next_page}, ""  # a token may expire
        nodes, self._next_page = api.page(NODES, query)
        marked = _labelled(api, UNREACHABLE)[: int(_NODES_PER_ROUND)]
        for path, node in sorted({_path(node): node for node in nodes + marked}.items()):
            is_ready = ready_condition(node).get("status") == "True"
            is_cut_off = is_ready and internal_address(node) and not kubelet_is_reachable(node)
            mark = node["status"]["nodeInfo"]["bootID"] if is_cut_off else None
            if mark != (node["metadata"].get("labels") or {}).get(UNREACHABLE):
                api.attempt("PATCH", path, {"metadata": {"labels": {UNREACHABLE: mark}}})


def kubelet_answers(address: str, port: object) -> bool:
    """A connection will do: the request has no credentials, and kubelet may still lack its certificate."""
    try:
        Client("https://{}:{}".format(address, port)).request("GET", "/", timeout=_CONNECT_SECONDS)
    except Unreachable as error:
        return error.connected
    return True


def kubelet_is_reachable(node: "Any") -> bool:
    address = internal_address(node)
    return bool(address) and kubelet_answers(address, node["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"])


def _labelled(api: Api, label: str) -> "list[Any]":
    return api.page(NODES, {"labelSelector": label, "resourceVersion": "0"})[0]


def _path(node: "Any") -> str:
    return "{}/{}".format(NODES, node["metadata"]["name"])
