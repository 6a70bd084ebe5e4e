"""The flags that trustygen gives each component, as a table by Kubernetes version."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from trustygen.compiler import layout
from trustygen.compiler.plan.model import Flags
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster


class Default(NamedTuple):
    flag: str
    value: str  # a format string over `cluster`, `pki`, `port` and the master's `name` and `address`
    since: int = 0  # the first and last Kubernetes minor that gets it
    until: int = 999


def _client_of_the_api(name: str) -> tuple[Default, ...]:
    return (
        Default("kubeconfig", f"/etc/kubernetes/{name}.kubeconfig"),
        Default("authentication-kubeconfig", f"/etc/kubernetes/{name}.kubeconfig"),
        Default("authorization-kubeconfig", f"/etc/kubernetes/{name}.kubeconfig"),
        # The lookup ends the process when the API server is not up yet.
        Default("authentication-skip-lookup", "true"),
        Default("client-ca-file", "{pki}/ca.crt"),
        Default("bind-address", "127.0.0.1"),
        Default("port", "0", until=21),
        Default("profiling", "false"),
    )


DEFAULT_FLAGS: Mapping[str, tuple[Default, ...]] = {
    "etcd": (
        Default("name", "master"),
        Default("data-dir", "/var/lib/etcd"),
        Default("listen-client-urls", "https://127.0.0.1:2379"),
        Default("advertise-client-urls", "https://127.0.0.1:2379"),
        Default("listen-peer-urls", "https://127.0.0.1:2380"),
        Default("initial-advertise-peer-urls", "https://127.0.0.1:2380"),
        Default("initial-cluster", "master=https://127.0.0.1:2380"),
        Default("listen-metrics-urls", "http://127.0.0.1:2381"),
        *(
            Default(prefix + flag, value)
            for prefix in ("", "peer-")
            for flag, value in (
                ("cert-file", "{pki}/etcd-server.crt"),
                ("key-file", "{pki}/etcd-server.key"),
                ("trusted-ca-file", "{pki}/etcd-ca.crt"),
                ("client-cert-auth", "true"),
            )
        ),
        Default("snapshot-count", "10000"),
        Default("logger", "zap"),
    ),
    "kube-apiserver": (
        Default("advertise-address", "{address}"),
        Default("secure-port", "{port}"),
        Default("insecure-port", "0", until=19),
        Default("tls-cert-file", "{pki}/apiserver.crt"),
        Default("tls-private-key-file", "{pki}/apiserver.key"),
        Default("client-ca-file", "{pki}/ca.crt"),
        Default("authorization-mode", "Node,RBAC"),
        Default("enable-admission-plugins", "NodeRestriction"),
        Default("allow-privileged", "true"),
        Default("etcd-servers", "https://127.0.0.1:2379"),
        Default("etcd-cafile", "{pki}/etcd-ca.crt"),
        Default("etcd-certfile", "{pki}/apiserver-etcd-client.crt"),
        Default("etcd-keyfile", "{pki}/apiserver-etcd-client.key"),
        Default("kubelet-client-certificate", "{pki}/apiserver-kubelet-client.crt"),
        Default("kubelet-client-key", "{pki}/apiserver-kubelet-client.key"),
        Default("kubelet-certificate-authority", "{pki}/ca.crt"),
        Default("kubelet-preferred-address-types", "InternalIP"),
        Default("service-account-issuer", "https://kubernetes.default.svc.{cluster.network.domain}"),
        Default("service-account-key-file", "{pki}/sa.pub"),
        Default("service-account-signing-key-file", "{pki}/sa.key"),
        Default("service-cluster-ip-range", "{cluster.network.services}"),
        Default("proxy-client-cert-file", "{pki}/front-proxy-client.crt"),
        Default("proxy-client-key-file", "{pki}/front-proxy-client.key"),
        Default("requestheader-client-ca-file", "{pki}/front-proxy-ca.crt"),
        Default("requestheader-allowed-names", "front-proxy-client"),
        Default("requestheader-username-headers", "X-Remote-User"),
        Default("requestheader-group-headers", "X-Remote-Group"),
        Default("requestheader-extra-headers-prefix", "X-Remote-Extra-"),
        Default("profiling", "false"),
    ),
    "kube-controller-manager": (
        *_client_of_the_api("kube-controller-manager"),
        Default("cluster-name", "{cluster.name}"),
        Default("cluster-signing-cert-file", "{pki}/signing-ca.crt"),
        Default("cluster-signing-key-file", "{pki}/ca.key"),
        Default("root-ca-file", "{pki}/ca.crt"),
        Default("service-account-private-key-file", "{pki}/sa.key"),
        Default("use-service-account-credentials", "true"),
        # Even on one master: without an election the process exits when the API server takes over 10 s.
        Default("leader-elect", "true"),
        Default("leader-elect-retry-period", "1s"),
        Default("kube-api-qps", "100"),
        Default("kube-api-burst", "200"),
    ),
    "kube-scheduler": (*_client_of_the_api("kube-scheduler"), Default("leader-elect", "false")),
    # Unprivileged, it cannot write sysctls: the zeros tell it not to try, and agent/boot/kernel.py sets them.
    "kube-proxy": (
        Default("kubeconfig", "/etc/kubernetes/kube-proxy.kubeconfig"),
        Default("cluster-cidr", "{cluster.network.pods}"),
        Default("proxy-mode", "iptables"),  # so that no upgrade of Kubernetes changes it
        Default("conntrack-max-per-core", "0"),
        Default("conntrack-tcp-timeout-established", "0s"),
        Default("conntrack-tcp-timeout-close-wait", "0s"),
        Default("iptables-localhost-nodeports", "false", since=26),
    ),
    "kubelet": (
        Default("config", layout.KUBELET_CONFIG),
        Default("kubeconfig", layout.KUBELET_KUBECONFIG),
    ),
    "kubelet with docker": (Default("network-plugin", "cni"),),
    "kubelet with containerd": (Default("container-runtime", "remote", until=23),),
    # Under upstart every daemon starts in the root cgroup, where cAdvisor would charge it for the whole machine.
    "kubelet with upstart": (Default("kubelet-cgroups", "/kubelet"), Default("runtime-cgroups", "/docker-daemon")),
    "kubelet with systemd": (),
}

# With three masters, these are laid over the rows above. As they stand, etcd would found a cluster of one member: the
# agent installs its manifest, and sets the `cluster` flags for the place that this master has.
THREE_MASTER_FLAGS: Mapping[str, tuple[Default, ...]] = {
    "etcd": (
        Default("name", "{name}"),
        Default("listen-client-urls", "https://127.0.0.1:2379,https://{address}:2379"),
        Default("advertise-client-urls", "https://{address}:2379"),
        Default("listen-peer-urls", "https://{address}:2380"),
        Default("initial-advertise-peer-urls", "https://{address}:2380"),
        Default("initial-cluster", "{name}=https://{address}:2380"),
        Default("initial-cluster-state", "new"),
        Default("initial-cluster-token", "{cluster.name}"),
        Default("pre-vote", "true"),  # or a member that was cut off unseats the leader when it is back
    ),
    "kube-scheduler": (Default("leader-elect", "true"),),
}

# With monitor.metrics, these are laid over both. agent/boot/metrics_filter.py keeps the ports to the cluster.
METRICS_FLAGS: Mapping[str, tuple[Default, ...]] = {
    "etcd": (Default("listen-metrics-urls", "http://127.0.0.1:2381,http://{address}:2381"),),
    "kube-controller-manager": (Default("bind-address", "0.0.0.0"),),
    "kube-scheduler": (Default("bind-address", "0.0.0.0"),),
    "kube-proxy": (Default("metrics-bind-address", "0.0.0.0:10249"),),
}

HEALTH_URLS = {
    "etcd": "http://127.0.0.1:2381/metrics",  # /health also fails without a quorum or room, which no restart mends
    "kube-apiserver": f"https://127.0.0.1:{layout.API_PORT}/readyz",
    "kube-controller-manager": "https://127.0.0.1:10257/healthz",
    "kube-scheduler": "https://127.0.0.1:10259/healthz",
    "kube-proxy": "http://127.0.0.1:10256/healthz",
}


def health_urls(cluster: Cluster) -> Mapping[str, str]:
    """The health URL by component. Where kube-proxy has /livez, its /healthz also fails while its node is removed."""
    urls = dict(HEALTH_URLS)
    if cluster.kubernetes.has_proxy_livez:
        urls["kube-proxy"] = "http://127.0.0.1:10256/livez"
    return urls


def api_for(cluster: Cluster, group: Group) -> str:
    """Where the group's machines reach the API. A balancer sends its own backend back to itself, however ill."""
    return local_api(cluster) if group.is_master and cluster.has_balancer else cluster.endpoint.url


