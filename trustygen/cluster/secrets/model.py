"""A cluster's secrets in memory, and what each group's machines get of them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from trustygen.agent.base.keyring import ENCRYPTION, USER_PREFIX, Keyring, digest_of, format_secrets
from trustygen.cluster.secrets import pki
from trustygen.cluster.secrets.folder import KUBECONFIG, REVISIONS, encode_revisions
from trustygen.cluster.secrets.kubeconfig import client_kubeconfig
from trustygen.cluster.secrets.value import imported_entry
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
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
    cure="Run `trustygen secrets add NAME FILE`, or for the key `secrets init`. If a colleague has, `secrets pull`.",
)
SECRETS_TOO_LARGE = Code(
    "secrets-too-large",
    cause="Masters get the whole secrets folder in one value of Compute Engine's metadata, and it is too large.",
    cure="Remove the secrets that nothing uses, or keep large ones in Kubernetes Secrets.",
)

# In a rotation's last phase the folder is as it will stay. Only this empty file says that masters may still lack it.
RETIRE, RETIRING = "retire", "retiring"
_LARGEST_VALUE_BYTES = 255_000  # sealed, it stays under the 262,144 of a metadata value


def check_size(cluster: Cluster, owner: str, files: Mapping[str, bytes]) -> list[Finding]:
    if (size := len(format_secrets(files))) <= _LARGEST_VALUE_BYTES:
        return []
    message = f"the secrets of {owner} take {size:,} bytes encoded, and {_LARGEST_VALUE_BYTES:,} fit"
    return [SECRETS_TOO_LARGE.error(message, cluster.origin("files"), SECRETS_TOO_LARGE.cure)]


@dataclass(frozen=True)
class Secrets:
    cluster: str
    folder: Path
    api_server: str
    files: Mapping[str, bytes] = field(repr=False)  # all that the index lists; with an external master, no CA
    admin: Mapping[str, bytes] = field(repr=False)  # admin.crt and admin.key
    revisions: tuple[str, ...] = field(repr=False)  # those that the folder has had; the last is this one

    @property
    def revision(self) -> str:
        return self.revisions[-1]

    @cached_property
    def keyring(self) -> Keyring:
        return Keyring(self.files)

    @property
    def phase(self) -> str:
        """That of a rotation, if one is under way."""
        return self.keyring.phase or (RETIRE if (self.folder / RETIRING).exists() else "")

    @cached_property
    def fingerprints(self) -> list[str]:
        """Those of every CA that the cluster has had or is getting, the present one first."""
        return [pki.fingerprint_of(certificate) for certificate in self.keyring.ever("ca.crt")]

    @property
    def fingerprint(self) -> str | None:
        """That of the cluster's CA; None with an external master."""
        return next(iter(self.fingerprints), None)

    @property
    def user(self) -> dict[str, bytes]:
        """The secrets from `secrets add`, by name."""
        return self._under(USER_PREFIX)

    def imported(self, role: str) -> dict[str, bytes]:
        return self._under(imported_entry(role))

    def _under(self, prefix: str) -> dict[str, bytes]:
        return {name.removeprefix(prefix): self.files[name] for name in sorted(self.files) if name.startswith(prefix)}

    @property
    def kubeconfig_path(self) -> Path:
        return self.folder / KUBECONFIG

    def value_for(self, cluster: Cluster, group: Group, instance_id: str | None = None) -> str:
        """What the group's machines store. With `instance_id`, it enrols that instance as a node of the group."""
        if problems := self.check_complete(cluster, [group]):
            raise InputError(*problems)
        files = self._files_of(cluster, group)
        if cluster.master.external and not self.imported(group.role):
            message = f"{self.folder} holds no imported credentials for a {group.role}"
            raise InputError(EXTERNAL_SECRETS.error(message, hint="bring them with `trustygen import kube-env`"))
        if instance_id and group.pool and not cluster.master.external:
            files["enrolment"] = self.keyring.enrolment(instance_id, group.pool)
        return format_secrets(files)

    def digest_for(self, cluster: Cluster, group: Group) -> str:
        """What a machine of the group reports once it has stored its value."""
        return digest_of(self.value_for(cluster, group))

    def _files_of(self, cluster: Cluster, group: Group) -> dict[str, bytes]:
        """A master has the whole folder. A node has nothing secret, unless its master is not ours."""
        if group.is_master:
            return {**self.files, REVISIONS: encode_revisions(self.revisions)}
        names = cluster.secret_names(group)
        if cluster.master.external:
            return self.imported(group.role) | self.keyring.users(names)
        return {"ca.crt": self.keyring.of_nodes("ca.crt"), "version": self.keyring.version_for(names)}

    def check_complete(self, cluster: Cluster, groups: Iterable[Group]) -> list[Finding]:
        """An error for each secret that these groups need and the folder lacks, or that they have no room for."""
        findings, user = [], self.user
        for group in groups:
            for name, needer, origin in cluster.secret_uses(group):
                if name not in user:
                    message = f"{self.folder} holds no secret {name}, which {needer} needs"
                    findings.append(SECRET_MISSING.error(message, origin, f"run `trustygen secrets add {name} FILE`"))
            if group.is_master and cluster.encrypt_secrets and ENCRYPTION not in self.files:
                message = f"{self.folder} holds no key for encrypt_secrets"
                hint = "run `trustygen secrets init`; if the cluster is encrypted already, `trustygen secrets pull`"
                findings.append(SECRET_MISSING.error(message, cluster.origin("encrypt_secrets"), hint))
            findings += check_size(cluster, group.name, self._files_of(cluster, group))
        return list(dict.fromkeys(findings))

    def encryption_fingerprints(self, cluster: Cluster) -> list[str]:
        """Those of the encryption keys that masters use, the one that writes first."""
        return self.keyring.encryption_fingerprints if cluster.encrypt_secrets else []

    def encryption_fingerprint(self, cluster: Cluster) -> str | None:
        return next(iter(self.encryption_fingerprints(cluster)), None)

    def kubeconfig(self, server: str | None = None, tls_server_name: str | None = None) -> str:
        """The administrator's, for the master's internal address unless `server` is given."""
        if not self.fingerprint:
            message = f"trustygen has no administrator's credentials for the external master {self.api_server}"
            raise InputError(EXTERNAL_SECRETS.error(message, hint="use that master's own kubeconfig"))
        files = {**self.admin, "ca.crt": self.keyring.trusted("ca.crt")}
        return client_kubeconfig(self.cluster, "admin", "admin", files, server or self.api_server, tls_server_name)
