"""What a live master runs and holds, and the metadata that takes it to another release."""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from typing import Any

from trustygen.agent.base.keyring import Keyring, digest_of
from trustygen.agent.identity.envelope import SEALED_KEY, Envelope
from trustygen.cluster.deploy.versions import parse_version
from trustygen.cluster.gce.compute import Compute, address_of, metadata_of
from trustygen.cluster.gce.machine_metadata import (
    HISTORY_KEY,
    RETRY_KEY,
    REVISION_KEY,
    History,
    files_in,
    has_role,
    kube_env_of,
    machine_metadata,
    setting_of,
)
from trustygen.cluster.secrets.fingerprint import GET_THE_FOLDER, WRONG_SECRETS
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.secrets.revisions import require_current
from trustygen.cluster.secrets.value import parse_value
from trustygen.cluster.status.discover import find_master_name
from trustygen.cluster.status.machine import read_report
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.layout import SECRETS_KEY, USER_DATA_KEY
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.targets import Version
from trustygen.errors import InputError
from trustygen.findings import Code
from trustygen.progress import Progress

OTHER_CLUSTERS_SECRETS = Code(
    "other-clusters-secrets",
    cause="The cluster in the cloud was made with another CA than the one in the secrets folder.",
    cure="Get the cluster's own secrets folder from whoever made it, and name it with --secrets.",
)
NOTICE_SECONDS = 90.0


class LiveMachine:
    """An instance, with its latest report if it is ours and running."""

    def __init__(self, compute: Compute, instance: Mapping[str, Any]) -> None:
        self.instance, self.name, self.metadata = instance, str(instance["name"]), metadata_of(instance)
        self.kube_env, self.user_data = kube_env_of(self.metadata), self.metadata.get(USER_DATA_KEY, "")
        self.is_running = instance.get("status") == "RUNNING"
        self.report = read_report(compute, self.name) if self.is_running and self.kube_env else None

    def setting(self, name: str) -> str | None:
        return setting_of(files_in(self.user_data), name)

    @property
    def is_ready(self) -> bool:
        """Whether the machine's last report, however old, says ready."""
        return self.report is not None and self.report.state == "ready"

    @property
    def is_serving(self) -> bool:
        """Whether its last report says that it has passed its gate, and has not failed since."""
        return self.report is not None and self.report.state in ("ready", "healing", "updating")

    @property
    def version(self) -> Version | None:
        """The Kubernetes version that it runs. The report wins over kube-env, which is wrong after a rollback."""
        reported = self.report.kubernetes_version if self.report else None
        return parse_version(reported or (self.kube_env.kubernetes_version if self.kube_env else ""))

    @property
    def encryption_fingerprint(self) -> str | None:
        """The fingerprint of the machine's key for encrypt_secrets, if it has been given one."""
        exported = Keyring(parse_value(self.metadata.get(SECRETS_KEY, "")) or {})
        in_use = exported.encryption_fingerprints if self.setting("ENCRYPT_SECRETS") == "true" else []
        return History.read(self.metadata).encryption or next(iter(in_use), None)

    def check_secrets(self, secrets: Secrets) -> None:
        check_live_secrets(secrets, self.metadata.get(SECRETS_KEY))
        require_same_ca(self.name, History.read(self.metadata).ca, secrets)
        require_current(secrets, "the cluster", self.metadata.get(REVISION_KEY))

    @property
    def offered(self) -> str:
        """The digest of the secrets in its metadata, in the clear or sealed."""
        value = self.metadata.get(SECRETS_KEY)
        return digest_of(value) if value else Envelope(self.metadata.get(SEALED_KEY)).digest

    def has_stored(self, digest: str) -> bool:
        """Whether its disk holds these secrets: by its report, or without one by those that it was last sent."""
        return (self.report.secrets_sha256 if self.report else self.offered) == digest


