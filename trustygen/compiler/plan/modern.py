"""The recipe for Kubernetes 1.17 and later: the built-in tree, or a user's tree of the same kind."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from trustygen.compiler import downloads, layout
from trustygen.compiler.plan.audit import audit_folder, audit_rotation
from trustygen.compiler.plan.compute_engine import autoscaled_groups
from trustygen.compiler.plan.daemons import kubelet_daemon
from trustygen.compiler.plan.defaults import (
    api_for,
    as_arguments,
    default_flags,
    gates_flag,
    health_urls,
    local_api,
    with_user_config,
    with_user_flags,
)
from trustygen.compiler.plan.inputs import UserFiles
from trustygen.compiler.plan.metrics import METRICS_PORTS
from trustygen.compiler.plan.model import Recipe
from trustygen.compiler.plan.network import proxy_variables
from trustygen.compiler.plan.state_requests import requests_for
from trustygen.compiler.quoting import container_argument, json_text
from trustygen.compiler.saltbase.standalone import SALT_ROLES
from trustygen.compiler.saltbase.states import managed_files
from trustygen.compiler.saltbase.tree import Tree
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.spec.workloads import Template

# The spec turns every `_` in a flag's name into `-`, which kube-controller-manager long took for another name.
_UNDERSCORED = {"concurrent-rc-syncs": "concurrent_rc_syncs"}
_CALLING_OUT = ("kube-apiserver", "kube-controller-manager")
_BUDGET = re.compile(r"\bkind\W+PodDisruptionBudget\b")
_POD_CA_CERTIFICATES = "/etc/ssl/certs/trustygen.pem"  # Go trusts every file of this folder, beside the image's own


def modern_recipe(cluster: Cluster, group: Group, tree: Tree, kubernetes_digest: str) -> Recipe:
    components = layout.POD_COMPONENTS if group.is_master else ("kube-proxy",)
    configs = _configs(cluster, group)
    files = UserFiles(filter(group.gets, cluster.files))
    named = {
        name: files.named_by(cluster.components[name].flags, cluster.components[name].config) for name in components
    }
    digests = {name: files.digests(named[name]) for name in components}
    if certificates := b"".join(cluster.host.ca_certificates):
        for name in digests.keys() & _CALLING_OUT:
            digests[name][layout.CA_CERTIFICATES] = hashlib.sha256(certificates).hexdigest()
    described = {name: _component(cluster, group, name, kubernetes_digest, digests[name]) for name in components}
    pillar = {**cluster.pillar, "trustygen": {**_pillar(cluster), "components": described}}
    roles = [SALT_ROLES[group.role]]
    grains = {"roles": roles, "pool": group.pool or "", "oscodename": cluster.os.name, **cluster.grains}

    under = (f"{layout.MANIFESTS}/", f"{layout.ADDONS}/")
    managed = managed_files(tree, pillar, grains, under, partial(requests_for, cluster))
    images = {name: downloads.image_for(name, cluster.kubernetes) for name in components if name != "etcd"}
    # A component's own kubeconfig and configuration file are named after it.
    inputs = {name: (*digests[name], *(path for path in configs if f"/{name}." in path)) for name in components}
    return Recipe(
        kubelet=kubelet_daemon(cluster, group),
        managed=tuple(managed),
        images=images,
        health=health_urls(cluster),
        pillar=pillar,
        grains=grains,
        configs=configs,
        inputs=inputs,
    )


def _pillar(cluster: Cluster) -> dict[str, Any]:
    """The values under pillar.trustygen, which docs/how-to/templates.md lists."""
    network = cluster.network
    return {
        "name": cluster.name,
        "kubernetes": str(cluster.kubernetes),
        "kubernetes_minor": cluster.kubernetes.minor,
        "api_address": str(cluster.endpoint.address),
        "api_port": layout.API_PORT,
        "pod_range": str(network.pods),
        "service_range": str(network.services),
        "dns_address": str(network.dns),
        "dns_domain": network.domain,
        "dns_image": cluster.components["coredns"].image or downloads.image_for("coredns", cluster.kubernetes),
        "dns_replicas": cluster.coredns.replicas,
        "dns_one_per_machine": cluster.coredns.replicas > 1 and _has_untainted_pool(cluster),
        "dns_has_budget": _dns_has_budget(cluster),
        "dns_upstreams": cluster.coredns.upstreams,
        "autoscaled_groups": autoscaled_groups(cluster),
        "metrics_ports": METRICS_PORTS if cluster.monitor.metrics else {},
        "dns_stub_domains": cluster.coredns.stub_domains,
    }


def _dns_has_budget(cluster: Cluster) -> bool:
    """Whether CoreDNS gets a disruption budget: where another machine can serve, and the user brings none.

    A pod under two budgets cannot be evicted at all.
    """
    texts = (addon.text for addon in cluster.addons if isinstance(addon, Template))
    objects = (part for text in texts for part in text.split("\n---"))
    has_own = any(_BUDGET.search(text) and "kube-dns" in text for text in objects)
    return cluster.coredns.replicas > 1 and (_has_untainted_pool(cluster) or cluster.has_balancer) and not has_own


def _has_untainted_pool(cluster: Cluster) -> bool:
    """Whether some pool takes any pod. Its size is ignored, since that must not change the master's release."""
    return any(all(taint.endswith(":PreferNoSchedule") for taint in pool.taints) for pool in cluster.pools.values())


