"""Chooses the machines for `trustygen logs`, and collects their evidence from every source."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from trustygen.cluster.gce.compute import metadata_of
from trustygen.cluster.secrets.value import USER_PREFIX, parse_value
from trustygen.cluster.status.evidence import Evidence, SecretMask, from_api, from_compute, from_machine
from trustygen.cluster.status.target import Target
from trustygen.cluster.status.wait import look_at_all
from trustygen.compiler.layout import SECRETS_KEY
from trustygen.errors import TrustygenError
from trustygen.progress import Progress

_MOST_MACHINES = 10


def choose_machines(target: Target, named: tuple[str, ...], progress: Progress) -> list[str]:
    """The named machines; or else the master and as many others as fit, the least ready first."""
    names = target.machines(named).names
    if named or len(names) <= _MOST_MACHINES:
        return names
    progress.note(f"taking {_MOST_MACHINES} of {len(names)} machines; name others with --instance")
    master, *others = names
    statuses = look_at_all(target.compute, others, {})
    others.sort(key=lambda name: ("failed", "pending", "ready").index(statuses[name].outcome))
    return [master, *others][:_MOST_MACHINES]


def collect(
    target: Target, names: list[str], kubeconfig: Path | None, server: str | None, progress: Progress
) -> Evidence:
    jobs = [job.name for job in target.cluster.jobs]
    evidence = Evidence(SecretMask(_known_secrets(target, names)))
    for name in names:
        with progress.task(f"collecting from {name}"):
            from_compute(evidence, target.compute, name, jobs)
            if collector := target.collector(name):
                from_machine(evidence, name, collector)
    with evidence.source("what the API server knows"), target.kube(kubeconfig, server) as kube:
        evidence.add_json("api-version.json", kube.get("/version"))
        for name in names:
            with progress.task(f"asking the API about {name}"):
                from_api(evidence, kube, name, jobs)
    return evidence


def _known_secrets(target: Target, names: list[str]) -> set[bytes]:
    """The user's secrets, from the folder and from the machines' metadata, as far as either can be read."""
    found = set()
    # Not through open_secrets: a damaged folder must not stop `logs`, nor leave its secrets unmasked.
    for path in target.secrets_folder.glob(f"{USER_PREFIX}*"):
        with suppress(OSError):
            found.add(path.read_bytes())
    for name in names:
        with suppress(TrustygenError):
            files = parse_value(metadata_of(target.compute.find_instance(name) or {}).get(SECRETS_KEY, "")) or {}
            found |= {content for entry, content in files.items() if entry.startswith(USER_PREFIX)}
    return found
