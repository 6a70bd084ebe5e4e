"""The settings of kubelet and of the container runtime, which must agree."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from trustygen.compiler import downloads, layout
from trustygen.compiler.nested import list_at
from trustygen.compiler.plan.defaults import default_flags, with_user_config, with_user_flags
from trustygen.compiler.plan.model import Daemon
from trustygen.compiler.plan.registry_login import provider_flags, provider_gates
from trustygen.compiler.plan.reservations import eviction_config, reservation_flag
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster

CRI_PLUGIN = "io.containerd.grpc.v1.cri"

_DOCKER_SOCKET = "/var/run/docker.sock"
_SERVING_CERTIFICATE = {"tlsCertFile": f"{layout.PKI}/kubelet.crt", "tlsPrivateKeyFile": f"{layout.PKI}/kubelet.key"}
# The agent gets and renews kubelet's certificates. With these, kubelet would wait for an approval that never comes.
_DONE_BY_THE_AGENT = {"rotate-certificates": "rotateCertificates", "rotate-server-certificates": "serverTLSBootstrap"}


def node_labels(cluster: Cluster, group: Group) -> dict[str, str]:
    if group.is_master:
        # An instance can be in one balanced group only, and three masters are in the API's.
        no_balancer = {layout.NO_BALANCER_LABEL: "true"} if cluster.kubernetes.is_modern else {}
        return {layout.ROLE_LABEL: group.role, **no_balancer}
    pool = cluster.pool_of(group)
    spot = {layout.SPOT_LABEL: "true"} if group.options.spot else {}
    return {layout.ROLE_LABEL: group.role, layout.POOL_LABEL: pool.name, **spot, **pool.labels}


def node_taints(cluster: Cluster, group: Group) -> tuple[str, ...]:
    """The group's taints, sorted so that reordering them replaces no machine."""
    return (f"{layout.MASTER_LABEL}=:NoSchedule",) if group.is_master else tuple(sorted(cluster.pool_of(group).taints))


def cgroup_driver(cluster: Cluster) -> str:
    return "systemd" if cluster.os.init == "systemd" and not cluster.kubernetes.has_saltbase else "cgroupfs"


def kubelet_daemon(cluster: Cluster, group: Group) -> Daemon:
    user = cluster.components["kubelet"]
    flags = default_flags(cluster, "kubelet", f"kubelet with {cluster.runtime}", f"kubelet with {cluster.os.init}")
    flags |= runtime_endpoint(cluster) | provider_flags(cluster)
    if cluster.kubernetes.needs_pause_image_flag:
        flags["pod-infra-container-image"] = downloads.image_for("pause", cluster.kubernetes)
    flags["node-labels"] = ",".join(f"{key}={value}" for key, value in sorted(node_labels(cluster, group).items()))
    if taints := node_taints(cluster, group):
        flags["register-with-taints"] = ",".join(taints)
    if cluster.cloud_provider == "external":
        flags["cloud-provider"] = "external"
    flags["v"] = str(user.log_level)
    facts = {"hostname-override": "NODE_NAME", "node-ip": "NODE_ADDRESS", **reservation_flag(user)}
    if "resolvConf" not in user.config:
        facts["resolv-conf"] = "RESOLV_CONF"
    merged = dict(with_user_flags(flags, user.flags))
    labels = merged.get("node-labels", ())
    if group.is_master and layout.NO_BALANCER_LABEL not in ",".join(labels) and cluster.kubernetes.is_modern:
        merged["node-labels"] = (*labels, f"{layout.NO_BALANCER_LABEL}=true")  # the user's flag has replaced ours
    config = with_user_config(_kubelet_config(cluster), user.config)
    for flag, key in () if cluster.master.external else _DONE_BY_THE_AGENT.items():
        if Daemon("kubelet", merged, config).switch(flag, key, default=False):
            merged.pop(flag, None)
            config.pop(key, None)
    return Daemon(
        "kubelet",
        merged,
        config,
        {flag: fact for flag, fact in facts.items() if flag not in user.flags},
    )


def runtime_endpoint(cluster: Cluster) -> dict[str, str]:
    """The flag that leads kubelet to the runtime's socket, wherever the user has put that."""
    socket = runtime_socket(runtime_daemon(cluster))
    if cluster.runtime == "docker":
        return {} if socket == _DOCKER_SOCKET else {"docker-endpoint": f"unix://{socket}"}
    return {"container-runtime-endpoint": f"unix://{socket}"}


def list_setting(daemon: Daemon, flag: str, key: str = "") -> list[str]:
    """The comma-separated items of all the flag's values, else the list at `key` of the configuration file."""
    if values := daemon.flags.get(flag):
        return [item.strip() for value in values for item in value.split(",") if item.strip()]
    return [str(item) for item in list_at(daemon.config, key)]


def kubelet_root(kubelet: Daemon) -> str:
    return kubelet.setting("root-dir", (), "/var/lib/kubelet")


def kubelet_health_url(kubelet: Daemon) -> str | None:
    """The URL of kubelet's health check, or None if the user has switched it off."""
    port = kubelet.setting("healthz-port", ("healthzPort",), "10248")
    address = kubelet.setting("healthz-bind-address", ("healthzBindAddress",), "127.0.0.1")
    host = "127.0.0.1" if address in ("0.0.0.0", "::") else f"[{address}]" if ":" in address else address
    return None if port == "0" else f"http://{host}:{port}/healthz"


