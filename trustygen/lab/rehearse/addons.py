"""Fits the spec's add-ons to a rehearsal, which has no route out and few machines."""

from __future__ import annotations

from dataclasses import replace

from trustygen.artifacts.downloads import fetch_file
from trustygen.cluster.gce.storage import Storage
from trustygen.compiler.spec.model import Cluster, RemoteAddon, Template
from trustygen.errors import OperationError
from trustygen.lab.rehearse.settings import BUCKET
from trustygen.progress import Progress

_FOLDER = f"gs://{BUCKET}/addons"


def with_rehearsed_addons(cluster: Cluster, machines: int, progress: Progress) -> tuple[Cluster, tuple[str, ...]]:
    """The cluster as it can be rehearsed, and a sentence for each difference. The host fetches what has a URL."""
    addons: list[Template | RemoteAddon] = []
    differences = []
    for addon in cluster.addons:
        if isinstance(addon, Template) or any(file.source == addon.digest for file in cluster.artifacts.prepared):
            addons.append(addon)
            continue
        address = addon.url.partition("?")[0]
        name = address.rpartition("/")[2]
        try:
            path = fetch_file([addon.url], addon.digest, progress)
        except OperationError:
            differences.append(f"the add-on {name} is left out: this host cannot fetch it, or it has another digest")
            continue
        addons.append(replace(addon, url=f"{_FOLDER}/{path.parent.name}/{path.name}"))
        differences.append(f"the master fetches the add-on {name} from the bucket")
    coredns = cluster.coredns
    if coredns.replicas > machines:
        coredns = replace(coredns, replicas=machines)
        differences.append(f"CoreDNS has {machines} replicas, one for each machine")
    return replace(cluster, addons=tuple(addons), coredns=coredns), tuple(differences)


def stage_addons(cluster: Cluster, endpoint: str) -> None:
    """Put what `with_rehearsed_addons` fetched into the bucket. Call it on the rehearsal's network."""
    for addon in cluster.addons:
        if isinstance(addon, RemoteAddon) and addon.url.startswith(_FOLDER):
            content = fetch_file([addon.url], addon.digest).read_bytes()  # which is in the cache under that name
            Storage(_FOLDER, endpoint).create(addon.url.removeprefix(f"{_FOLDER}/"), content)