def check_live_secrets(secrets: Secrets, value: str | None) -> None:
    """Raise if a kube-secrets names a CA that the folder has never had."""
    live = (parse_value(value or "") or {}).get("ca.crt")
    own = [certificate.split() for certificate in secrets.keyring.ever("ca.crt")]
    if live and own and live.split() not in own:
        message = f"the running cluster has another CA than the one in {secrets.folder}"
        raise InputError(WRONG_SECRETS.error(message, hint=GET_THE_FOLDER))


def ca_marks(secrets: Secrets) -> list[str]:
    """The fingerprints of the cluster's CAs, the present one first, short and plain enough for a label."""
    return [fingerprint.removeprefix("sha256:")[:32] for fingerprint in secrets.fingerprints]


def require_same_ca(owner: str, mark: str | None, secrets: Secrets) -> None:
    if mark and mark not in (marks := ca_marks(secrets)):
        message = f"{owner} has the CA {mark[:16]}, and the secrets folder holds {marks[0][:16]}"
        raise InputError(OTHER_CLUSTERS_SECRETS.error(message, hint=GET_THE_FOLDER))


def history_of(cluster: Cluster, secrets: Secrets) -> History:
    """What to record of a master that is given these secrets."""
    digest, encryption = secrets.digest_for(cluster, cluster.masters[0]), secrets.encryption_fingerprint(cluster)
    return History(ca_marks(secrets)[0], digest, encryption or "", cluster.uses_secret_manager)


def metadata_for(
    cluster: Cluster, bundle: Bundle, secrets: Secrets, storage_endpoint: str | None, instance_id: str | None = None
) -> dict[str, str]:
    """Our metadata keys for a machine, but for a master's sealed secrets. With `instance_id`, it enrols a node."""
    group = group_of(cluster, bundle)
    if group.is_master:
        return machine_metadata(bundle, None, storage_endpoint) | {HISTORY_KEY: history_of(cluster, secrets).text()}
    return machine_metadata(bundle, secrets.value_for(cluster, group, instance_id), storage_endpoint)


def find_master(compute: Compute, cluster: Cluster) -> LiveMachine | None:
    """An instance that is one of this cluster's masters, whatever its name. Of three, the first that is ready."""
    found = filter(None, (find_master_of(compute, cluster, group) for group in cluster.masters))
    return min(found, key=lambda master: (not master.is_ready, not master.report), default=None)


def find_master_of(compute: Compute, cluster: Cluster, group: Group) -> LiveMachine | None:
    name = find_master_name(compute, cluster, group)
    instance = compute.find_instance(name) if name else None
    if instance and has_role(metadata_of(instance), cluster.name, "master"):
        return LiveMachine(compute, instance)
    return None


def master_at(cluster: Cluster, instance: Mapping[str, Any]) -> Group | None:
    """The master that has the instance's address, or else its name, or else the first."""
    by_address = [master for master in cluster.masters if str(master.address) == address_of(instance)]
    by_name = [master for master in cluster.masters if master.resource_name == instance["name"]]
    return next(iter([*by_address, *by_name, *cluster.masters]), None)


def group_of(cluster: Cluster, bundle: Bundle) -> Group:
    return next(group for group in cluster.groups if group.name == bundle.name)


def retry_failed_update(compute: Compute, name: str, release: str, digest: str, progress: Progress) -> bool:
    """Have the machine try again if it has failed at this very release and these secrets, and return whether it had.

    Anything else it tries by itself. This waits until the failure has left its report, so that the next is a new one.
    """
    live = LiveMachine(compute, compute.instance(name))
    kube_env, has_same_secrets = live.kube_env, live.offered == digest
    failure = live.report.failed_update(release) if live.report else None
    if not (failure and kube_env and kube_env.release_id == release and has_same_secrets):
        return False
    with progress.task(f"asking {name} to try its update again"):
        compute.add_metadata(name, {RETRY_KEY: uuid.uuid4().hex})
        for _ in compute.report_polls(NOTICE_SECONDS):
            if not ((report := read_report(compute, name)) and failure in report.steps):
                return True
        progress.note(f"{name} has not taken up the request; a reboot also makes it try again")
    return True
