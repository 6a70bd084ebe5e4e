"""Decides when a rotation of the keys may go on: once every machine, however it was made, has the present phase."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.agent.base.keyring import RENEW, digest_of
from trustygen.cluster.gce.compute import Compute, metadata_of
from trustygen.cluster.gce.machine_metadata import kube_env_of
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.secrets.rotation import advance, describe
from trustygen.cluster.secrets.value import parse_value
from trustygen.cluster.status.wait import look_at_all
from trustygen.compiler.layout import SECRETS_KEY
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import MachineError
from trustygen.findings import Code, Finding
from trustygen.wording import abridged

ROTATION_WAITS = Code(
    "rotation-waits",
    cause="A rotation of the keys cannot go on, because a machine is not ready with its present phase.",
    cure="Run `trustygen up`. For machines of your own, run `inject --wait`, masters first, then `secrets rotate`.",
)
_NAMES_SHOWN = 8


def advance_if_ready(compute: Compute, cluster: Cluster, secrets: Secrets) -> Secrets:
    """The folder in its next phase. Raises MachineError if that could cut a machine off."""
    if secrets.phase and (findings := list(_laggards(compute, cluster, secrets))):
        raise MachineError(*findings)
    return advance(cluster, secrets)


def _laggards(compute: Compute, cluster: Cluster, secrets: Secrets) -> Iterator[Finding]:
    wanted: dict[str, dict[str, str | None]] = {"master": {}, "node": {}}  # each machine's digest; None: inject it
    for instance in compute.instances(fields="name,status,metadata"):
        metadata = metadata_of(instance)
        if not (kube_env := kube_env_of(metadata)) or kube_env.cluster_name != cluster.name:
            continue
        if kube_env.role == "master":
            wanted["master"][instance["name"]] = secrets.digest_for(cluster, cluster.masters[0])
        elif secrets.phase == RENEW:
            value = metadata.get(SECRETS_KEY, "")
            is_given = (parse_value(value) or {}).get("ca.crt") == secrets.keyring.of_nodes("ca.crt")
            if instance["status"] == "RUNNING" or not is_given:  # one that is off asks a master when it boots
                wanted["node"][instance["name"]] = digest_of(value) if is_given else None
    if len(wanted["master"]) < len(cluster.masters):
        yield ROTATION_WAITS.error(f"{describe(secrets)}; a master does not exist", hint="run `trustygen up`")
    for role, digests in wanted.items():
        behind = [
            name
            for name, status in sorted(look_at_all(compute, digests, {}).items())
            if not (status.outcome == "ready" and status.report and status.report.secrets_sha256 == digests[name])
        ]
        if behind:
            message = f"{describe(secrets)}; not ready with that: {abridged(behind, _NAMES_SHOWN)}"
            hint = f"run `trustygen up`; or for each `trustygen inject --role {role} --instance NAME --wait`"
            yield ROTATION_WAITS.error(message, hint=f"{hint}, then `trustygen secrets rotate`")
