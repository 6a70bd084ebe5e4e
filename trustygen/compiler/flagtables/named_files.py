"""The flags that name a file of a Kubernetes kind."""

from __future__ import annotations

from typing import NamedTuple


class FileKind(NamedTuple):
    kind: str
    package: str = r"[\w.-]+"  # a pattern for the Go package above its versions, where other kinds have its name


FILE_KINDS = {
    "kube-apiserver": {
        "admission-control-config-file": FileKind("AdmissionConfiguration"),
        "audit-policy-file": FileKind("Policy", "audit"),
        "authentication-config": FileKind("AuthenticationConfiguration"),
        "authorization-config": FileKind("AuthorizationConfiguration"),
        "egress-selector-config-file": FileKind("EgressSelectorConfiguration"),
        "encryption-provider-config": FileKind("EncryptionConfiguration"),
        "tracing-config-file": FileKind("TracingConfiguration", "apiserver"),
    },
    "kube-scheduler": {"config": FileKind("KubeSchedulerConfiguration")},
    "kube-proxy": {"config": FileKind("KubeProxyConfiguration")},
    "kubelet": {
        "config": FileKind("KubeletConfiguration"),
        "image-credential-provider-config": FileKind("CredentialProviderConfig"),
    },
}
