"""What masters must know to issue certificates and to admit nodes, and where nodes find them."""

from __future__ import annotations

from ipaddress import ip_address
from typing import Any

from trustygen.compiler.spec.accounts import account_of, managed_account_id
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster

POOL_TABLE_FORMAT = 1
# The API's certificate always has this name, so it is good at any address: one that Google chose, or a tunnel's.
CERTIFIED_NAME = "kubernetes"


def identity_settings(cluster: Cluster, group: Group) -> dict[str, object]:
    if cluster.master.external:
        return {}
    addresses = [str(master.address) for master in cluster.masters]
    if not group.is_master:
        return {"CERTIFICATE_LIFETIME": cluster.certificate_lifetime, "MASTER_ADDRESSES": " ".join(addresses)}
    return {
        "CERTIFICATE_LIFETIME": cluster.certificate_lifetime,
        "API_NAMES": " ".join(api_names(cluster)),
        # After three masters have become one, nodes call the balancer until they are replaced.
        "BALANCER_ADDRESS": "" if cluster.has_balancer else cluster.master.balancer_address or "",
        "ETCD_NAMES": " ".join(["localhost", "127.0.0.1", *(addresses if cluster.has_balancer else ())]),
    }


def api_names(cluster: Cluster) -> list[str]:
    """The host names and addresses that the API's certificate covers, in one spelling each."""
    names = (
        *("localhost", "127.0.0.1", str(cluster.network.api_service), str(cluster.endpoint.address)),
        *(CERTIFIED_NAME, "kubernetes.default", "kubernetes.default.svc"),
        f"kubernetes.default.svc.{cluster.network.domain}",
        *(name for master in cluster.masters for name in (master.resource_name, str(master.address))),
        *cluster.master.names,
    )
    return sorted(set(map(_canonical, names)))


def pool_table(cluster: Cluster) -> dict[str, Any]:
    """For each pool: its managed groups' name, its machines' account, and the user's secrets that they get."""
    rows = [
        {
            "name": pool,
            "group": group.resource_name,
            "account": managed_account_id(cluster, group) or account_of(cluster, group),
            "secrets": cluster.secret_names(group),
        }
        for pool, group in sorted(cluster.node_groups.items())
    ]
    return {"format": POOL_TABLE_FORMAT, "pools": rows}


def _canonical(name: str) -> str:
    try:
        return str(ip_address(name))
    except ValueError:
        return name.lower().rstrip(".")
