"""Keeps this machine's own Node object as the release describes it."""

import json
import shlex

from ..base.machine import SETTINGS, Machine
from ..base.releases import Release
from ..base.system import to_text
from ..clients import metadata
from ..clients.kube import Api

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The labels and taints that the last release gave, so that those of other origin are left alone.
DECLARED = "trustygen.io/declared"
# A node may not change its own taints. It asks the master with a label, and names them in an annotation.
TAINTS_WANTED = "trustygen.io/taints-wanted"
# The master sets it to the node's boot id while it cannot reach the node's kubelet.
UNREACHABLE = "trustygen.io/kubelet-unreachable"
# The boot at whose end the node cordoned itself.
SHUT_DOWN = "trustygen.io/shut-down"
# A node may not delete its Node. With this label it asks the master to, and then registers afresh.
SUPERSEDED = "trustygen.io/superseded"
# The podCIDR, if it is ours and no controller's.
_POD_RANGE = "trustygen.io/pod-range"
RETIRING = "trustygen.io/retiring"  # a label: the id of the instance that a rollout removes
MASTER_LABEL = "node-role.kubernetes.io/control-plane"
NODES = "/api/v1/nodes"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
_FIRST_MINOR_WITH_TAINTS = 6


def declared_by(release: Release) -> "dict[str, list[str]]":
    """The labels and taints on kubelet's command line, which it applies only when it first registers."""
    words = shlex.split(to_text(release.content(SETTINGS + "/kubelet.command") or b""), comments=True)

    def values(flag: str) -> "list[str]":
        lists = (word.partition("=")[2] for word in words if word.startswith(flag + "="))
        return sorted(item for text in lists for item in text.split(",") if item)

    return {"labels": values("--node-labels"), "taints": values("--register-with-taints")}


def parse_taint(text: str) -> "dict[str, str]":
    pair, _, effect = text.rpartition(":")
    key, _, value = pair.partition("=")
    return {"key": key, "value": value, "effect": effect}


def node_patch(node: "Any", wanted: "dict[str, list[str]]", earlier: "dict[str, list[str]]") -> "Any":
    """The merge patch that takes the Node from its last declaration to `wanted`; None if it is there.

    `earlier` stands in where the Node has no declaration yet.
    """
    annotations = node["metadata"].get("annotations") or {}
    declaration = json.dumps(wanted, sort_keys=True)
    if annotations.get(DECLARED) == declaration:
        return None
    earlier = json.loads(annotations.get(DECLARED, "null")) or earlier
    labels = {label.partition("=")[0]: None for label in earlier["labels"]}  # type: dict[str, str | None]
    labels.update((key, value) for key, _, value in (label.partition("=") for label in wanted["labels"]))
    notes = {DECLARED: declaration}
    if wanted["taints"] != earlier["taints"]:
        unanswered = json.loads(annotations.get(TAINTS_WANTED, "{}"))
        gone = sorted(set(earlier["taints"] + unanswered.get("remove", [])) - set(wanted["taints"]))
        labels[TAINTS_WANTED], notes[TAINTS_WANTED] = "", json.dumps({"add": wanted["taints"], "remove": gone})
    return {"metadata": {"labels": labels, "annotations": notes}}


def fetch(machine: Machine, api: Api) -> "Any":
    """This machine's Node. None if it does not exist."""
    path = "{}/{}".format(NODES, machine["NODE_NAME"])
    # From the API server's cache, as thousands of nodes may ask; but a miss is checked.
    return api.attempt("GET", path + "?resourceVersion=0") or api.attempt("GET", path)


def is_superseded(machine: Machine, node: "Any") -> bool:
    """Whether it is the Node of an earlier instance of this name, and cannot serve this one."""
    pod_range = node["spec"].get("podCIDR")  # which cannot change
    if pod_range and (node["metadata"].get("annotations") or {}).get(_POD_RANGE) == pod_range != machine["POD_CIDR"]:
        return True
    retiring = (node["metadata"].get("labels") or {}).get(RETIRING)
    return bool(retiring) and not machine.is_master and retiring != (metadata.get(machine, "instance/id") or retiring)


def reconcile(machine: Machine, node: "Any") -> None:
    """Bring the Node up to date."""
    api, path = Api.as_kubelet(machine), "{}/{}".format(NODES, machine["NODE_NAME"])
    annotations = node["metadata"].get("annotations") or {}
    if is_superseded(machine, node):
        # With the UID, the label cannot land on the next Node of this name.
        api.attempt("PATCH", path, {"metadata": {"uid": node["metadata"]["uid"], "labels": {SUPERSEDED: ""}}})
        return
    current, previous = (Release.named_in(machine, name) for name in ("current", "previous"))
    patch = node_patch(node, declared_by(current), declared_by(previous if previous.is_kept else current))
    if patch:
        api.send("PATCH", path, patch)
    if annotations.get(SHUT_DOWN, machine.boot_id) != machine.boot_id:
        api.send("PATCH", path, {"metadata": {"annotations": {SHUT_DOWN: None}}, "spec": {"unschedulable": None}})
    own = machine["POD_CIDR"] if machine["CNI"] == "none" else ""
    if own and node["spec"].get("podCIDR", own) == own and annotations.get(_POD_RANGE) != own:
        api.send("PATCH", path, {"metadata": {"annotations": {_POD_RANGE: own}}, "spec": {"podCIDR": own}})
    if machine.is_master and MASTER_LABEL not in node["metadata"]["labels"]:
        label_master(machine)


def label_master(machine: Machine) -> "Any":
    """kubelet may not give itself this label. Returns the Node."""
    spec = {} if machine.minor >= _FIRST_MINOR_WITH_TAINTS else {"unschedulable": True}
    patch = {"metadata": {"labels": {MASTER_LABEL: ""}}, "spec": spec}
    return Api.as_admin(machine).send("PATCH", "{}/{}".format(NODES, machine["NODE_NAME"]), patch)


def ready_condition(node: "Any") -> "Any":
    """Empty if the Node has none."""
    return next((item for item in node.get("status", {}).get("conditions") or [] if item["type"] == "Ready"), {})


def internal_address(node: "Any") -> str:
    addresses = node.get("status", {}).get("addresses") or []
    return next((str(item["address"]) for item in addresses if item["type"] == "InternalIP"), "")
