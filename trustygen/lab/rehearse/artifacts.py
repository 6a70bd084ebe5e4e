"""Local artifacts in place of everything that a real machine would download or pull."""

from __future__ import annotations

import json
import tarfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from trustygen.artifacts.binaries import Binaries
from trustygen.artifacts.cache import cache_folder, cache_key
from trustygen.artifacts.pack.blob import Blob, Member, tar, write_blob
from trustygen.artifacts.pack.image import Image, Tree, add_busybox, add_iptables, image_archive
from trustygen.artifacts.pack.server import read_server, server_archive
from trustygen.artifacts.system_programs import find_program
from trustygen.compiler.downloads import KUBERNETES_IMAGES, image_for
from trustygen.compiler.layout import CONTROL_PLANE
from trustygen.compiler.plan.images import ImageName, containers_in
from trustygen.compiler.plan.planner import plan_group
from trustygen.compiler.spec.model import Artifacts, ArtifactSource, Cluster
from trustygen.progress import SILENT, Progress
from trustygen.version import __version__

_PULLED = ("etcd", "pause", "coredns", "busybox")
# Newer releases of the plugins have more; these are all that a machine's network uses or may chain.
_CNI_PLUGINS = ("bandwidth", "bridge", "firewall", "host-local", "loopback", "portmap", "ptp", "static", "tuning")
_PAUSE = "trap 'exit 0' INT TERM; while :; do /bin/sleep 86400 & wait; done"


def with_local_artifacts(
    cluster: Cluster, binaries: Binaries, rootfs: Path, progress: Progress = SILENT, *, pool: str | None = None
) -> tuple[Cluster, tuple[str, ...]]:
    """The cluster with its versions, `artifacts` and cloud provider replaced, and a sentence for each difference.

    Stand-in images are made for the masters, and for `pool` or else for every pool.
    """
    given, version = cluster.artifacts, cluster.kubernetes
    differences = []
    kubernetes = _if_local(given.kubernetes)
    mirrored = {file.kind for file in given.prepared}
    if "kubernetes" in mirrored:
        kubernetes = given.kubernetes
    elif kubernetes is None:
        version = binaries.version
        server = read_server(binaries.kubernetes, rootfs, lean=True)
        kubernetes = _cached(f"kubernetes-{version}.tar.gz", server, lambda: server_archive(server), progress)
        differences.append(
            f"Kubernetes is {version}, packed from {binaries.kubernetes} with only what machines unpack,"
            f" in place of the download of {cluster.kubernetes}"
        )
    cni = given.cni if "cni" in mirrored else _if_local(given.cni)
    if cni is None and "cni" not in mirrored:
        plugins = [path for name in _CNI_PLUGINS if (path := binaries.cni_plugins / name).is_file()]
        archive = tar([Member("."), *(Member(f"./{path.name}", Blob.of(path)) for path in plugins)])
        cni = _cached("cni-plugins.tar.gz", archive, lambda: archive, progress)
        differences.append(f"the CNI plugins are those of {binaries.cni_plugins}")
    if not _if_local(given.runtime):
        differences.append(
            f"{cluster.runtime} is the root filesystem's own, whatever its known faults: its download is not rehearsed"
        )

    sources = {file.source for file in given.prepared}
    own_images = tuple(image for image in given.images if image.path or image.digest in sources)
    artifacts = Artifacts(kubernetes, _if_local(given.runtime), _if_local(given.runc), cni, own_images, given.prepared)
    artifacts = replace(artifacts, runtime_stands_in=True)
    trailing = [name for name, own in cluster.pools.items() if own.kubernetes and "kubernetes" not in mirrored]
    pools = {**cluster.pools, **{name: replace(cluster.pools[name], kubernetes=None) for name in trailing}}
    if trailing:
        differences.append(f"these pools run the master's Kubernetes in place of their own: {', '.join(trailing)}")
    if cluster.cloud_provider == "external":
        differences.append("cloud_provider is none, as a cloud controller manager would need Google's APIs")
    rehearsed = replace(cluster, kubernetes=version, artifacts=artifacts, pools=pools, cloud_provider="none")
    stand_ins = []
    for program, references in _wanted_images(rehearsed, pool).items():
        listing = ", ".join(references)
        if program is None:
            differences.append(f"no registry can be reached for {listing}: give archives under artifacts.images")
        else:
            image = _stand_in(program, references, rehearsed, binaries, rootfs)
            stand_in = _cached(f"{program}.tar", image, partial(image_archive, image), progress)
            stand_ins.append(replace(stand_in, roles=("master",)) if program in CONTROL_PLANE else stand_in)
            differences.append(f"{listing} is a stand-in, made from a local {program} that may be of another version")
    return replace(rehearsed, artifacts=replace(artifacts, images=(*stand_ins, *own_images))), tuple(differences)


