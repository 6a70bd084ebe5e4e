"""What the old Kubernetes versions take, as their own source and the 1.9.8 binaries have it."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.compiler import layout
from trustygen.compiler.plan.defaults import Default
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.targets import LAST_MINOR_WITH_SALTBASE
from trustygen.findings import Code, Finding

NOT_IN_OLD_CLUSTER = Code(
    "not-in-old-cluster",
    cause="The spec asks for something that this old version of Kubernetes, its tree or its master cannot do.",
    cure="Delete the line, or do as the hint says.",
)

SERVER_FILES = "/srv/kubernetes"
KUBELET_KUBECONFIG = "/var/lib/kubelet/kubeconfig"
PROXY_KUBECONFIG = "/var/lib/kube-proxy/kubeconfig"

FLAGS: dict[str, tuple[Default, ...]] = {
    "kubelet": (
        Default("config", layout.MANIFESTS, until=3),
        Default("pod-manifest-path", layout.MANIFESTS, since=4),
        Default("kubeconfig", KUBELET_KUBECONFIG),
        Default("api-servers", "{cluster.api_server}", until=6),
        Default("require-kubeconfig", "true", since=7, until=7),
        Default("allow-privileged", "true"),
        Default("cluster-dns", "{cluster.network.dns}"),
        Default("cluster-domain", "{cluster.network.domain}"),
        Default("cert-dir", "/var/lib/kubelet/pki"),
        Default("cadvisor-port", "0"),
        # Before 1.6 the API server has no certificate to show to kubelet.
        Default("anonymous-auth", "false", since=6),
        Default("authorization-mode", "Webhook", since=6),
        Default("client-ca-file", "{pki}/ca.crt", since=6),
    ),
    "kubelet with upstart": (
        Default("kubelet-cgroups", "/kubelet", since=2),
        Default("runtime-cgroups", "/docker-daemon", since=2),
    ),
    "kubelet with alias": (
        Default("network-plugin", "cni", until=LAST_MINOR_WITH_SALTBASE),
        Default("network-plugin-dir", "/etc/cni/net.d", until=3),
    ),
    "kubelet with routes": (
        Default("cloud-provider", "gce"),
        Default("network-plugin", "kubenet"),
        Default("network-plugin-dir", "/opt/cni/bin", until=3),
        Default("non-masquerade-cidr", "10.0.0.0/8"),
    ),
    "kubelet of the master": (Default("register-schedulable", "false", since=2, until=5),),
    "kubelet of another master": (
        Default("kubeconfig", KUBELET_KUBECONFIG),
        Default("bootstrap-kubeconfig", "/var/lib/kubelet/static-kubeconfig", since=7),
    ),
    # These follow the tree's own flags, and so replace them.
    "kube-apiserver": (
        Default("secure-port", "{port}"),
        Default("service-account-key-file", f"{SERVER_FILES}/sa.pub"),
        Default("kubelet-preferred-address-types", "InternalIP", since=5),
    ),
    "kube-apiserver with alias": (Default("cloud-provider", ""),),
    "kube-controller-manager": (Default("service-account-private-key-file", f"{SERVER_FILES}/sa.key"),),
    "kube-controller-manager with alias": (Default("cloud-provider", ""),),
    "kube-proxy without a tree": (
        Default("master", "{cluster.api_server}"),
        Default("kubeconfig", PROXY_KUBECONFIG),
        Default("cluster-cidr", "{cluster.network.pods}", since=3),
        Default("resource-container", "", until=15),
        # The zeros tell it to leave the connection tracker as agent/boot/kernel.py has set it.
        Default("conntrack-max", "0", since=2, until=3),
        Default("conntrack-max-per-core", "0", since=4),
        Default("conntrack-tcp-timeout-established", "0s", since=2),
        Default("conntrack-tcp-timeout-close-wait", "0s", since=5),
    ),
}

# The order of the plugins matters. Each version's own list, without those that need a cloud provider or alpha APIs.
_ADMISSION = (
    ("NamespaceLifecycle", 1),
    ("LimitRanger", 1),
    ("ServiceAccount", 1),
    ("DefaultStorageClass", 4),
    ("DefaultTolerationSeconds", 6),
    ("ResourceQuota", 1),
)


def admission_plugins(minor: int) -> str:
    return ",".join(plugin for plugin, since in _ADMISSION if since <= minor)


def old_flags(cluster: Cluster, *rows: str) -> dict[str, str]:
    return {
        default.flag: default.value.format(cluster=cluster, pki=layout.PKI, port=layout.API_PORT)
        for row in rows
        for default in FLAGS.get(row, ())
        if default.since <= cluster.kubernetes.minor <= default.until
    }


def tree_too_old(cluster: Cluster) -> Finding:
    message = f"this is a saltbase tree of Kubernetes 1.1 to 1.9, and the spec is for {cluster.kubernetes.series}"
    origin = cluster.origin("kubernetes") or cluster.origin("manifests")
    return NOT_IN_OLD_CLUSTER.error(message, origin, 'set kubernetes to the version of the tree, such as "1.9"')


def impossible_settings(cluster: Cluster, group: Group) -> Iterator[Finding]:
    kubernetes, series = cluster.kubernetes, cluster.kubernetes.series

    def refuse(path: tuple[str, ...], message: str, hint: str = "delete it") -> Finding:
        return NOT_IN_OLD_CLUSTER.error(message, cluster.origin(*path), hint)

    if cluster.components["kubelet"].config and kubernetes.has_saltbase:
        yield refuse(("components", "kubelet", "config"), f"kubelet {series} has no configuration file", "use flags")
    if cluster.components["kube-proxy"].config:
        yield refuse(("components", "kube-proxy", "config"), "here kube-proxy runs from flags alone", "use flags")
    if cluster.encrypt_secrets and group.is_master:
        yield refuse(("encrypt_secrets",), f"trustygen cannot encrypt the Secrets of Kubernetes {series}")
    if cluster.monitor.metrics:
        yield refuse(("monitor", "metrics"), "trustygen cannot open the metrics of components that are not its own")
    if cluster.origin("components", "coredns"):
        yield refuse(("components", "coredns"), "this cluster's DNS is not trustygen's CoreDNS")
    for name, component in cluster.components.items():
        if component.feature_gates and not kubernetes.has_feature_gates:
            yield refuse(("components", name, "feature_gates"), f"Kubernetes {series} has no feature gates")
    if not group.is_master and cluster.pool_of(group).labels and not kubernetes.can_label_node:
        yield refuse((*group.spec_path, "labels"), f"kubelet {series} cannot label its node", "use kubectl label")
    if not group.is_master and cluster.pool_of(group).taints and not kubernetes.can_taint_node:
        yield refuse((*group.spec_path, "taints"), f"kubelet {series} cannot taint its node")
    if cluster.network.mode == "routes" and (not kubernetes.has_kubenet or cluster.runtime != "docker"):
        message = "routes need kubelet's kubenet plugin, which exists from Kubernetes 1.2 to 1.23, with Docker"
        yield refuse(("network", "mode"), message, "give the machines alias ranges, and set network.mode: alias")
