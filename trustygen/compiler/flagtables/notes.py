"""Notes on removed flags and gates: the reason, the successor, and the version where no table shows it."""

from __future__ import annotations

from typing import NamedTuple


class Note(NamedTuple):
    removed: str | None = None  # the first version without it
    reason: str | None = None  # follows "it was removed in 1.N, "
    advice: str | None = None


def _all(names: str, note: Note) -> dict[str, Note]:
    return dict.fromkeys(names.split(), note)


def _use(flag: str) -> Note:
    return Note(advice=f"use --{flag}")


_EVERYWHERE = {
    **_all(
        "add-dir-header alsologtostderr log-backtrace-at log-dir log-file log-file-max-size logtostderr one-output "
        "skip-headers skip-log-headers stderrthreshold",
        Note(reason="with the other flags for log files", advice="delete the line: logs go to stderr"),
    ),
}
_INSECURE_PORT = {
    "port": Note(reason="with plain HTTP", advice="delete the line, or use --secure-port"),
    "address": Note(reason="with plain HTTP", advice="delete the line, or use --bind-address"),
}
_BY_COMPONENT = {
    "kubelet": {
        "nosystemd": Note("1.2"),
        "babysit-daemons": Note("1.7"),
        "api-servers": _use("kubeconfig"),
        "require-kubeconfig": Note(advice="delete the line: --kubeconfig is enough"),
        "experimental-bootstrap-kubeconfig": _use("bootstrap-kubeconfig"),
        "experimental-kernel-memcg-notification": _use("kernel-memcg-notification"),
        "experimental-allowed-unsafe-sysctls": _use("allowed-unsafe-sysctls"),
        "allow-privileged": Note(advice="delete the line: kubelet always allows privileged pods"),
        "container-runtime": Note(advice="delete the line: --container-runtime-endpoint is enough"),
        "pod-infra-container-image": Note(advice="delete the line: containerd's sandbox_image names that image"),
        "docker-endpoint": Note(reason="with dockershim", advice="use --container-runtime-endpoint"),
        **_all(
            "network-plugin network-plugin-mtu cni-bin-dir cni-conf-dir cni-cache-dir image-pull-progress-deadline "
            "experimental-dockershim-root-directory",
            Note(reason="with dockershim"),
        ),
    },
    "kube-apiserver": {
        **_INSECURE_PORT,
        "insecure-port": _INSECURE_PORT["port"],
        "insecure-bind-address": _INSECURE_PORT["address"],
        "experimental-encryption-provider-config": _use("encryption-provider-config"),
        "service-account-api-audiences": _use("api-audiences"),
        "basic-auth-file": Note(advice="use client certificates, or --token-auth-file"),
        "PodSecurityPolicy": Note(advice="use PodSecurity"),
        "SecurityContextDeny": Note(advice="use PodSecurity"),
    },
    "kube-controller-manager": {
        **_INSECURE_PORT,
        "experimental-cluster-signing-duration": _use("cluster-signing-duration"),
        "pod-eviction-timeout": Note(advice="use kube-apiserver's --default-unreachable-toleration-seconds"),
    },
    "kube-scheduler": {
        **_INSECURE_PORT,
        **_all("policy-config-file policy-configmap algorithm-provider", _use("config")),
    },
    "kube-proxy": {"conntrack-max": _use("conntrack-max-per-core")},
}


def note_on(component: str, name: str) -> Note:
    return _BY_COMPONENT.get(component, {}).get(name) or _EVERYWHERE.get(name) or Note()