def local_api(cluster: Cluster) -> str:
    """The URL at which a master reaches its own API server."""
    port = cluster.components["kube-apiserver"].flags.get("secure-port") or (layout.API_PORT,)
    return f"https://127.0.0.1:{port[-1]}"


def default_flags(cluster: Cluster, *rows: str, group: Group | None = None) -> dict[str, str]:
    """Our flags from these rows of the table, for the master `group` or else for the first master."""
    master = group if group and group.is_master else next(iter(cluster.masters), None)
    own = {"name": master and master.name, "address": master and master.address}
    return {
        default.flag: default.value.format(cluster=cluster, pki=layout.PKI, port=layout.API_PORT, **own)
        for row in rows
        for default in (
            *DEFAULT_FLAGS[row],
            *(THREE_MASTER_FLAGS.get(row, ()) if cluster.has_balancer else ()),
            *(METRICS_FLAGS.get(row, ()) if cluster.monitor.metrics else ()),
        )
        if default.since <= cluster.kubernetes.minor <= default.until
    }


def gates_flag(cluster: Cluster, component: str) -> dict[str, str]:
    gates = sorted(cluster.components[component].feature_gates.items())
    return {"feature-gates": ",".join(f"{gate}={str(on).lower()}" for gate, on in gates)} if gates else {}


def with_user_flags(defaults: Mapping[str, str], user: Flags) -> Flags:
    merged = {name: (value,) for name, value in defaults.items()} | dict(user)
    return {name: values for name, values in merged.items() if values}


def with_user_config(defaults: Mapping[str, Any], user: Mapping[str, Any]) -> dict[str, Any]:
    """Merge the user's configuration over ours: maps merge, null drops a default, and anything else replaces it."""
    merged = dict(defaults)
    for key, value in user.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, Mapping) and isinstance(merged.get(key), Mapping):
            merged[key] = with_user_config(merged[key], value)
        else:
            merged[key] = value
    return merged


def as_arguments(flags: Flags) -> list[str]:
    return [f"--{name}={value}" for name, values in flags.items() for value in values]
