"""Runs the admission checks. Each message starts with kubelet's own name for the reason."""

from __future__ import annotations

import math
from collections.abc import Iterator

from trustygen.compiler.checks.pods.admission.affinity import check_affinity
from trustygen.compiler.checks.pods.admission.kubelet import Candidate, gate
from trustygen.compiler.checks.pods.admission.ports import check_ports
from trustygen.compiler.checks.pods.admission.resources import check_resources
from trustygen.compiler.checks.pods.rules import INVALID_POD, containers_of, each
from trustygen.compiler.plan.daemons import list_setting
from trustygen.compiler.plan.model import Daemon, Plan
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.targets import Version
from trustygen.findings import Code, Finding

NODE_NAME = Code(
    "node-name",
    cause="A static pod sets nodeName. kubelet replaces it with its own name, so the pod runs on every machine.",
    cure="Delete nodeName, and choose the machines with `roles` and `pools`.",
)
POD_NOT_ADMITTED = Code(
    "pod-not-admitted",
    cause="A static pod asks for another operating system, an unsafe sysctl, or a feature that kubelet has turned off.",
    cure="Change the pod, or the setting of kubelet that the hint names.",
)

# By the minor from which kubelet allows each without being told to.
_SAFE_SYSCTLS = {
    "kernel.shm_rmid_forced": 0,
    "net.ipv4.ip_local_port_range": 0,
    "net.ipv4.tcp_syncookies": 0,
    "net.ipv4.ping_group_range": 18,
    "net.ipv4.ip_unprivileged_port_start": 22,
    "net.ipv4.ip_local_reserved_ports": 27,
    **{f"net.ipv4.tcp_{name}": 29 for name in ("fin_timeout", "keepalive_time", "keepalive_intvl", "keepalive_probes")},
    "net.ipv4.tcp_rmem": 32,
    "net.ipv4.tcp_wmem": 32,
}


def check_admission(cluster: Cluster, plan: Plan, candidates: list[Candidate]) -> Iterator[Finding]:
    kubernetes, kubelet = cluster.kubernetes, plan.daemons["kubelet"]
    for candidate in candidates:
        yield from check_affinity(plan, kubernetes, candidate)
        yield from _check_node_and_os(candidate, kubernetes)
        yield from _check_restarts(candidate, kubelet, kubernetes)
        yield from _check_sysctls(candidate, kubelet, kubernetes)
    yield from check_ports(candidates, kubernetes)
    yield from check_resources(cluster, plan, candidates)


def _check_node_and_os(candidate: Candidate, kubernetes: Version) -> Iterator[Finding]:
    origin = candidate.pod.document.origin
    if node := candidate.spec.get("nodeName"):
        message = f"NodeName: kubelet puts its own name in place of {node}, so {candidate.name} runs on every machine"
        yield NODE_NAME.warning(message, origin("spec", "nodeName"), "choose machines with `roles` and `pools`")
    if (system := candidate.spec.get("os", {}).get("name", "linux")) != "linux":
        message = f"PodOSNotSupported: {candidate.name} is for {system}, but the machines run linux"
        yield POD_NOT_ADMITTED.error(message, origin("spec", "os", "name"))
    label = candidate.data["metadata"].get("labels", {}).get("kubernetes.io/os", "linux")
    if label != "linux" and kubernetes.checks_pod_os:
        message = f"PodOSSelectorNodeLabelDoesNotMatch: {candidate.name} is labelled for {label}, not linux"
        yield POD_NOT_ADMITTED.error(message, origin("metadata", "labels", "kubernetes.io/os"))


def _check_restarts(candidate: Candidate, kubelet: Daemon, kubernetes: Version) -> Iterator[Finding]:
    for path, container in containers_of(candidate.spec):
        if not (policy := container.get("restartPolicy")):
            continue
        origin = candidate.pod.document.origin(*path, "restartPolicy")
        if (path[1], policy) == ("initContainers", "Always"):
            if not gate(kubelet, "SidecarContainers", default=kubernetes.enables_sidecars):
                message = (
                    f"InitContainerRestartPolicyForbidden: an init container of {candidate.name} has restartPolicy"
                )
                yield POD_NOT_ADMITTED.error(message, origin, "turn on kubelet's feature gate SidecarContainers")
        elif not gate(kubelet, "ContainerRestartRules", default=kubernetes.enables_container_restart_rules):
            message = "a container's restartPolicy can only be Always, and only on an init container"
            yield INVALID_POD.error(message, origin, "others need the feature gate ContainerRestartRules")


def _check_sysctls(candidate: Candidate, kubelet: Daemon, kubernetes: Version) -> Iterator[Finding]:
    context = candidate.spec.get("securityContext", {})
    for path, sysctl in each(context, ("spec", "securityContext"), "sysctls"):
        name, origin = sysctl.get("name", "").replace("/", "."), candidate.pod.document.origin(*path, "name")
        allowed = list_setting(kubelet, "allowed-unsafe-sysctls", "allowedUnsafeSysctls")
        if name.startswith("net.") and candidate.spec.get("hostNetwork"):
            yield POD_NOT_ADMITTED.error(f"SysctlForbidden: with hostNetwork, a pod may not set {name}", origin)
        elif kubernetes.minor < _SAFE_SYSCTLS.get(name, math.inf) and not any(
            name.startswith(pattern[:-1]) if pattern.endswith("*") else name == pattern for pattern in allowed
        ):
            report = POD_NOT_ADMITTED.error if kubernetes.has_known_safe_sysctls else POD_NOT_ADMITTED.warning
            message = f"SysctlForbidden: {candidate.name} sets {name}, which is not among kubelet's safe sysctls"
            yield report(message, origin, "list it in kubelet's allowed-unsafe-sysctls")
