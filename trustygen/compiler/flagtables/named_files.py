"""The flags that name a file of a Kubernetes kind, and the API versions in which a binary can read each."""

from __future__ import annotations

import mmap
import re
from collections.abc import Container
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # a build needs only the table below
    from trustygen.compiler.flagtables.binary import Binary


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


def file_versions(binary: Binary, flags: Container[str]) -> dict[str, list[str]]:
    """For each flag, the versions of its kind that are compiled in, read from the method names that Go keeps."""
    found = {}
    with binary.path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for flag, (kind, package) in FILE_KINDS.get(binary.name, {}).items():
            methods = re.finditer(re.escape(f".(*{kind}).DeepCopyObject").encode(), content)
            paths = [content[max(0, match.start() - 80) : match.start()] for match in methods]
            matches = (re.search(rf"/{package}/(v\d\w*)$".encode(), path) for path in paths)
            if (versions := sorted({match[1].decode() for match in matches if match})) and flag in flags:
                found[flag] = versions
    return found
