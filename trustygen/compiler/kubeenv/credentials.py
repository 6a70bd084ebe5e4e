"""The credentials in a kube-env, as files for the secrets folder."""

from __future__ import annotations

import base64
import binascii
from collections.abc import Mapping

from trustygen.compiler.kubeenv.keys import CREDENTIAL, NODE_CREDENTIALS
from trustygen.compiler.kubeenv.read import BAD_KUBE_ENV, Value
from trustygen.compiler.targets import Role
from trustygen.errors import InputError
from trustygen.findings import Origin


def credentials_in(values: Mapping[str, Value], origin: Origin) -> dict[Role, dict[str, bytes]]:
    """Credential files by role: those of kubelet and kube-proxy for nodes, and the rest for the master."""
    files: dict[Role, dict[str, bytes]] = {"node": {}, "master": {}}
    for key, value in values.items():
        if key in NODE_CREDENTIALS and value.text:
            files["node"][NODE_CREDENTIALS[key]] = _content(key, value, strict=True)
        elif CREDENTIAL.fullmatch(key) and value.text:
            files["master"][key.lower().replace("_", "-")] = _content(key, value, strict=False)
    node = files["node"]
    if "ca.crt" not in node:
        raise InputError(BAD_KUBE_ENV.error("CA_CERT is missing or empty, so nodes could not trust the master", origin))
    if ("kubelet.crt" in node) != ("kubelet.key" in node) or not node.keys() & {"kubelet.crt", "kubelet-token"}:
        raise InputError(BAD_KUBE_ENV.error("kubelet needs KUBELET_CERT with KUBELET_KEY, or KUBELET_TOKEN", origin))
    return {role: named for role, named in files.items() if named}


def _content(key: str, value: Value, *, strict: bool) -> bytes:
    if key.endswith(("_CERT", "_KEY")):
        try:
            content = base64.b64decode("".join(value.text.split()), validate=True)
        except (binascii.Error, ValueError):
            content = b""
        if b"-----BEGIN " in content and b"-----END " in content:
            return content
        if strict:
            message = f"{key} is not a PEM file in base64; was it cut short, or blanked out?"
            raise InputError(BAD_KUBE_ENV.error(message, value.origin))
    elif strict and not (value.text.isprintable() and value.text.isascii()):
        raise InputError(BAD_KUBE_ENV.error(f"{key} has characters that no token has", value.origin))
    return value.text.encode(errors="replace")
