"""Which certificates a cluster has, who signs each, and what it says."""

from __future__ import annotations

from dataclasses import dataclass
from ipaddress import ip_address

from trustygen.compiler.spec.model import Cluster

# Three, so that a certificate for the API is worth nothing to etcd, and cannot pose as the front proxy.
AUTHORITIES = {"ca": "kubernetes-ca", "etcd-ca": "etcd-ca", "front-proxy-ca": "front-proxy-ca"}


@dataclass(frozen=True)
class Leaf:
    authority: str
    common_name: str
    organization: str | None = None
    server: bool = False
    client: bool = True


# The clients' names are those that Kubernetes' default RBAC binds.
LEAVES = {
    "apiserver": Leaf("ca", "kube-apiserver", server=True, client=False),
    "apiserver-kubelet-client": Leaf("ca", "kube-apiserver-kubelet-client", "system:masters"),
    "kube-controller-manager": Leaf("ca", "system:kube-controller-manager"),
    "kube-scheduler": Leaf("ca", "system:kube-scheduler"),
    "kube-proxy": Leaf("ca", "system:kube-proxy"),
    "addon-manager": Leaf("ca", "addon-manager", "system:masters"),
    "admin": Leaf("ca", "admin", "system:masters"),
    "etcd-server": Leaf("etcd-ca", "etcd", server=True),  # etcd's gateway is a client of etcd itself
    "apiserver-etcd-client": Leaf("etcd-ca", "kube-apiserver-etcd-client"),
    "front-proxy-client": Leaf("front-proxy-ca", "front-proxy-client"),
}

# The API's certificate always has this name, so it is good at any address: one that Google chose, or a tunnel's.
CERTIFIED_NAME = "kubernetes"

JOIN_TOKEN = "join-token"
PREVIOUS_TOKENS = "join-token.previous"  # one a line; absent until the first renewal

NODE_FILES = ("ca.crt", JOIN_TOKEN, "kube-proxy.crt", "kube-proxy.key")
# The master signs kubelets' certificates with ca.key. The other CAs' keys and the admin's never leave the folder.
MASTER_FILES = (
    *(f"{name}.crt" for name in AUTHORITIES),
    *(f"{name}.{suffix}" for name in LEAVES if name != "admin" for suffix in ("crt", "key")),
    *("ca.key", "sa.key", "sa.pub", JOIN_TOKEN, PREVIOUS_TOKENS),
)


def server_names(leaf: str, cluster: Cluster) -> frozenset[str]:
    """The host names and addresses that a leaf must cover, in one spelling each."""
    if leaf == "etcd-server":
        peers = cluster.masters if cluster.has_balancer else ()
        return frozenset(("localhost", "127.0.0.1", *(str(master.address) for master in peers)))
    if leaf != "apiserver":
        return frozenset()
    names = (
        *("localhost", "127.0.0.1", str(cluster.network.api_service)),
        *("kubernetes", "kubernetes.default", "kubernetes.default.svc"),
        f"kubernetes.default.svc.{cluster.network.domain}",
        *(name for master in cluster.masters for name in (master.resource_name, str(master.address))),
        *([str(cluster.endpoint.address)] if cluster.endpoint.address else []),
        *cluster.master.names,
    )
    return frozenset(_canonical(name) for name in names)


def _canonical(name: str) -> str:
    try:
        return str(ip_address(name))
    except ValueError:
        return name.lower().rstrip(".")
