"""The operating systems and Kubernetes versions that trustygen builds for."""

from __future__ import annotations

from typing import Literal, NamedTuple

Role = Literal["master", "node"]
Init = Literal["upstart", "systemd"]
Runtime = Literal["docker", "containerd"]


class Version(NamedTuple):
    """A Kubernetes 1.x release."""

    minor: int
    patch: int

    @property
    def series(self) -> str:
        return f"1.{self.minor}"

    @property
    def number(self) -> str:
        """The version with no leading v, such as 1.34.2."""
        return f"1.{self.minor}.{self.patch}"

    def __str__(self) -> str:
        return f"v{self.number}"


class OperatingSystem(NamedTuple):
    name: str
    init: Init
    default_runtime: Runtime
    default_minor: int
    # A public Compute Engine image that runs cloud-init, where there is one.
    default_image: str | None


# The range that the built-in manifests serve. A user's own saltbase tree may be older.
OLDEST_MINOR = 17
NEWEST_MINOR = 37
LAST_MINOR_WITH_DOCKER = 23
LAST_MINOR_WITH_SALTBASE = 9

DEFAULT_MAX_PODS = 110  # kubelet's own, in every version
# For running a Kubernetes binary on this computer: some versions look for a cloud's metadata server as they start.
NO_CLOUD_PROBES = {"AWS_EC2_METADATA_DISABLED": "true", "GCE_METADATA_HOST": "127.0.0.1:9"}

_UBUNTU = "projects/ubuntu-os-cloud/global/images/family"
OPERATING_SYSTEMS = {
    system.name: system
    for system in (
        OperatingSystem("trusty", "upstart", "docker", LAST_MINOR_WITH_DOCKER, None),
        OperatingSystem("jammy", "systemd", "containerd", 34, f"{_UBUNTU}/ubuntu-2204-lts"),
        OperatingSystem("noble", "systemd", "containerd", 34, f"{_UBUNTU}/ubuntu-2404-lts-amd64"),
        OperatingSystem("bookworm", "systemd", "containerd", 34, None),
        OperatingSystem("trixie", "systemd", "containerd", 34, None),
    )
}
