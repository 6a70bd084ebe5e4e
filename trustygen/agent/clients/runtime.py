"""What the agent asks of a container runtime."""

from abc import ABCMeta, abstractmethod

from .web import Unreachable

POD_NAME, POD_NAMESPACE, POD_UID = ("io.kubernetes.pod." + name for name in ("name", "namespace", "uid"))


class RuntimeBroken(Unreachable):
    """The runtime runs, and says that it cannot serve Kubernetes. Waiting will not help."""


class Container:
    """One run of one container of a pod."""

    def __init__(self, identity: str, pod_uid: str, name: str, attempt: int, state: str, created: float) -> None:
        self.id, self.pod_uid, self.name, self.attempt = identity, pod_uid, name, attempt
        self.state = state  # running, exited or unknown
        self.created = created  # Unix time
        self.image = ""
        self.exit_code = 0
        self.error = ""  # why the runtime could not start it
        self.log_path = ""


class Runtime(metaclass=ABCMeta):
    """Every method but `answers` raises Unreachable when the runtime does not answer."""

    def __init__(self, socket_path: str, timeout: float) -> None:
        self.socket_path, self.timeout = socket_path, timeout

    @abstractmethod
    def check(self, timeout: float) -> None:
        """List containers: a runtime that hangs may still tell its version."""

    def answers(self, timeout: float) -> bool:
        try:
            self.check(timeout)
        except Unreachable:
            return False
        return True

    @abstractmethod
    def containers(self, namespace: str, pod: str) -> "list[Container]":
        """Every run that the runtime still holds of that pod's containers."""

    @abstractmethod
    def log(self, container: Container) -> str:
        """The end of its output."""

    @abstractmethod
    def pid(self, container_id: str) -> int:
        """Its main process."""

    @abstractmethod
    def stop(self, container_id: str, grace_seconds: int) -> None:
        """SIGTERM, then SIGKILL. kubelet starts the next run."""

    @abstractmethod
    def remove_image(self, image: str) -> None:
        """Remove an image under all its names, and the containers made from it, which would keep its layers."""

    def remove_dead_sandboxes(self) -> None:  # noqa: B027 (with Docker they are containers like any other)
        """They keep the layers of the sandbox image."""
