"""Finds settings that open the cluster to more callers than its owner is likely to mean."""

from __future__ import annotations

from collections.abc import Iterator
from ipaddress import collapse_addresses

from trustygen.compiler.nested import value_at
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding

ALWAYS_ALLOW = Code(
    "always-allow",
    cause="With the authorization mode AlwaysAllow, whoever is authenticated may do anything, and that includes the "
    "service account of every pod.",
    cure="Delete the setting, and grant rights with RBAC.",
)
OPEN_API = Code(
    "open-api",
    cause="gce.api_networks lets the whole internet reach the API, so one leaked credential or one flaw opens it.",
    cure="List only your own ranges. Waive the finding if the API is meant to be public.",
)
UNSUITABLE_ACCOUNT = Code(
    "unsuitable-account",
    cause="The machines' service accounts do not fit gce.iam or gce.secrets.",
    cure="Leave out one of the settings that disagree.",
)


def check_authorization(cluster: Cluster) -> Iterator[Finding]:
    for name in ("kube-apiserver", "kubelet"):
        component = cluster.components[name]
        if flag := component.flags.get("authorization-mode"):
            modes, at = ",".join(flag).split(","), ("flags", "authorization-mode")
        else:
            modes, at = [value_at(component.config, "authorization", "mode")], ("config", "authorization")
        if "AlwaysAllow" in modes:
            origin = cluster.origin("components", name, *at, "mode") or cluster.origin("components", name, *at)
            message = f"with AlwaysAllow, {name} lets every pod's service account do anything"
            yield ALWAYS_ALLOW.warning(message, origin, "delete the line")


def check_api_networks(cluster: Cluster) -> Iterator[Finding]:
    if any(network.prefixlen == 0 for network in collapse_addresses(cluster.gce.api_networks)):
        message = "gce.api_networks opens the API to the whole internet"
        yield OPEN_API.warning(message, cluster.origin("gce", "api_networks"), "list only your own ranges")


def check_accounts(cluster: Cluster) -> Iterator[Finding]:
    gce = cluster.gce
    for key, is_set in (("iam", gce.iam == "managed"), ("secrets", cluster.uses_secret_manager)):
        if is_set and (cluster.master.external or cluster.network.mode == "routes"):
            message = f"gce.{key} needs resources that `up` does not make for an external master, or with routes"
            yield UNSUITABLE_ACCOUNT.error(message, cluster.origin("gce", key), "leave it out")
            return
    if gce.iam == "managed" and gce.service_account:
        message = "gce.service_account has no effect with gce.iam: managed"
        hint = "remove it, or name it under the master or a pool"
        yield UNSUITABLE_ACCOUNT.error(message, cluster.origin("gce", "service_account"), hint)
