"""What a sandbox must leave out of an old cluster."""

from __future__ import annotations

from dataclasses import replace

from trustygen.plan.legacy.pillar import REHEARSAL
from trustygen.spec.model import Cluster
from trustygen.targets import LAST_MINOR_WITH_SALTBASE


def for_sandbox(cluster: Cluster) -> tuple[Cluster, tuple[str, ...]]:
    """The cluster as it can be rehearsed, and a sentence for each difference. Any other cluster is left as it is."""
    differences = []
    if cluster.manifests and cluster.kubernetes.minor <= LAST_MINOR_WITH_SALTBASE:
        # The registry is the one under which a rehearsal's release has its images.
        cluster = replace(
            cluster, pillar={**cluster.pillar, REHEARSAL: True, "kube_docker_registry": "registry.k8s.io"}
        )
        differences.append(
            "of the tree's pods, only the control plane and kube-proxy run; its add-ons, DNS too, do not"
        )
        differences.append("kube-proxy has NET_ADMIN in place of the privilege that the tree gives it")
    if cluster.network.mode == "routes":
        if cluster.master.external:
            kubelet = cluster.components["kubelet"]
            kubelet = replace(kubelet, flags={**kubelet.flags, "cloud-provider": ()})
            cluster = replace(cluster, components={**cluster.components, "kubelet": kubelet})
        else:
            cluster = replace(cluster, network=replace(cluster.network, mode="alias"))
        differences.append("there is no cloud provider, so nothing makes Compute Engine routes")
    return cluster, tuple(differences)
