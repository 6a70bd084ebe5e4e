"""Removes from an old cluster the parts that cannot run in a sandbox."""

from __future__ import annotations

from dataclasses import replace

from trustygen.compiler.plan.legacy.pillar import REHEARSAL
from trustygen.compiler.spec.model import Cluster


def for_sandbox(cluster: Cluster) -> tuple[Cluster, tuple[str, ...]]:
    """The cluster as it can be rehearsed, and a sentence for each difference. Any other cluster is left as it is."""
    differences = []
    if not cluster.kubernetes.has_unprivileged_proxy:
        # The registry is the one under which a rehearsal's release has its images.
        pillar = {**cluster.pillar, REHEARSAL: True, "kube_docker_registry": "registry.k8s.io"}
        cluster = replace(cluster, pillar=pillar)
        differences.append(f"kube-proxy does not run: that of {cluster.kubernetes.series} needs a privileged pod")
        if cluster.manifests:
            differences.append("of the tree's pods, only the control plane runs; its add-ons, DNS too, do not")
    if cluster.network.mode == "routes":
        if cluster.master.external:
            kubelet = cluster.components["kubelet"]
            kubelet = replace(kubelet, flags={**kubelet.flags, "cloud-provider": ()})
            cluster = replace(cluster, components={**cluster.components, "kubelet": kubelet})
        else:
            cluster = replace(cluster, network=replace(cluster.network, mode="alias"))
        differences.append("there is no cloud provider, so nothing makes Compute Engine routes")
    return cluster, tuple(differences)
