"""Lets kubelet pull from Artifact Registry with the machine's own account. agent/nodes/registry_login.py answers it.

From 1.23 kubelet runs the agent as its credential provider. From 1.18 to 1.22 its built-in provider does the same work,
and cannot be switched off. That of 1.17 does not know pkg.dev, so there the agent keeps a login file fresh.
"""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.compiler import layout
from trustygen.compiler.plan.model import File
from trustygen.compiler.quoting import json_file
from trustygen.compiler.spec.model import Cluster

_HOSTS = ("*.pkg.dev", "gcr.io", "*.gcr.io")  # to kubelet, a star is one part of a name
_FLAGS = {
    "image-credential-provider-config": layout.CREDENTIAL_PROVIDERS,
    "image-credential-provider-bin-dir": layout.SCRIPTS,
}
_GATE = "KubeletCredentialProviders"


def provider_flags(cluster: Cluster) -> dict[str, str]:
    """kubelet's flags for our provider. There are none if the user brings a provider, or drops ours."""
    user = cluster.components["kubelet"]
    is_wanted = _FLAGS.keys().isdisjoint(user.flags) and user.feature_gates.get(_GATE, True)
    return dict(_FLAGS) if is_wanted and cluster.kubernetes.can_replace_cloud_credentials else {}


def provider_gates(cluster: Cluster) -> dict[str, bool]:
    """The built-in provider is switched off: it serves one host more, and waits without end for the metadata server."""
    gates = {
        _GATE: cluster.kubernetes.gates_credential_providers,
        "DisableKubeletCloudCredentialProviders": cluster.kubernetes.enables_cloud_credentials,
    }
    return {gate: True for gate, is_needed in gates.items() if is_needed and provider_flags(cluster)}


def provider_files(cluster: Cluster) -> Iterator[File]:
    if not cluster.kubernetes.can_replace_cloud_credentials:
        return
    version = "v1" if cluster.kubernetes.has_credential_providers_v1 else "v1alpha1"
    provider = {
        "name": "registry-login.sh",
        "apiVersion": f"credentialprovider.kubelet.k8s.io/{version}",
        "matchImages": list(_HOSTS),
        "defaultCacheDuration": "1m",
    }
    config = {"apiVersion": f"kubelet.config.k8s.io/{version}", "kind": "CredentialProviderConfig"}
    yield File(layout.CREDENTIAL_PROVIDERS, json_file({**config, "providers": [provider]}))


def login_settings(cluster: Cluster) -> dict[str, object]:
    needs_file = cluster.kubernetes.needs_registry_login_file
    return {"REGISTRY_HOSTS": " ".join(_HOSTS), **({"REGISTRY_LOGIN_FILE": True} if needs_file else {})}
