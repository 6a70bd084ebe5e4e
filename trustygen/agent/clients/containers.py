"""The containers of this machine's static pods, in whichever runtime it has."""

import threading

from ..base.machine import Machine, StaticPod
from ..base.records import plan_restart
from .containerd import Containerd
from .docker import Docker
from .runtime import Container, Runtime


def runtime_of(machine: Machine) -> Runtime:
    socket_path, timeout = machine.path(machine["RUNTIME_SOCKET"]), machine.number("MONITOR_TIMEOUT")
    return Docker(socket_path, timeout) if machine["RUNTIME"] == "docker" else Containerd(socket_path, timeout)


def restart_pods(machine: Machine, *names: str) -> None:
    """kubelet starts new containers for the static pods that this stops."""
    pods = [pod for pod in machine.pods if pod.name in names]
    stop_pods(machine, runtime_of(machine), pods, machine.number("MONITOR_KILL_AFTER"))


def mirror_name(machine: Machine, pod: StaticPod) -> str:
    """What kubelet calls a static pod."""
    return "{}-{}".format(pod.name, machine["NODE_NAME"])


def containers_of(machine: Machine, runtime: Runtime, pod: StaticPod) -> "list[Container]":
    """The runs of the pod that the latest manifest made, newest first."""
    found = sorted(runtime.containers(pod.namespace, mirror_name(machine, pod)), key=lambda run: -run.created)
    return [container for container in found if container.pod_uid == found[0].pod_uid]


def stop_pods(machine: Machine, runtime: Runtime, pods: "list[StaticPod]", grace_seconds: int) -> int:
    """Stop their containers side by side, wait until they have ended, and count them. Those exits are no crashes."""
    running = [(pod, run) for pod in pods for run in containers_of(machine, runtime, pod) if run.state == "running"]
    for pod, run in running:
        plan_restart(machine, pod.name, run.id)
    threads = [threading.Thread(target=runtime.stop, args=(run.id, grace_seconds)) for _, run in running]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return len(running)
