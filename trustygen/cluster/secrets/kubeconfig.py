"""Kubeconfigs that hold their own credentials."""

from __future__ import annotations

import base64
from collections.abc import Mapping

import yaml


def client_kubeconfig(
    cluster: str, user_name: str, leaf: str, files: Mapping[str, bytes], server: str, tls_server_name: str | None
) -> str:
    """A kubeconfig for one user. `files` has ca.crt, and the certificate and key of `leaf`."""

    def data(name: str) -> str:
        return base64.b64encode(files[name]).decode()

    user = f"{cluster}-{user_name}"
    entry = {"server": server, "certificate-authority-data": data("ca.crt")}
    if tls_server_name:
        entry["tls-server-name"] = tls_server_name
    credentials = {"client-certificate-data": data(f"{leaf}.crt"), "client-key-data": data(f"{leaf}.key")}
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": cluster,
        "contexts": [{"name": cluster, "context": {"cluster": cluster, "user": user}}],
        "clusters": [{"name": cluster, "cluster": entry}],
        "users": [{"name": user, "user": credentials}],
    }
    return yaml.safe_dump(document, sort_keys=False)


def server_of(kubeconfig: bytes | None) -> tuple[str, str | None] | None:
    """The kubeconfig's server and tls-server-name; None if it is missing or damaged."""
    try:
        entry = yaml.safe_load(kubeconfig or b"")["clusters"][0]["cluster"]
        return str(entry["server"]), entry.get("tls-server-name")
    except (yaml.YAMLError, LookupError, TypeError, ValueError):
        return None
