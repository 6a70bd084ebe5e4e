"""Installs the static pod of kube-proxy, which a release holds back until its image is loaded."""

from ..base.machine import MANIFESTS, Machine
from ..base.records import Record
from ..base.system import Failure, read_bytes, remove
from ..clients.containers import containers_of, runtime_of
from ..clients.web import Client, Unreachable
from . import images
from .install import put

MANIFEST = MANIFESTS + "/kube-proxy.manifest"


def install(machine: Machine) -> None:
    held = read_bytes(machine.settings_file("kube-proxy.manifest"))
    if held is None:
        remove(machine.path(MANIFEST))
    else:
        images.load_postponed(machine)
        put(machine, MANIFEST, held, 0o644)


def await_pod(machine: Machine) -> None:
    seconds = machine.number("DEADLINE_PODS")
    if not machine.clock.wait_until(seconds, lambda: is_up(machine), 1):
        raise Failure("kube-proxy-down", "its pod has not come up in {} s".format(seconds))


def is_up(machine: Machine) -> bool:
    """It cannot answer before this machine has joined, which is not for this job to wait for."""
    pod = next((pod for pod in machine.pods if pod.manifest == MANIFEST), None)
    try:
        if pod and pod.probe and Record(machine, "kube-join").state == "done":
            return bool(Client(pod.probe).request("GET", "", timeout=2))
        return not pod or bool(containers_of(machine, runtime_of(machine), pod))
    except Unreachable:
        return False
