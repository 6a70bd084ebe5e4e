"""Makes the root filesystem, the build and the settings for a rehearsal of the user's cluster."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from trustygen.artifacts.binaries import find_binaries
from trustygen.artifacts.cache import cache_folder
from trustygen.artifacts.system_programs import find_tool
from trustygen.compiler.layout import DEFAULT_POOL
from trustygen.compiler.pipeline import Build, build_cluster, choose_pool
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.targets import OPERATING_SYSTEMS
from trustygen.errors import InputError
from trustygen.findings import Code
from trustygen.lab.rehearse.artifacts import with_local_artifacts
from trustygen.lab.rehearse.differences import sandbox_differences
from trustygen.lab.rehearse.fitting import (
    in_local_cloud,
    scaled_down,
    with_rehearsed_addons,
    with_rehearsed_hosts,
    with_time_for_emulation,
    without_disk_thresholds,
    without_legacy_parts,
)
from trustygen.lab.rehearse.guest import NO_SUCH_MACHINE
from trustygen.lab.rehearse.host import is_disk_crowded, machines_that_fit, require_host
from trustygen.lab.rehearse.rootfs import choose_rootfs, make_rootfs
from trustygen.lab.rehearse.router import server_addresses
from trustygen.lab.rehearse.runtime import with_local_runtime
from trustygen.lab.rehearse.settings import ALL, PROXY_PORT, ROLES, Settings, are_all_virtual
from trustygen.lab.rehearse.state import require_none
from trustygen.lab.rehearse.ubuntu_images import fetch_image
from trustygen.lab.rehearse.vm.boot_disk import fetch_kernel, kernel_folder, require_image
from trustygen.lab.rehearse.vm.qemu import kvm_works
from trustygen.progress import SILENT, Progress

NOT_REHEARSABLE = Code(
    "not-rehearsable",
    cause="A rehearsal boots a master and a machine of one pool, and the spec lacks one of them.",
    cure="Give the spec a pool, and three masters --fleet. A spec with master.external cannot be rehearsed.",
)


@dataclass(frozen=True)
class Prepared:
    settings: Settings
    build: Build
    differences: tuple[str, ...]
    cluster: Cluster  # as the user gave it


def require_whole_cluster(cluster: Cluster, *, fleet: bool = False) -> None:
    if cluster.master.external:
        message = f"the master is {cluster.master.external}, which a sandbox with no route out cannot reach"
        raise InputError(NOT_REHEARSABLE.error(message, cluster.origin("master", "external")))
    if cluster.has_balancer and not fleet:
        message = "three masters need their balancer, which only a fleet has"
        hint = "add --fleet, or --set master.count=1"
        raise InputError(NOT_REHEARSABLE.error(message, cluster.origin("master", "count"), hint))
    if not (cluster.pools or fleet):
        hint = f"try --set pools.{DEFAULT_POOL}.size=1"
        raise InputError(NOT_REHEARSABLE.error("the spec has no pool for the node", cluster.origin("pools"), hint))


def _require_machines(cluster: Cluster, chosen: Collection[str], *, fleet: bool) -> None:
    """Refuse a --vm that names no machine. A fleet's nodes have no names yet, so their pool stands in."""
    in_fleet = [*(master.resource_name for master in cluster.masters), *cluster.pools] if fleet else []
    known = [*ROLES, *in_fleet, ALL]
    for name in chosen:
        if name not in known:
            raise InputError(NO_SUCH_MACHINE.error(f"--vm {name} names no machine", hint=f"give {', '.join(known)}"))


