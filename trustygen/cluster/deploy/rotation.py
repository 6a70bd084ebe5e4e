"""Decides when a rotation of the keys may go on: once every machine, however it was made, has the present phase."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from trustygen.agent.base.keyring import RENEW, digest_of
from trustygen.cluster.gce.compute import Compute, metadata_of, relative
from trustygen.cluster.gce.machine_metadata import has_role, kube_env_of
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
            is_given = _names_present_ca(metadata, secrets)
            if instance["status"] == "RUNNING" or not is_given:  # one that is off asks a master when it boots
                wanted["node"][instance["name"]] = digest_of(metadata[SECRETS_KEY]) if is_given else None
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
    if secrets.phase == RENEW and (stale := _groups_with_former_ca(compute, cluster, secrets)):
        message = f"{describe(secrets)}; the templates of {abridged(stale, _NAMES_SHOWN)} still name the old CA"
        hint = "run `trustygen up`; or `trustygen export metadata --role node`, and give those groups new templates"
        yield ROTATION_WAITS.error(message, hint=hint)


def _groups_with_former_ca(compute: Compute, cluster: Cluster, secrets: Secrets) -> list[str]:
    """The managed groups, whoever made them, whose next machine could not join once the old CA is retired."""
    stale = []
    for group in compute.in_every_zone("instanceGroupManagers", f"name eq '{cluster.name}-pool-.*'"):
        for version in group["versions"]:
            metadata = metadata_of(compute.get(relative(version["instanceTemplate"]))["properties"])
            if has_role(metadata, cluster.name, "node") and not _names_present_ca(metadata, secrets):
                stale.append(group["name"])
    return sorted(set(stale))


def _names_present_ca(metadata: Mapping[str, str], secrets: Secrets) -> bool:
    return (parse_value(metadata.get(SECRETS_KEY, "")) or {}).get("ca.crt") == secrets.keyring.of_nodes("ca.crt")
