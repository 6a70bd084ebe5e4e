"""The recipe for a saltbase tree of Kubernetes 1.1 to 1.9, and for nodes of a master that is not ours."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from trustygen.compiler import downloads, layout
from trustygen.compiler.downloads import KUBERNETES_IMAGES
from trustygen.compiler.plan.daemons import kubelet_daemon, node_labels, node_taints, runtime_endpoint
from trustygen.compiler.plan.defaults import gates_flag, with_user_flags
from trustygen.compiler.plan.legacy.pillar import grains_for, is_rehearsal, pillar_for
from trustygen.compiler.plan.legacy.pods import (
    built_in_proxy,
    component_of,
    liveness_url,
    mounted_logs,
    read_pod,
    with_settings,
)
from trustygen.compiler.plan.legacy.versions import SERVER_FILES, impossible_settings, old_flags
from trustygen.compiler.plan.model import Daemon, File, Recipe
from trustygen.compiler.plan.state_requests import requests_for
from trustygen.compiler.saltbase.states import ManagedFile, Source, managed_files
from trustygen.compiler.saltbase.tree import open_tree
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError

_POLICY = f"{SERVER_FILES}/abac-authz-policy.jsonl"
WORKLOADS = (layout.MANIFESTS, layout.ADDONS)
SUPPORT = ("/etc/kubernetes/admission-controls", _POLICY)


def legacy_recipe(cluster: Cluster, group: Group) -> Recipe:
    if problems := list(impossible_settings(cluster, group)):
        raise InputError(*problems)
    pillar, grains = pillar_for(cluster), grains_for(cluster, group)
    written = _from_tree(cluster, pillar, grains)
    managed = [file for file in written if file.path.startswith(WORKLOADS)]
    has_proxy = any(component_of(file.path) == "kube-proxy" for file in managed)
    if not group.is_master and not has_proxy and _needs_proxy(cluster, pillar):
        managed.append(built_in_proxy(cluster, requests_of(cluster, "kube-proxy")))
    components = {name: file for file in managed if (name := component_of(file.path))}
    kubelet = _legacy_kubelet(cluster, group)
    return Recipe(
        kubelet=kubelet,
        managed=tuple(managed),
        files=tuple(File(f.path, f.rendered.text.encode(), f.mode) for f in written if f.path.startswith(SUPPORT)),
        images=_images(cluster, components),
        health=_health_urls(cluster, components),
        pillar=pillar,
        grains=grains,
        # These pods mount the host's certificates.
        inputs=dict.fromkeys(("kube-apiserver", "kube-controller-manager"), (layout.CA_CERTIFICATES,)),
        settings=_settings(cluster, group, kubelet, managed),
    )


def requests_of(cluster: Cluster, name: str | None) -> dict[str, str]:
    """What the spec lays over the context of a component's state."""
    component = cluster.components.get(name or "")
    requests = {key: value for key in ("cpurequest", "memoryrequest") if (value := getattr(component, key, None))}
    if name == "etcd" and "cpurequest" in requests:
        requests["cpulimit"] = json.dumps(requests["cpurequest"])  # the trees' name for it, with its quotes
    return requests


def _from_tree(cluster: Cluster, pillar: Mapping[str, Any], grains: Mapping[str, Any]) -> list[ManagedFile]:
    if cluster.manifests is None:
        return []
    tree = open_tree(cluster.manifests)
    under = (layout.MANIFESTS, _POLICY) if is_rehearsal(cluster) else (*WORKLOADS, *SUPPORT)

    def context_for(source: Source) -> dict[str, str]:
        return requests_for(cluster, source) | requests_of(cluster, component_of(source.path))

    files = managed_files(tree, pillar, grains, under, context_for)
    if is_rehearsal(cluster):
        files = [
            f
            for f in files
            if component_of(f.path) in layout.CONTROL_PLANE or f.path == _POLICY or "/etcd-events." in f.path
        ]
    return [with_settings(cluster, file) for file in files]


