"""Ends a Spot machine's pods in good order, in the 30 seconds that Google gives it."""

from ..base.machine import Machine
from ..base.system import log
from ..clients.kube import Api
from .node import NODES, SHUT_DOWN

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_GRACE_SECONDS = 25


def end_pods(machine: Machine) -> None:
    """Deleting them runs their hooks, takes them out of Services, and lets their controllers start others at once."""
    api, name, deadline = Api.as_kubelet(machine), machine["NODE_NAME"], machine.clock.uptime() + _GRACE_SECONDS

    def movable_pods() -> "list[Any]":
        return [pod for pod in api.items("/api/v1/pods", fieldSelector="spec.nodeName=" + name) if _must_move(pod)]

    if not api.send("GET", NODES + "/" + name)["spec"].get("unschedulable"):
        patch = {"metadata": {"annotations": {SHUT_DOWN: machine.boot_id}}, "spec": {"unschedulable": True}}
        api.send("PATCH", NODES + "/" + name, patch)
    for pod in movable_pods():
        path = "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])
        log("deleting " + path)
        grace = min(_GRACE_SECONDS, pod["spec"].get("terminationGracePeriodSeconds", _GRACE_SECONDS))
        api.attempt("DELETE", path, {"gracePeriodSeconds": grace})
    while machine.clock.uptime() < deadline and movable_pods():
        machine.clock.sleep(1)


def _must_move(pod: "Any") -> bool:
    """Static pods and those of DaemonSets serve the others to the end."""
    owners = {owner["kind"] for owner in pod["metadata"].get("ownerReferences") or []}
    is_static = "kubernetes.io/config.mirror" in (pod["metadata"].get("annotations") or {})
    return not (is_static or "DaemonSet" in owners or pod["status"].get("phase") in ("Succeeded", "Failed"))
