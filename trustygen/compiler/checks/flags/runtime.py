"""Checks Docker's and containerd's settings against each other and against kubelet's."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from trustygen.compiler import layout
from trustygen.compiler.checks.flags.names import UNKNOWN_CONFIG_KEY, UNKNOWN_FLAG
from trustygen.compiler.checks.flags.programs import config_origin, flag_origin
from trustygen.compiler.flagtables.catalog import runtime_options
from trustygen.compiler.nested import value_at
from trustygen.compiler.plan.daemons import CRI_PLUGIN
from trustygen.compiler.plan.model import Daemon, Plan
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding, Origin, did_you_mean, nearest

CGROUP_DRIVER = Code(
    "cgroup-driver",
    cause="kubelet and the runtime name different cgroup drivers, or one that the machine cannot have.",
    cure="Delete the setting: trustygen gives both the driver that suits the init system.",
)
RUNTIME_MISMATCH = Code(
    "runtime-mismatch",
    cause="kubelet and the container runtime disagree on a socket, a folder or an image.",
    cure="Delete the setting, or change both ends.",
)
DOCKER_CONFLICT = Code(
    "docker-option-conflict",
    cause="dockerd refuses to start when an option is both a flag and in daemon.json, or when two exclude each other.",
    cure="Give each option once, under `flags` or under `config`. `null` drops one of trustygen's.",
)

_DOCKER_SOCKET = "/run/docker.sock"
_CONTAINERD_SOCKET = "/run/containerd/containerd.sock"
_CRI = ("plugins", CRI_PLUGIN)
# Options whose key in daemon.json is not the flag's name with or without an `s`.
_DOCKER_KEYS = {"insecure-registry": "insecure-registries", "add-runtime": "runtimes"}


class _Value(NamedTuple):
    texts: tuple[str, ...]
    origin: Origin | None  # None: the user did not write it

    @property
    def last(self) -> str:
        return self.texts[-1] if self.texts else ""


@dataclass(frozen=True)
class _Settings:
    cluster: Cluster
    daemon: Daemon

    def get(self, flag: str | None, *key: str, default: str | None = None) -> _Value:
        """The setting in force: the flag if it is given, else the key of the configuration file."""
        component = self.daemon.component
        if flag is not None and flag in self.daemon.flags:
            return _Value(self.daemon.flags[flag], flag_origin(self.cluster, component, flag))
        value = value_at(self.daemon.config, *key) if key else None
        items = value if isinstance(value, list | tuple) else [default if value is None else value]
        origin = config_origin(self.cluster, component, *key) if key else None
        if flag is not None and origin is None:  # the user may have dropped ours
            origin = flag_origin(self.cluster, component, flag)
        return _Value(tuple(str(item) for item in items if item is not None), origin)


def check_runtime(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    kubelet, runtime = (_Settings(cluster, plan.daemons[name]) for name in ("kubelet", cluster.runtime))
    yield from _check_names(cluster)
    yield from _check_cgroup_drivers(cluster, kubelet, runtime)
    yield from _check_sockets(cluster, kubelet, runtime)
    yield from _check_folders(cluster, kubelet, runtime)
    yield from _check_docker(runtime) if cluster.runtime == "docker" else _check_containerd(kubelet, runtime)


def _check_names(cluster: Cluster) -> Iterator[Finding]:
    runtime, user = cluster.runtime, cluster.components[cluster.runtime]
    for flag in (flag for flag, values in user.flags.items() if values):
        if flag not in (flags := runtime_options(runtime)["flags"]):
            hint = f"did you mean --{similar}?" if (similar := nearest(flag, flags)) else None
            yield UNKNOWN_FLAG.error(f"{runtime} has no flag --{flag}", flag_origin(cluster, runtime, flag), hint)
    for key in (key for key, value in user.config.items() if value is not None and runtime == "docker"):
        if key not in (keys := runtime_options(runtime)["keys"]):
            hint = did_you_mean(str(key), keys)
            message = f"Docker's daemon.json has no key {key}"
            yield UNKNOWN_CONFIG_KEY.error(message, config_origin(cluster, runtime, key), hint)


def _check_cgroup_drivers(cluster: Cluster, kubelet: _Settings, runtime: _Settings) -> Iterator[Finding]:
    drivers = {"kubelet": kubelet.get("cgroup-driver", "cgroupDriver", default="cgroupfs")}
    if cluster.runtime == "docker":
        options = runtime.get("exec-opt", "exec-opts")
        named = tuple(text.partition("=")[2].strip() for text in options.texts if "native.cgroupdriver" in text.lower())
        # Left to itself, Docker follows the machine's cgroup version, which is known only under upstart.
        if named or cluster.os.init == "upstart":
            drivers["docker"] = _Value(named or ("cgroupfs",), options.origin)
    else:
        name = runtime.get(None, *_CRI, "containerd", "default_runtime_name", default="runc").last
        option = runtime.get(None, *_CRI, "containerd", "runtimes", name, "options", "SystemdCgroup")
        origin = option.origin or runtime.get(None, *_CRI, "containerd", "default_runtime_name").origin
        if option.texts or name == "runc":
            drivers["containerd"] = _Value(("systemd" if option.last == "True" else "cgroupfs",), origin)
    possible = ("cgroupfs", "systemd") if cluster.os.init == "systemd" else ("cgroupfs",)
    impossible = {name: driver for name, driver in drivers.items() if driver.last not in possible}
    for name, driver in impossible.items():
        reason = f"{cluster.os.name} runs upstart" if driver.last == "systemd" else "there is no such driver"
        message = f"{name} cannot use the cgroup driver {driver.last}: {reason}"
        yield CGROUP_DRIVER.error(message, driver.origin, f"delete the line, or use {' or '.join(possible)}")
    ours, theirs = drivers["kubelet"], drivers.get(cluster.runtime)
    if theirs and not impossible and ours.last != theirs.last:
        message = f"kubelet's cgroup driver is {ours.last}, and {cluster.runtime}'s is {theirs.last}"
        yield CGROUP_DRIVER.error(message, ours.origin or theirs.origin, "delete the line, or change both")


def _socket(address: str) -> str:
    path = address.removeprefix("unix://")
    return path.removeprefix("/var") if path.startswith("/var/run/") else path


def _check_sockets(cluster: Cluster, kubelet: _Settings, runtime: _Settings) -> Iterator[Finding]:
    if cluster.runtime == "docker":
        usual, wanted_kind = _DOCKER_SOCKET, "docker"
        served = runtime.get("host", "hosts", default=usual)
        asked = [kubelet.get("docker-endpoint", default=usual)]
    else:
        usual, wanted_kind = _CONTAINERD_SOCKET, "remote"
        served = runtime.get("address", "grpc", "address", default=usual)
        asked = [
            kubelet.get("container-runtime-endpoint", "containerRuntimeEndpoint"),
            kubelet.get("image-service-endpoint", "imageServiceEndpoint"),
        ]
    kind = kubelet.get("container-runtime", default="docker" if cluster.kubernetes.supports_docker else "remote")
    if kind.last != wanted_kind and kind.origin and cluster.kubernetes.has_container_runtime_flag:
        message = f"kubelet needs --container-runtime={wanted_kind} to reach {cluster.runtime}, not {kind.last}"
        yield RUNTIME_MISMATCH.error(message, kind.origin, "delete the line; the spec's `runtime` chooses the runtime")
    sockets = [_socket(text) or usual for text in served.texts]
    if usual not in sockets:
        message = f"{cluster.runtime} would not listen on {usual}, where the machine loads images and checks its health"
        yield RUNTIME_MISMATCH.error(message, served.origin, f"keep unix://{usual}")
    for endpoint in asked:
        if endpoint.last and endpoint.origin and _socket(endpoint.last) not in sockets:
            message = (
                f"kubelet would look for {cluster.runtime} at {endpoint.last}, but it listens on {', '.join(sockets)}"
            )
            yield RUNTIME_MISMATCH.error(message, endpoint.origin, "delete the line")


def _check_folders(cluster: Cluster, kubelet: _Settings, runtime: _Settings) -> Iterator[Finding]:
    folders = {"kubelet's root-dir": kubelet.get("root-dir", default="/var/lib/kubelet")}
    if cluster.runtime == "docker":
        root = runtime.get(
            "data-root", "data-root", default=runtime.get("graph", "graph", default="/var/lib/docker").last
        )
        folders["docker's data-root"] = root
        told = kubelet.get("docker-root", default=root.last)
        if posixpath.normpath(told.last) != posixpath.normpath(root.last):
            message = f"kubelet's --docker-root is {told.last}, and docker's data root is {root.last}"
            yield RUNTIME_MISMATCH.warning(message, told.origin, "delete the line: kubelet asks Docker")
    else:
        folders["containerd's root"] = runtime.get("root", "root", default="/var/lib/containerd")
        folders["containerd's state"] = runtime.get("state", "state", default="/run/containerd")
    owners: dict[str, str] = {}
    for name, folder in folders.items():
        if (other := owners.setdefault(posixpath.normpath(folder.last), name)) != name:
            message = f"{name} and {other} are the same folder, {folder.last}"
            yield RUNTIME_MISMATCH.error(message, folder.origin or folders[other].origin, "give each its own")


def _check_docker(docker: _Settings) -> Iterator[Finding]:
    cluster, config = docker.cluster, docker.daemon.config
    for flag in docker.daemon.flags:
        for key in config.keys() & {flag, f"{flag}s", _DOCKER_KEYS.get(flag)}:
            message = f"dockerd refuses to start when --{flag} is a flag and {key} is in daemon.json as well"
            yield DOCKER_CONFLICT.error(message, flag_origin(cluster, "docker", flag), "keep one of the two")
    bridge, address = docker.get("bridge", "bridge"), docker.get("bip", "bip")
    if bridge.last and address.last:
        message = f"dockerd refuses bip beside bridge={bridge.last}"
        yield DOCKER_CONFLICT.error(message, address.origin, "delete the line: pods get their addresses from CNI")
    if (file := docker.get("config-file")).last not in ("", layout.DOCKER_CONFIG):
        message = "with another --config-file, dockerd loses the settings that make it agree with kubelet"
        yield RUNTIME_MISMATCH.warning(message, file.origin, "put the keys under components.docker.config")


def _check_containerd(kubelet: _Settings, containerd: _Settings) -> Iterator[Finding]:
    disabled = containerd.get(None, "disabled_plugins")
    if not {"cri", CRI_PLUGIN}.isdisjoint(disabled.texts):
        yield RUNTIME_MISMATCH.error(
            "kubelet reaches containerd through its CRI plugin", disabled.origin, "leave it on"
        )
    if (file := containerd.get("config")).origin and file.last != layout.CONTAINERD_CONFIG:
        message = "with another --config, containerd loses the settings that make it agree with kubelet"
        yield RUNTIME_MISMATCH.warning(message, file.origin, "put the keys under components.containerd.config")
    kept, used = kubelet.get("pod-infra-container-image"), containerd.get(None, *_CRI, "sandbox_image")
    if kept.last and used.last and kept.last != used.last:
        message = f"containerd starts pods with {used.last}, but kubelet shields {kept.last} from image collection"
        hint = "give kubelet's pod-infra-container-image and containerd's sandbox_image the same value"
        yield RUNTIME_MISMATCH.warning(message, kept.origin or used.origin, hint)
