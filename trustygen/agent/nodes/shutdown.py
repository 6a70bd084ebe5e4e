"""Ends a Spot machine's pods in good order, in the 30 seconds that Google gives it."""

import os

from ..base.machine import RUN, Machine
from ..base.system import lock, log, write_file
from ..clients.init_system import init_system
from ..clients.kube import Api
from .node import NODES, SHUT_DOWN

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_ENDED = RUN + "/pods-ended"
_GRACE_SECONDS = 25


def end_pods_at_shutdown(machine: Machine) -> None:
    """Runs before kubelet or the runtime stops, and holds it while the pods end. A mere restart passes."""
    if not init_system(machine).is_shutting_down():
        return
    with lock(machine.path(RUN, "shutdown")):  # upstart runs this once for each job that it holds
        if not os.path.exists(machine.path(_ENDED)):
            write_file(machine.path(_ENDED), "")
            end_pods(machine)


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