def prepare(
    cluster: Cluster,
    folder: Path,
    *,
    rootfs: Path | None = None,
    binaries: Path | None = None,
    pool: str | None = None,
    fleet: bool = False,
    max_machines: int | None = None,
    virtual: Sequence[str] = (),
    image: Path | None = None,
    progress: Progress = SILENT,
) -> Prepared:
    """Prepare the rehearsal of `folder`, making and caching whatever is missing.

    A `fleet` has every pool, scaled down to `max_machines` or to what the host can run. Otherwise only `pool` boots.
    `virtual` names the virtual machines, and `image` is their disk.
    """
    pool = None if fleet else choose_pool(cluster, pool, any_will_do=True)
    network = cluster.network
    metadata_address, storage_address = server_addresses((network.nodes, network.pods, network.services))
    virtual = list(virtual or ([ALL] if image else []))
    _require_machines(cluster, virtual, fleet=fleet)
    if image:
        require_image(image)
    # When every machine boots the image, a root filesystem only lends programs to the stand-in container images.
    only_image = image and not rootfs and are_all_virtual(virtual)
    root = choose_rootfs(OPERATING_SYSTEMS["bookworm"] if only_image else cluster.os, rootfs)
    needs_kernel = bool(virtual and not image and not root.has_disk_image)
    uses_apt = root.needs_mmdebstrap or (needs_kernel and not kernel_folder().is_dir())
    require_host(making_rootfs=uses_apt, virtual=bool(virtual))
    require_none(folder)
    make_rootfs(root, progress)
    if virtual and not image and root.has_disk_image:
        image = fetch_image(cluster.os.name, "disk", progress)
    kernel = fetch_kernel(progress) if needs_kernel else None
    kvm = bool(virtual) and kvm_works()
    cache_folder().mkdir(parents=True, exist_ok=True)
    if fleet and max_machines is None:
        max_machines = machines_that_fit(cache_folder(), virtual=bool(virtual))
    settings = Settings(
        folder=str(folder.resolve()),
        cluster=cluster.name,
        init=cluster.os.init,
        rootfs=str(root.path),
        binaries=str(binaries.resolve()) if binaries else None,
        pool=pool,
        jobs=[],
        nodes=str(network.nodes),
        pods=str(network.pods),
        pod_prefix=network.pod_prefix,
        master_address=str(cluster.master.address),
        gateway=str(network.nodes[1]),
        metadata_address=metadata_address,
        storage_address=storage_address,
        max_machines=max_machines,
        virtual=virtual,
        image=str(image.resolve()) if image else None,
        kernel=str(kernel) if kernel else None,
        kvm=kvm,
        is_disk_crowded=not are_all_virtual(virtual) and is_disk_crowded(cache_folder()),
        proxy_url=f"http://{storage_address}:{PROXY_PORT}" if cluster.host.proxy and find_tool("tinyproxy") else None,
    )
    build, changes = build_with(settings, cluster, binaries, progress)
    paths = {PurePosixPath(file.path) for bundle in build.bundles for file in bundle.files}
    settings = replace(settings, jobs=sorted(path.stem for path in paths if path.match("/etc/init/*.conf")))
    return Prepared(settings, build, (*sandbox_differences(cluster, root, settings), *changes), cluster)


def build_with(
    settings: Settings, cluster: Cluster, binaries: Path | None, progress: Progress, role: str = "all"
) -> tuple[Build, tuple[str, ...]]:
    """Fit the cluster to a sandbox, for a pair or a fleet, and build it. Also returns a sentence for each change."""
    pool = None if settings.is_fleet else choose_pool(cluster, settings.pool, any_will_do=True)
    cluster, of_size = scaled_down(cluster, settings.max_machines)
    if settings.slowdown > 1:
        cluster = with_time_for_emulation(cluster)
    has_namespaces = not are_all_virtual(settings.virtual)
    cluster, of_hosts = with_rehearsed_hosts(cluster, settings.proxy_url, namespaces=has_namespaces)
    nodes = sum(each.size or 1 for each in cluster.pools.values()) if settings.is_fleet else 1
    cluster, of_addons = with_rehearsed_addons(cluster, max(2, 1 + nodes), progress)
    cluster, of_disk = without_disk_thresholds(cluster) if settings.is_disk_crowded else (cluster, ())
    cluster, of_legacy = without_legacy_parts(cluster)
    rootfs = Path(settings.rootfs)
    cluster, of_runtime = with_local_runtime(cluster, None if settings.image_lacks_runtime else rootfs, progress)
    programs = find_binaries(cluster.kubernetes, binaries, progress)
    cluster, of_artifacts = with_local_artifacts(cluster, programs, rootfs, progress, pool=pool)
    changes = (*of_size, *of_hosts, *of_addons, *of_disk, *of_legacy, *of_runtime, *of_artifacts)
    return build_cluster(in_local_cloud(cluster), role), changes
