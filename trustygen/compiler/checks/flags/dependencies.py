"""The settings on which the rest of a cluster depends, and what breaks when each changes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from trustygen.compiler import layout
from trustygen.compiler.flagtables.values import parse_bool
from trustygen.compiler.paths import is_within
from trustygen.findings import Severity


class Dependency(NamedTuple):
    """How the cluster depends on one flag."""

    severity: Severity  # error: it cannot work; warning: it works if the user supplies the other end
    consequence: str
    advice: str = "delete the line"
    # Which other values are harmless. trustygen's own value always is.
    allows: Callable[[str], bool] = lambda value: False
    key: str | None = None  # the equivalent key of the configuration file, dotted
    implied: str | None = None  # the component's own default, where we rely on that


def _is(wanted: bool) -> Callable[[str], bool]:
    return lambda value: parse_bool(value) is not (not wanted)


def _lists(*wanted: str) -> Callable[[str], bool]:
    return lambda value: not set(wanted).isdisjoint(value.split(","))


def _authorizes_nodes(value: str) -> bool:
    modes = set(value.split(","))
    return "AlwaysAllow" in modes or {"Node", "RBAC"} <= modes


def _on_master_disk(value: str) -> bool:
    return value == "" or is_within(value, "/var/lib/etcd")


def _is_zero(value: str) -> bool:
    return not value.rstrip("smh").strip("0.")


def _serves(scheme: str, port: int) -> Callable[[str], bool]:
    return _lists(*(f"{scheme}://{host}:{port}" for host in ("127.0.0.1", "localhost", "0.0.0.0", "[::]")))


def _keys(flags: str, consequence: str) -> dict[str, Dependency]:
    return dict.fromkeys(flags.split(), Dependency("warning", consequence, "`trustygen secrets` makes the usual file"))


def _health_port(port: int, key: str | None = None) -> Dependency:
    return Dependency("error", f"the machine asks port {port} whether it is healthy", key=key, implied=str(port))


_ON_LOOPBACK = Dependency(
    "error", "the machine asks 127.0.0.1 whether it is healthy", "use 0.0.0.0", _lists("127.0.0.1", "0.0.0.0", "::")
)
_CREDENTIALS = Dependency("warning", "our file holds its only credentials for the API", "see that yours has its own")
_NODE_NAME = Dependency(
    "error", "every machine would claim that one name, and the master knows each by its instance's name"
)
_EXITS = Dependency(
    "error", "it would exit in place of running", allows=lambda value: value == "" or parse_bool(value) is False
)
_SERVICE_RANGE = "the API's certificate and the DNS address derive from network.services"
_CLIENT = {
    "kubeconfig": _CREDENTIALS,
    "bind-address": _ON_LOOPBACK,
    "authorization-always-allow-paths": Dependency(
        "error", "the machine asks /healthz with no credentials", "keep /healthz in the list", _lists("/healthz", "/*")
    ),
    "write-config-to": _EXITS,
}
_SYSCTL = Dependency(
    "error",
    "kube-proxy is not privileged, so it exits when it tries to write that sysctl",
    "set it under host.sysctls",
    _is_zero,
)

DEPENDENCIES: Mapping[str, Mapping[str, Dependency]] = {
    "etcd": {
        "data-dir": Dependency("error", "only /var/lib/etcd is on the master's disk", allows=_on_master_disk),
        "wal-dir": Dependency(
            "error", "only /var/lib/etcd is on the master's disk", allows=_on_master_disk, implied=""
        ),
        "listen-client-urls": Dependency(
            "error",
            "kube-apiserver connects to https://127.0.0.1:2379",
            "keep that in the list",
            _serves("https", 2379),
        ),
        "listen-metrics-urls": Dependency(
            "error",
            "the machine asks http://127.0.0.1:2381 whether etcd is healthy",
            "keep that in the list",
            _serves("http", 2381),
        ),
        "config-file": Dependency("error", "with a file, etcd ignores every flag, ours included"),
        **dict.fromkeys(
            ("name", "initial-cluster", "initial-advertise-peer-urls"),
            Dependency("warning", "etcd exits unless its name and peer URL are those in --initial-cluster"),
        ),
        **_keys("cert-file key-file trusted-ca-file", "etcd and kube-apiserver trust only the etcd CA"),
    },
    "kube-apiserver": {
        "secure-port": Dependency("error", f"the firewall and every kubeconfig name port {layout.API_PORT}"),
        "bind-address": Dependency(
            "error",
            "the master reaches the API on loopback, and nodes at the master's address",
            allows=_lists("0.0.0.0", "::"),
            implied="0.0.0.0",
        ),
        "advertise-address": Dependency("warning", "pods reach the API at that address", "set master.address"),
        "service-cluster-ip-range": Dependency("error", _SERVICE_RANGE, "set network.services"),
        "authorization-mode": Dependency(
            "error", "nodes and the control plane get their rights from Node and RBAC", "keep both", _authorizes_nodes
        ),
        "enable-bootstrap-token-auth": Dependency("error", "machines join with a bootstrap token", allows=_is(True)),
        "anonymous-auth": Dependency(
            "error", "the master asks /readyz with no credentials", allows=_is(True), implied="true"
        ),
        "etcd-servers": Dependency("warning", "the cluster's data is in the master's own etcd"),
        **_keys("tls-cert-file tls-private-key-file", "machines trust only the cluster's CA, at the master's address"),
        **_keys("client-ca-file", "every component's certificate comes from the cluster's CA"),
        **_keys("etcd-cafile etcd-certfile etcd-keyfile", "etcd and kube-apiserver trust only the etcd CA"),
        **_keys(
            "kubelet-client-certificate kubelet-client-key", "logs and exec need a certificate that kubelets trust"
        ),
        **_keys("service-account-key-file service-account-signing-key-file", "pods' tokens are signed with our key"),
    },
    "kube-controller-manager": {
        **_CLIENT,
        "secure-port": _health_port(10257),
        "use-service-account-credentials": Dependency(
            "error", "RBAC gives its rights to each controller's own account", allows=_is(True)
        ),
        "controllers": Dependency(
            "error",
            "machines join once their certificate is approved and signed",
            "start the list with *, and leave csrapproving and csrsigning on",
            lambda value: all(
                not any(f"-{name}" in value.split(",") for name in names) and _lists("*", *names)(value)
                for names in (
                    ("csrapproving", "certificatesigningrequest-approving-controller"),
                    ("csrsigning", "certificatesigningrequest-signing-controller"),
                )
            ),
            implied="*",
        ),
        "service-cluster-ip-range": Dependency("warning", _SERVICE_RANGE, "set network.services", implied=""),
        **_keys("cluster-signing-cert-file cluster-signing-key-file", "the API trusts only the cluster's CA for nodes"),
        **_keys("root-ca-file", "pods verify the API with that file"),
        **_keys("service-account-private-key-file", "the API verifies tokens with our key"),
    },
    "kube-scheduler": {
        **_CLIENT,
        "secure-port": _health_port(10259),
        "config": Dependency(
            "warning",
            "with a file, it ignores --kubeconfig",
            "see that the file sets clientConnection.kubeconfig to /etc/kubernetes/kube-scheduler.kubeconfig",
        ),
    },
    "kube-proxy": {
        "kubeconfig": _CREDENTIALS._replace(key="clientConnection.kubeconfig"),
        "config": Dependency(
            "warning", "with a file, it ignores our flags", "put the keys under kube-proxy's `config`"
        ),
        "cluster-cidr": Dependency(
            "warning", "it tells pods' traffic by that range", "set network.pods", key="clusterCIDR"
        ),
        "hostname-override": _NODE_NAME,
        "healthz-port": _health_port(10256),
        "healthz-bind-address": _ON_LOOPBACK._replace(
            allows=lambda value: value.removesuffix(":10256").strip("[]") in ("127.0.0.1", "0.0.0.0", "::"),
            advice="use 0.0.0.0:10256",
            key="healthzBindAddress",
            implied="0.0.0.0",
        ),
        "conntrack-max-per-core": _SYSCTL._replace(key="conntrack.maxPerCore"),
        "conntrack-tcp-timeout-established": _SYSCTL._replace(key="conntrack.tcpEstablishedTimeout"),
        "conntrack-tcp-timeout-close-wait": _SYSCTL._replace(key="conntrack.tcpCloseWaitTimeout"),
        "cleanup": _EXITS,
        "write-config-to": _EXITS,
    },
    "kubelet": {
        "config": Dependency(
            "warning", "our file holds its DNS, authentication and static pods", "use kubelet's `config`"
        ),
        "kubeconfig": Dependency("warning", "the machine keeps its credentials in our file"),
        "bootstrap-kubeconfig": Dependency("error", "the machine joins with the token that our file names"),
        "pod-manifest-path": Dependency(
            "error",
            f"our static pods are in {layout.MANIFESTS}",
            "add your own under `pods`",
            lambda value: value.rstrip("/") == layout.MANIFESTS,
            "staticPodPath",
        ),
        "hostname-override": _NODE_NAME,
        "node-ip": Dependency("error", "every machine would claim that one address", allows=_lists("0.0.0.0")),
        "cluster-dns": Dependency(
            "warning", "CoreDNS answers at network.dns, not there", "set network.dns", key="clusterDNS"
        ),
        "cluster-domain": Dependency(
            "warning", "CoreDNS serves network.domain", "set network.domain", key="clusterDomain"
        ),
        "healthz-port": _health_port(10248, "healthzPort"),
        "healthz-bind-address": _ON_LOOPBACK._replace(key="healthzBindAddress", implied="127.0.0.1"),
        "register-node": Dependency(
            "error", "nothing else makes its Node", allows=_is(True), key="registerNode", implied="true"
        ),
        "node-labels": Dependency(
            "warning", "it replaces the labels of the role and the pool", "set pools.NAME.labels"
        ),
        "register-with-taints": Dependency(
            "warning", "it replaces the taints of the master and the pool", "set pools.NAME.taints"
        ),
        "client-ca-file": Dependency(
            "warning", "logs and exec need kubelet to trust the cluster's CA", key="authentication.x509.clientCAFile"
        ),
        "rotate-certificates": Dependency(
            "warning", "the node drops out when its certificate expires", allows=_is(True), key="rotateCertificates"
        ),
        "network-plugin": Dependency("error", "pods get their addresses from CNI"),
        "cni-bin-dir": Dependency("error", "the CNI plugins are in /opt/cni/bin", allows=_lists("/opt/cni/bin")),
        "cni-conf-dir": Dependency("warning", "our CNI configuration is in /etc/cni/net.d", implied="/etc/cni/net.d"),
        "cloud-provider": Dependency("warning", "the key cloud_provider sets this, with all that it needs", implied=""),
        "runonce": _EXITS._replace(key="runOnce"),
    },
}

# With --config, these are all the flags that kube-proxy still heeds, beside those for its logs.
READ_DESPITE_CONFIG_FILE = frozenset(
    ("config", "hostname-override", "master", "cleanup", "cleanup-ipvs", "init-only", "write-config-to", "v", "vmodule")
)
