"""A cluster's secrets in memory, and the share of them that each role gets."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from trustygen.errors import InputError
from trustygen.findings import Code
from trustygen.secrets.folder import KUBECONFIG
from trustygen.secrets.kubeconfig import admin_kubeconfig
from trustygen.secrets.profiles import MASTER_FILES, NODE_FILES
from trustygen.secrets.value import format_value
from trustygen.targets import Role

EXTERNAL_SECRETS = Code(
    "external-secrets",
    cause="The spec names an external master, so trustygen has no CA: nodes get only imported credentials.",
    cure="Bring the nodes' credentials with `trustygen import kube-env`. Use that master's own kubeconfig.",
)


@dataclass(frozen=True)
class Secrets:
    cluster: str
    folder: Path
    api_server: str
    fingerprint: str | None  # of the cluster's CA; None with an external master
    files: Mapping[str, bytes] = field(repr=False)  # ours, by name; none with an external master
    imported: Mapping[Role, Mapping[str, bytes]] = field(repr=False)

    @property
    def ca_certificate(self) -> bytes | None:
        return self.files.get("ca.crt")

    @property
    def kubeconfig_path(self) -> Path:
        return self.folder / KUBECONFIG

    def files_for(self, role: Role) -> dict[str, bytes]:
        """What a machine of this role keeps in its pki folder. An imported file never displaces one of ours."""
        names = MASTER_FILES if role == "master" else NODE_FILES
        return {**self.imported[role], **{name: self.files[name] for name in names if name in self.files}}

    def metadata_value(self, role: Role) -> str:
        """The value of kube-secrets."""
        files = self.files_for(role)
        if not files:
            message = f"{self.folder} holds no imported credentials for a {role}"
            raise InputError(EXTERNAL_SECRETS.error(message, hint="bring them with `trustygen import kube-env`"))
        return format_value(files)

    def kubeconfig(self, server: str | None = None, tls_server_name: str | None = None) -> str:
        """The administrator's, for the master's internal address unless `server` is given."""
        if not self.files:
            message = f"trustygen has no administrator's credentials for the external master {self.api_server}"
            raise InputError(EXTERNAL_SECRETS.error(message, hint="use that master's own kubeconfig"))
        return admin_kubeconfig(self.cluster, self.files, server or self.api_server, tls_server_name)