def _if_local(source: ArtifactSource | None) -> ArtifactSource | None:
    return source if source and source.path else None


def _wanted_images(cluster: Cluster, pool: str | None) -> dict[str | None, tuple[str, ...]]:
    """The references that machines would pull, by the program that can stand in for them."""
    references = {image_for(name, cluster.kubernetes): name for name in _PULLED} | dict(_planned_images(cluster, pool))
    supplied = {image_for(name, cluster.kubernetes) for name in KUBERNETES_IMAGES}
    supplied.update(tag for source in cluster.artifacts.images if source.path for tag in _tags_in(source.path))
    mirrored = {ImageName.parse(name) for file in cluster.artifacts.prepared for name in file.images}
    wanted: dict[str | None, tuple[str, ...]] = {}
    for reference, name in sorted(references.items()):
        if not supplied & {reference, f"{reference}:latest"} and ImageName.parse(reference) not in mirrored:
            # An archive can give an image a tag, but not a registry's digest.
            program = name if name in (*_PULLED, *KUBERNETES_IMAGES) and "@" not in reference else None
            tagged = reference if program is None or ":" in reference.rpartition("/")[2] else f"{reference}:latest"
            wanted[program] = (*wanted.get(program, ()), tagged)
    return wanted


def _planned_images(cluster: Cluster, only_pool: str | None) -> Iterator[tuple[str, str]]:
    """Each image that the machines would run, with the name of what it holds."""
    for group in cluster.groups:
        if only_pool and group.pool not in (None, only_pool):
            continue
        plan = plan_group(cluster, group)
        for reference in plan.daemons["kubelet"].flags.get("pod-infra-container-image", ()):
            yield reference, "pause"
        for document in (*(pod.document for pod in plan.pods), *plan.addons):
            for reference in (container["image"] for container in containers_in(document.data)):
                yield reference, reference.partition("@")[0].rpartition("/")[2].partition(":")[0].removesuffix("-amd64")
        for pod in plan.pods:
            if pod.component and (chosen := cluster.as_seen_by(group).components[pod.component].image):
                yield chosen, pod.component


def _tags_in(archive: Path) -> list[str]:
    """An image archive's tags. An unreadable one has none: the machine that loads it reports the fault."""
    try:
        with tarfile.open(archive) as opened:
            manifest = opened.extractfile("manifest.json")
            return [tag for image in json.load(manifest) for tag in image["RepoTags"]] if manifest else []
    except (OSError, EOFError, tarfile.TarError, KeyError, TypeError, ValueError):
        return []


def _stand_in(program: str, tags: tuple[str, ...], cluster: Cluster, binaries: Binaries, rootfs: Path) -> Image:
    """An image of local programs, each at its path in the real image."""
    tree = Tree(rootfs)
    if program == "pause":
        if catatonit := find_program(rootfs, "catatonit") or find_program(Path("/"), "catatonit"):
            tree.add_program("/pause", catatonit)
            return Image(tags, tree.layer(), entrypoint=("/pause", "-P"))
        add_busybox(tree)
        return Image(tags, tree.layer(), entrypoint=("/bin/sh", "-c", _PAUSE))
    if program == "coredns":
        tree.add_program("/coredns", binaries.program("coredns"))
        return Image(tags, tree.layer(), entrypoint=("/coredns",))
    if program == "busybox" or cluster.kubernetes.has_saltbase:
        add_busybox(tree)
    if program == "busybox":
        return Image(tags, tree.layer(), command=("sh",))
    if program == "etcd":
        for name in ("etcd", "etcdctl"):
            tree.add_program(f"/usr/local/bin/{name}", binaries.program(name))
    else:
        tree.add_program(f"/usr/local/bin/{program}", binaries.kubernetes / program)
    if program == "kube-proxy":
        add_iptables(tree, None)
    return Image(tags, tree.layer(), command=(f"/usr/local/bin/{program}",))


def _cached(name: str, recipe: object, make: Callable[[], Blob], progress: Progress) -> ArtifactSource:
    """Make an artifact once per recipe. A recipe names its files by path, size and time, so a hit reads none."""
    key = cache_key((__version__, recipe))[:16]
    path = cache_folder() / "artifacts" / key / name
    if not path.is_file():
        write_blob(path, make(), compress=name.endswith(".gz"), progress=progress)
    return ArtifactSource(path, (), None, None)