def _needs_proxy(cluster: Cluster, pillar: Mapping[str, Any]) -> bool:
    """Whether to add our kube-proxy pod: without a tree, or for 1.1, whose tree has none. Later trees decide."""
    if is_rehearsal(cluster) or str(pillar.get("kube_proxy_daemonset")).lower() == "true":
        return False
    return cluster.manifests is None or not cluster.kubernetes.has_proxy_image


def _images(cluster: Cluster, components: Mapping[str, ManagedFile]) -> dict[str, str]:
    """The tag to give each image of the release, which is the name that its pod asks for."""
    names = [name for name in KUBERNETES_IMAGES if name in components and not cluster.components[name].image]
    if not cluster.kubernetes.has_proxy_image:
        names = [name for name in names if name != "kube-proxy"]
    return {name: str(read_pod(components[name].rendered)["spec"]["containers"][0].get("image")) for name in names}


def _health_urls(cluster: Cluster, components: Mapping[str, ManagedFile]) -> dict[str, str]:
    port = 10256 if cluster.kubernetes.has_proxy_health_port else 10249
    probes = {name: url for name, file in components.items() if (url := liveness_url(file))}
    return {"kube-proxy": f"http://127.0.0.1:{port}/healthz", **probes}


def _settings(cluster: Cluster, group: Group, kubelet: Daemon, managed: list[ManagedFile]) -> dict[str, str]:
    logs = {log for file in managed if file.path.startswith(layout.MANIFESTS) for log in mounted_logs(file)}
    settings = {
        "KUBERNETES_MINOR": str(cluster.kubernetes.minor),
        "NETWORK_MODE": cluster.network.mode,
        "MOUNTED_LOGS": " ".join(sorted(logs)),
        "MAY_BOOTSTRAP": str("bootstrap-kubeconfig" in kubelet.flags).lower(),
    }
    if group.is_master:
        settings["LOCAL_API"] = "http://127.0.0.1:8080"
    if cluster.master.external and not cluster.origin("network", "nodes"):
        # Pods reach this range with their own addresses. Our default for it says nothing about another's network.
        settings["NODE_RANGE"] = kubelet.flags.get("non-masquerade-cidr", ("10.0.0.0/8",))[-1]
    return settings


def _legacy_kubelet(cluster: Cluster, group: Group) -> Daemon:
    user, kubernetes = cluster.components["kubelet"], cluster.kubernetes
    rows = [f"kubelet with {cluster.network.mode}"]
    if cluster.master.external:
        rows.append("kubelet of another master")
    if not kubernetes.has_saltbase:
        modern = kubelet_daemon(cluster, group)
        ours = with_user_flags(old_flags(cluster, *rows), {})
        return replace(modern, flags=with_user_flags({}, {**modern.flags, **ours, **user.flags}))

    if group.is_master:
        rows.append("kubelet of the master")
    flags = old_flags(cluster, "kubelet", f"kubelet with {cluster.os.init}", *rows)
    flags |= runtime_endpoint(cluster)
    flags["pod-infra-container-image"] = downloads.image_for("pause", cluster.kubernetes)
    facts = {"hostname-override": "NODE_NAME", "resolv-conf": "RESOLV_CONF"}
    if kubernetes.can_label_node:
        flags["node-labels"] = ",".join(f"{key}={value}" for key, value in sorted(node_labels(cluster, group).items()))
        facts["node-ip"] = "NODE_ADDRESS"
    if kubernetes.can_taint_node and (taints := node_taints(cluster, group)):
        # An old kubelet wants the = even where there is no value.
        flags["register-with-taints"] = ",".join(t if "=" in t else t.replace(":", "=:") for t in taints)
    flags |= {**gates_flag(cluster, "kubelet"), "v": str(user.log_level)}
    facts = {flag: fact for flag, fact in facts.items() if flag not in user.flags}
    return Daemon("kubelet", with_user_flags(flags, user.flags), {}, facts)
