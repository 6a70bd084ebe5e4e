"""A cluster's secrets in memory, and the share of them that each group gets."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from trustygen.cluster.secrets.encryption import ENCRYPTION_FILE, key_fingerprint
from trustygen.cluster.secrets.folder import KUBECONFIG
from trustygen.cluster.secrets.kubeconfig import client_kubeconfig
from trustygen.cluster.secrets.profiles import MASTER_FILES, NODE_FILES
from trustygen.cluster.secrets.reference import format_reference
from trustygen.cluster.secrets.value import format_value, user_entry, value_digest
from trustygen.compiler.spec.accounts import audience_of
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.targets import Role
from trustygen.errors import InputError
from trustygen.findings import Code, Finding

EXTERNAL_SECRETS = Code(
    "external-secrets",
    cause="The spec names an external master, so trustygen has no CA: nodes get only imported credentials.",
    cure="Bring the nodes' credentials with `trustygen import kube-env`. Use that master's own kubeconfig.",
)
SECRET_MISSING = Code(
    "secret-missing",
    cause="The spec names a secret, or sets encrypt_secrets, and the secrets folder has no such secret or key.",
    cure="Run `trustygen secrets add NAME FILE`, or for the key `secrets init`. If a colleague has, get their folder.",
)
SECRETS_TOO_LARGE = Code(
    "secrets-too-large",
    cause="The secrets of one machine pass 256 KiB, which is what one value of Compute Engine's metadata holds.",
    cure="Give each secret only to the roles and pools that need it, or keep large ones in Kubernetes Secrets.",
)

_LARGEST_VALUE_BYTES = 262_144


@dataclass(frozen=True)
class Secrets:
    cluster: str
    folder: Path
    api_server: str
    fingerprint: str | None  # of the cluster's CA; None with an external master
    files: Mapping[str, bytes] = field(repr=False)  # ours, by name; none with an external master
    imported: Mapping[Role, Mapping[str, bytes]] = field(repr=False)
    user: Mapping[str, bytes] = field(repr=False)  # from `secrets add`, by name
    encryption: bytes | None = field(repr=False)  # encryption.json
    revisions: tuple[str, ...] = field(default=(), repr=False)  # those that the folder has had; the last is this one

    @property
    def revision(self) -> str:
        """The folder's revision. Empty unless the secrets come from `open_secrets`."""
        return self.revisions[-1] if self.revisions else ""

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

    def metadata_value(self, cluster: Cluster, group: Group) -> str:
        """The group's kube-secrets: its secrets, or with Secret Manager a reference to them."""
        value = self.value_for(cluster, group)
        if cluster.uses_secret_manager:
            return format_reference(cluster, audience_of(cluster, group), value_digest(value))
        return value

    def value_for(self, cluster: Cluster, group: Group) -> str:
        """What the group's machines store: their role's files, and whatever else the spec asks for them."""
        if problems := self.check_complete(cluster, [group]):
            raise InputError(*problems)
        files = self._files_of(cluster, group)
        if not files:
            message = f"{self.folder} holds no imported credentials for a {group.role}"
            raise InputError(EXTERNAL_SECRETS.error(message, hint="bring them with `trustygen import kube-env`"))
        return format_value(files)

    def check_complete(self, cluster: Cluster, groups: Iterable[Group]) -> list[Finding]:
        """An error for each secret that these groups need and the folder lacks, or that they have no room for."""
        findings = []
        for group in groups:
            for file in cluster.secret_files(group):
                if file.secret not in self.user:
                    message = f"{self.folder} holds no secret {file.secret}, which {file.path} needs"
                    hint = f"run `trustygen secrets add {file.secret} FILE`"
                    findings.append(SECRET_MISSING.error(message, file.origin, hint))
            for name, entry in cluster.addon_secrets().items() if group.is_master else ():
                if name not in self.user:
                    message = f"{self.folder} holds no secret {name}, which the Secret {entry.name} needs"
                    findings.append(
                        SECRET_MISSING.error(message, entry.origin, f"run `trustygen secrets add {name} FILE`")
                    )
            if group.is_master and cluster.encrypt_secrets and not self.encryption:
                message = f"{self.folder} holds no key for encrypt_secrets"
                hint = "run `trustygen secrets init`; if the cluster is encrypted already, get the folder with its key"
                findings.append(SECRET_MISSING.error(message, cluster.origin("encrypt_secrets"), hint))
            if (size := len(format_value(self._files_of(cluster, group)))) > _LARGEST_VALUE_BYTES:
                message = f"the secrets of {group.name} take {size:,} bytes encoded, and {_LARGEST_VALUE_BYTES:,} fit"
                findings.append(SECRETS_TOO_LARGE.error(message, cluster.origin("files"), SECRETS_TOO_LARGE.cure))
        return list(dict.fromkeys(findings))

    def encryption_fingerprint(self, cluster: Cluster) -> str | None:
        """The fingerprint of the encryption key that masters get; None if they get none."""
        return key_fingerprint(self.encryption) if cluster.encrypt_secrets and self.encryption else None

    def _files_of(self, cluster: Cluster, group: Group) -> dict[str, bytes]:
        files, names = self.files_for(group.role), {file.secret for file in cluster.secret_files(group)}
        names |= set(cluster.addon_secrets() if group.is_master else ())
        files |= {user_entry(name): content for name, content in self.user.items() if name in names}
        if group.is_master and cluster.encrypt_secrets and self.encryption:
            files[ENCRYPTION_FILE] = self.encryption
        return files

    def kubeconfig(self, server: str | None = None, tls_server_name: str | None = None) -> str:
        """The administrator's, for the master's internal address unless `server` is given."""
        if not self.files:
            message = f"trustygen has no administrator's credentials for the external master {self.api_server}"
            raise InputError(EXTERNAL_SECRETS.error(message, hint="use that master's own kubeconfig"))
        return client_kubeconfig(self.cluster, "admin", "admin", self.files, server or self.api_server, tls_server_name)
