"""The HTTP proxy of `host.proxy`, and what must be reached without it."""

from __future__ import annotations

from urllib.parse import urlsplit

from trustygen.compiler.quoting import container_argument
from trustygen.compiler.spec.model import Cluster

PROXIED_PODS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")  # the others never call out

_LOOPBACK = ("localhost", "127.0.0.1", "127.0.0.0/8", "::1")
_METADATA = ("169.254.169.254", "metadata", "metadata.google.internal")


def proxy_exceptions(cluster: Cluster) -> str:
    """The value of NO_PROXY; empty without a proxy. Single addresses stand beside ranges, which old curl ignores."""
    if cluster.host.proxy is None:
        return ""
    network = cluster.network
    addresses = (network.nodes, network.pods, network.services, network.api_service)
    masters = (name for master in cluster.masters for name in (master.address, master.resource_name))
    api_names = (urlsplit(cluster.endpoint.url).hostname, *(name.removeprefix("*") for name in cluster.master.names))
    services = ("kubernetes", "kubernetes.default", ".svc", f".{network.domain}")
    names = (*cluster.host.proxy.exceptions, *_LOOPBACK, *_METADATA, *addresses, *masters, *api_names, *services)
    return ",".join(dict.fromkeys(map(str, names)))


def proxy_environment(cluster: Cluster) -> dict[str, str]:
    """The proxy variables, in lower case for curl and in upper case for the programs that read only those."""
    if cluster.host.proxy is None:
        return {}
    url = cluster.host.proxy.url
    upper = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": proxy_exceptions(cluster)}
    return upper | {name.lower(): value for name, value in upper.items()}


def proxy_variables(cluster: Cluster, component: str) -> list[dict[str, str]]:
    """The proxy's entries for the `env` of a component's container."""
    environment = proxy_environment(cluster) if component in PROXIED_PODS else {}
    return [{"name": name, "value": container_argument(value)} for name, value in environment.items()]