def _component(
    cluster: Cluster, group: Group, name: str, kubernetes_digest: str, file_digests: Mapping[str, str]
) -> dict[str, Any]:
    user = cluster.components[name]
    config = _kube_proxy_config(cluster) if name == "kube-proxy" and user.config else None
    defaults = {"config": layout.KUBE_PROXY_CONFIG} if config else default_flags(cluster, name, group=group)
    if name == "etcd":
        defaults["log-level"] = "debug" if user.debug else "info"
    else:
        defaults["v"] = str(user.log_level)
    if name == "kube-apiserver":
        defaults |= audit_rotation(cluster)
    if name == "kube-apiserver" and cluster.encrypt_secrets:
        defaults["encryption-provider-config"] = layout.ENCRYPTION_CONFIG
    flags = with_user_flags(defaults, user.flags)
    if cluster.kubernetes.has_underscored_flags:
        flags = {_UNDERSCORED.get(flag, flag): values for flag, values in flags.items()}
    arguments = as_arguments(flags)
    if not config:
        arguments += (f"--{flag}={value}" for flag, value in gates_flag(cluster, name).items())
    inputs = json_text([kubernetes_digest, config, *file_digests.items()])
    return {
        "image": user.image or downloads.image_for(name, cluster.kubernetes),
        "arguments": [container_argument(argument) for argument in arguments],
        "env": proxy_variables(cluster, name),
        "mounts": _mounts(cluster, name),
        "config_file": layout.KUBE_PROXY_CONFIG if config else "",
        # kubelet restarts a pod only when its manifest changes, so the manifest names what else it depends on.
        "inputs": hashlib.sha256(inputs.encode()).hexdigest()[:16],
    }


def _mounts(cluster: Cluster, name: str) -> list[dict[str, Any]]:
    """What the spec makes a pod need of the host, each as an item of `volumes` and one of `volumeMounts`."""

    def mount(volume: str, source: str, kind: str, target: str) -> dict[str, Any]:
        return {
            "volume": {"name": volume, "hostPath": {"path": source, "type": kind}},
            "mount": {"name": volume, "mountPath": target, "readOnly": kind == "File"},
        }

    mounts = []
    if name in _CALLING_OUT and cluster.host.ca_certificates:
        mounts.append(mount("ca-certificates", layout.CA_CERTIFICATES, "File", _POD_CA_CERTIFICATES))
    if name == "kube-apiserver" and (folder := audit_folder(cluster)):
        mounts.append(mount("audit-log", folder, "DirectoryOrCreate", folder))
    return mounts


def _kube_proxy_config(cluster: Cluster) -> dict[str, Any]:
    """kube-proxy's configuration file. With a file it ignores its flags, so our defaults move here."""
    user = cluster.components["kube-proxy"]
    flags = default_flags(cluster, "kube-proxy")
    config: dict[str, Any] = {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": flags["kubeconfig"]},
        "clusterCIDR": flags["cluster-cidr"],
        "mode": flags["proxy-mode"],
        "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
    }
    if "iptables-localhost-nodeports" in flags:
        config["iptables"] = {"localhostNodePorts": False}
    if "metrics-bind-address" in flags:
        config["metricsBindAddress"] = flags["metrics-bind-address"]
    if user.feature_gates:
        config["featureGates"] = dict(user.feature_gates)
    return with_user_config(config, user.config)


def _configs(cluster: Cluster, group: Group) -> dict[str, dict[str, Any]]:
    clients = [(name, api_for(cluster, group), _certificate(name)) for name in ("kubelet", "kube-proxy")]
    if group.is_master:
        local = local_api(cluster)
        clients += [(name, local, _certificate(name)) for name in ("kube-controller-manager", "kube-scheduler")]
        clients.append(("admin", local, _certificate("addon-manager")))
    configs = {f"/etc/kubernetes/{name}.kubeconfig": _kubeconfig(name, url, user) for name, url, user in clients}
    if cluster.components["kube-proxy"].config:
        configs[layout.KUBE_PROXY_CONFIG] = _kube_proxy_config(cluster)
    return configs


def _certificate(name: str) -> dict[str, str]:
    return {"client-certificate": f"{layout.PKI}/{name}.crt", "client-key": f"{layout.PKI}/{name}.key"}


def _kubeconfig(name: str, server: str, credentials: Mapping[str, str]) -> dict[str, Any]:
    """A kubeconfig that names its credentials by path, and so holds no secret."""
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "local", "cluster": {"server": server, "certificate-authority": f"{layout.PKI}/ca.crt"}}],
        "users": [{"name": name, "user": credentials}],
        "contexts": [{"name": name, "context": {"cluster": "local", "user": name}}],
        "current-context": name,
    }
