"""The operating systems and Kubernetes versions that trustygen builds for, and what differs between the versions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

Role = Literal["master", "node"]
Init = Literal["upstart", "systemd"]
Runtime = Literal["docker", "containerd"]


# The range that the built-in manifests serve. A user's own saltbase tree may be older.
OLDEST_MINOR = 17
NEWEST_MINOR = 37
# Limits that messages name.
LAST_MINOR_WITH_SALTBASE = 9
FIRST_MINOR_WITH_CGROUP_V2 = 19
LAST_MINOR_WITH_DOCKER = 23


@dataclass(frozen=True)
class _Minors:
    """A predicate of Version that is true from one minor until another, both included."""

    since: int = 0
    until: float = float("inf")

    def __get__(self, version: Version | None, owner: type) -> bool:
        return version is not None and self.since <= version.minor <= self.until


@dataclass(frozen=True, order=True)
class Version:
    """A Kubernetes 1.x release. Code asks its predicates, and does not compare `minor` with a number.

    Tables that give a range to each of their rows, such as the default flags, stay with the code that reads them.
    """

    minor: int
    patch: int

    # The release as a whole
    has_saltbase = _Minors(until=LAST_MINOR_WITH_SALTBASE)
    is_modern = _Minors(since=OLDEST_MINOR)  # the built-in manifests serve it
    is_maintained = _Minors(since=NEWEST_MINOR - 2)  # Kubernetes mends only its newest three
    has_feature_gates = _Minors(since=4)
    has_cloud_providers = _Minors(until=30)
    has_split_conda_packages = _Minors(since=17)  # earlier, conda-forge has one package for all of Kubernetes

    # The control plane and kubectl
    has_sound_server_side_apply = _Minors(since=20)
    has_policy_v1 = _Minors(since=22)
    has_underscored_flags = _Minors(until=22)
    allows_skew_of_three = _Minors(since=28)
    has_longer_node_grace = _Minors(since=32)
    kubectl_retries_json_as_yaml = _Minors(since=33)
    allows_any_service_range = _Minors(since=34)

    # kubelet
    can_label_node = _Minors(since=2)
    has_kubenet = _Minors(since=2, until=23)
    can_taint_node = _Minors(since=6)
    has_cni_plugin_lists = _Minors(since=7)
    has_tls_bootstrap = _Minors(since=7)
    has_stable_node_labels = _Minors(since=14)
    restricts_node_labels = _Minors(since=16)
    names_scheduler_predicates = _Minors(until=17)
    supports_cgroup_v2 = _Minors(since=FIRST_MINOR_WITH_CGROUP_V2)
    supports_docker = _Minors(until=LAST_MINOR_WITH_DOCKER)
    has_container_runtime_flag = _Minors(until=26)
    needs_pause_image_flag = _Minors(until=26)  # later, the runtime tells kubelet which image to keep
    refuses_cgroup_v1 = _Minors(since=35)

    # kubelet's logins to registries
    needs_registry_login_file = _Minors(since=OLDEST_MINOR, until=17)  # its built-in provider lacks pkg.dev
    can_replace_cloud_credentials = _Minors(since=23)
    enables_cloud_credentials = _Minors(until=28)
    gates_credential_providers = _Minors(until=23)
    has_credential_providers_v1 = _Minors(since=26)

    # Pods
    checks_pod_os = _Minors(since=23)
    allows_static_pod_os = _Minors(since=25)
    has_sidecars = _Minors(since=28)
    enables_sidecars = _Minors(since=29)
    has_container_restart_rules = _Minors(since=34)
    enables_container_restart_rules = _Minors(since=35)
    enables_pod_level_resources = _Minors(since=34)
    has_known_safe_sysctls = _Minors(until=34)

    # kube-proxy
    has_proxy_image = _Minors(since=2)
    has_proxy_health_port = _Minors(since=7)
    # 1.9 writes route_localnet even when it is set already, and exits if it cannot. Those in between are untried.
    has_unprivileged_proxy = _Minors(since=17)
    has_userspace_proxy = _Minors(until=25)
    needs_route_localnet = _Minors(until=25)
    has_nftables_proxy = _Minors(since=29)
    has_proxy_livez = _Minors(since=29)  # the oldest binary in which it was seen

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
