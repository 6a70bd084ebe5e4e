"""The administrator's kubeconfig, which holds its own credentials."""

from __future__ import annotations

import base64
from collections.abc import Mapping

import yaml


def admin_kubeconfig(cluster: str, files: Mapping[str, bytes], server: str, tls_server_name: str | None) -> str:
    def data(name: str) -> str:
        return base64.b64encode(files[name]).decode()

    user = f"{cluster}-admin"
    entry = {"server": server, "certificate-authority-data": data("ca.crt")}
    if tls_server_name:
        entry["tls-server-name"] = tls_server_name
    credentials = {"client-certificate-data": data("admin.crt"), "client-key-data": data("admin.key")}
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
    """Its server and tls-server-name; None if it is missing or damaged."""
    try:
        entry = yaml.safe_load(kubeconfig or b"")["clusters"][0]["cluster"]
        return str(entry["server"]), entry.get("tls-server-name")
    except (yaml.YAMLError, LookupError, TypeError, ValueError):
        return None