def runtime_socket(runtime: Daemon) -> str:
    if runtime.component == "containerd":
        return runtime.setting("address", ("grpc", "address"), "/run/containerd/containerd.sock").removeprefix(
            "unix://"
        )
    hosts = runtime.flags.get("host") or runtime.config.get("hosts")
    sockets = (
        [str(host) for host in hosts if str(host).startswith("unix:///")] if isinstance(hosts, list | tuple) else []
    )
    paths = [socket.removeprefix("unix://") for socket in sockets]
    return paths[0] if paths and {_DOCKER_SOCKET, "/run/docker.sock"}.isdisjoint(paths) else _DOCKER_SOCKET


def runtime_root(runtime: Daemon) -> str:
    if runtime.component == "containerd":
        return runtime.setting("root", ("root",), "/var/lib/containerd")
    return runtime.setting("data-root", ("data-root",), runtime.setting("graph", ("graph",), "/var/lib/docker"))


def pause_image(cluster: Cluster, daemons: Mapping[str, Daemon]) -> str:
    """The sandbox image in force: containerd chooses it itself, and Docker is told by kubelet."""
    default = downloads.image_for("pause", cluster.kubernetes)
    if cluster.runtime == "docker":
        return daemons["kubelet"].setting("pod-infra-container-image", (), default)
    containerd = daemons["containerd"]
    of_version_2 = containerd.setting(None, ("plugins", CRI_PLUGIN, "sandbox_image"), default)
    return containerd.setting(
        None, ("plugins", "io.containerd.cri.v1.images", "pinned_images", "sandbox"), of_version_2
    )


def _kubelet_config(cluster: Cluster) -> dict[str, Any]:
    config: dict[str, Any] = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {
            "anonymous": {"enabled": False},
            "webhook": {"enabled": True},
            "x509": {"clientCAFile": f"{layout.PKI}/ca.crt"},
        },
        "authorization": {"mode": "Webhook"},
        "cgroupDriver": cgroup_driver(cluster),
        "clusterDNS": [str(cluster.network.dns)],
        "clusterDomain": cluster.network.domain,
        **({"rotateCertificates": True} if cluster.master.external else _SERVING_CERTIFICATE),
        "staticPodPath": layout.MANIFESTS,
        # A node becomes Ready at its next status update. One with no news is not sent.
        "nodeStatusUpdateFrequency": "2s",
        "nodeStatusReportFrequency": "5m",
        **eviction_config(cluster.components["kubelet"]),
    }
    if cluster.kubernetes.refuses_cgroup_v1:
        config["failCgroupV1"] = False
    if gates := {**provider_gates(cluster), **cluster.components["kubelet"].feature_gates}:
        config["featureGates"] = gates
    return config


def runtime_daemon(cluster: Cluster) -> Daemon:
    user = cluster.components[cluster.runtime]
    if cluster.runtime == "docker":
        # dockerd refuses to start when an option is both a flag and in its file.
        config = {key: value for key, value in _docker_config(cluster).items() if not _is_flag(key, cluster)}
        flags = {}
    else:
        config, flags = _containerd_config(cluster), {"config": layout.CONTAINERD_CONFIG}
    return Daemon(cluster.runtime, with_user_flags(flags, user.flags), with_user_config(config, user.config))


def _is_flag(key: str, cluster: Cluster) -> bool:
    """Whether the user gives this key of daemon.json as a flag. The key of a repeatable flag is its plural."""
    return not {key, key.removesuffix("s")}.isdisjoint(cluster.components["docker"].flags)


def _docker_config(cluster: Cluster) -> dict[str, Any]:
    user = cluster.components["docker"]
    config: dict[str, Any] = {
        # Pod networking is CNI's.
        "bridge": "none",
        "iptables": False,
        "ip-masq": False,
        "live-restore": True,
        "exec-opts": [f"native.cgroupdriver={cgroup_driver(cluster)}"],
    }
    if user.config.get("log-driver", user.flags.get("log-driver") or "json-file") in ("json-file", ("json-file",)):
        config |= {"log-driver": "json-file", "log-opts": {"max-size": "10m", "max-file": "5"}}
    if cluster.os.init == "upstart":  # Docker 18.06's own keeps current images from starting a thread
        config["seccomp-profile"] = layout.SECCOMP_PROFILE
    if user.debug:
        config["debug"] = True
    return config


def _containerd_config(cluster: Cluster) -> dict[str, Any]:
    runc = {"runtime_type": "io.containerd.runc.v2", "options": {"SystemdCgroup": cgroup_driver(cluster) == "systemd"}}
    cri = {
        "sandbox_image": downloads.image_for("pause", cluster.kubernetes),
        "cni": {"bin_dir": "/opt/cni/bin", "conf_dir": "/etc/cni/net.d"},
        "containerd": {"runtimes": {"runc": runc}},
    }
    return {
        "version": 2,  # containerd 2 still reads it
        "debug": {"level": "debug" if cluster.components["containerd"].debug else "info"},
        "plugins": {CRI_PLUGIN: cri},
    }
