"""How the user's computer reaches the API."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from trustygen.cluster.fleet.drain import Drainer
from trustygen.cluster.fleet.kinds.address import api_address_path, has_public_api
from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.kube.client import KubeClient
from trustygen.cluster.secrets.folder import KUBECONFIG, read_file
from trustygen.cluster.secrets.kubeconfig import server_of
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.secrets.store import point_kubeconfig
from trustygen.compiler.layout import API_PORT
from trustygen.compiler.plan.identity import CERTIFIED_NAME
from trustygen.compiler.spec.model import Cluster
from trustygen.progress import Progress


def write_kubeconfig(compute: Compute, cluster: Cluster, secrets: Secrets) -> str:
    """Aim the admin kubeconfig at the master's external address, or else its internal one. Returns the server."""
    if (chosen := _server_set_by_user(secrets.kubeconfig_path)) is not None:
        return chosen
    server, name = cluster.endpoint.url, None
    if has_public_api(cluster):
        address = compute.get(api_address_path(cluster))["address"]
        server, name = f"https://{address}:{API_PORT}", None if address in cluster.master.names else CERTIFIED_NAME
    point_kubeconfig(cluster, secrets.folder, server, name)
    return server


def connect(secrets: Secrets, server: str) -> KubeClient:
    return KubeClient.from_kubeconfig(secrets.kubeconfig(server, CERTIFIED_NAME))


def open_api(cluster: Cluster, secrets: Secrets, server: str | None) -> KubeClient:
    """Connect to `server`, or else to where admin.kubeconfig points."""
    known = server_of(read_file(secrets.folder, KUBECONFIG))
    return connect(secrets, server or (known[0] if known else cluster.endpoint.url))


@contextmanager
def open_drainer(
    cluster: Cluster, secrets: Secrets, server: str | None, timeout: float, progress: Progress
) -> Iterator[Drainer]:
    with open_api(cluster, secrets, server) as kube:
        yield Drainer(kube, cluster.kubernetes, timeout, progress)


def _server_set_by_user(kubeconfig: Path) -> str | None:
    """The kubeconfig's server if the user set it, which is so for a DNS name or a loopback address."""
    entry = server_of(kubeconfig.read_bytes()) if kubeconfig.is_file() else None
    if entry is None:
        return None
    try:
        return entry[0] if ip_address(urlsplit(entry[0]).hostname or "").is_loopback else None
    except ValueError:
        return entry[0]
