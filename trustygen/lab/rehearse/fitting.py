"""Fits the user's cluster to a sandbox, which has few machines, no route out and no kernel of its own.

A function that changes what the user would notice also returns a sentence for each difference.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from trustygen.artifacts.downloads import fetch_file
from trustygen.cluster.gce.storage import Storage
from trustygen.compiler.plan.legacy.pillar import REHEARSAL
from trustygen.compiler.spec.model import Cluster, Component, Deadlines, Host
from trustygen.compiler.spec.workloads import AddonEntry, RemoteAddon
from trustygen.errors import OperationError
from trustygen.lab.rehearse.settings import BUCKET, EMULATION_SLOWDOWN, PROJECT, ZONE
from trustygen.lab.rehearse.tools import run_tool
from trustygen.progress import Progress
from trustygen.wording import abridged, counted

_ADDON_FOLDER = f"gs://{BUCKET}/addons"
_FREE_SPACE = ("nodefs.available", "imagefs.available")


def distribute(wanted: Mapping[str, int], limit: int) -> dict[str, int]:
    """Give the pools a node each in turn, until they have what they want or `limit` nodes are given."""
    sizes, left = dict.fromkeys(wanted, 0), limit
    while left > 0 and (short := [name for name in wanted if sizes[name] < wanted[name]][:left]):
        for name in short:
            sizes[name] += 1
        left -= len(short)
    return sizes


def scaled_down(cluster: Cluster, max_machines: int | None) -> tuple[Cluster, tuple[str, ...]]:
    """The cluster with no more machines than that, and a sentence if it had more. Masters and one node always stay."""
    if max_machines is None:
        return cluster, ()
    wanted = {name: pool.initial_size for name, pool in cluster.pools.items()}
    sizes = distribute(wanted, max(1, max_machines - len(cluster.masters)))
    cut = {name: size for name, size in sizes.items() if size != wanted[name]}
    if not cut:
        return cluster, ()
    pools = {name: replace(pool, size=cut[name]) if name in cut else pool for name, pool in cluster.pools.items()}
    listing = abridged([f"{name} has {size} of {counted(wanted[name], 'node')}" for name, size in cut.items()], 5)
    sentence = f"the pools are scaled down to fit {counted(max_machines, 'machine')} (see --max-machines): {listing}"
    return replace(cluster, pools=pools), (sentence,)


def with_rehearsed_hosts(
    cluster: Cluster, proxy_url: str | None, *, namespaces: bool
) -> tuple[Cluster, tuple[str, ...]]:
    """Replace the spec's proxy, and with `namespaces` leave out the sysctls and modules that would be the host's."""
    left_out: set[str] = set()

    def fitted(host: Host) -> Host:
        proxy = replace(host.proxy, url=proxy_url) if host.proxy and proxy_url else None
        if not namespaces:
            return replace(host, proxy=proxy)
        sysctls = {name: value for name, value in host.sysctls.items() if _belongs_to_a_namespace(name)}
        modules = tuple(name for name in host.modules if Path("/sys/module", name.replace("-", "_")).is_dir())
        left_out.update({*host.sysctls, *host.modules} - {*sysctls, *modules})
        return replace(host, proxy=proxy, sysctls=sysctls, modules=modules)

    master = replace(cluster.master, host=fitted(cluster.master.host))
    pools = {name: replace(pool, host=fitted(pool.host)) for name, pool in cluster.pools.items()}
    rehearsed, differences = replace(cluster, host=fitted(cluster.host), master=master, pools=pools), []
    if left_out:
        differences.append(f"a namespace cannot set or load {', '.join(sorted(left_out))}; `--vm all` tries them")
    if cluster.host.proxy:
        instead = f"is a tinyproxy at {proxy_url}" if proxy_url else "is left out; install tinyproxy to rehearse it"
        differences.append(f"host.proxy {instead}")
    return rehearsed, tuple(differences)


def _belongs_to_a_namespace(sysctl: str) -> bool:
    return sysctl.replace("/", ".").replace(".eth0.", ".lo.") in _network_sysctls()


@cache
def _network_sysctls() -> frozenset[str]:
    """The sysctls that the kernel lets a new network namespace set."""
    found = run_tool("unshare", "--net", "find", "/proc/sys/net", "-type", "f", "-perm", "-200", "-printf", "net/%P\\n")
    return frozenset(found.replace("/", ".").split())


def with_rehearsed_addons(cluster: Cluster, machines: int, progress: Progress) -> tuple[Cluster, tuple[str, ...]]:
    """Have the host fetch the add-ons that have a URL, and give CoreDNS no more replicas than there are machines."""
    addons: list[AddonEntry] = []
    differences = []
    for addon in cluster.addons:
        if not isinstance(addon, RemoteAddon) or addon.digest in (file.source for file in cluster.artifacts.prepared):
            addons.append(addon)
            continue
        address = addon.url.partition("?")[0]
        name = address.rpartition("/")[2]
        try:
            path = fetch_file([addon.url], addon.digest, progress)
        except OperationError:
            differences.append(f"the add-on {name} is left out: this host cannot fetch it, or it has another digest")
            continue
        addons.append(replace(addon, url=f"{_ADDON_FOLDER}/{path.parent.name}/{path.name}"))
        differences.append(f"the master fetches the add-on {name} from the bucket")
    coredns = cluster.coredns
    if coredns.replicas > machines:
        coredns = replace(coredns, replicas=machines)
        differences.append(f"CoreDNS has {machines} replicas, one for each machine")
    return replace(cluster, addons=tuple(addons), coredns=coredns), tuple(differences)


def stage_addons(cluster: Cluster, endpoint: str) -> None:
    """Put what `with_rehearsed_addons` fetched into the bucket. Call it on the rehearsal's network."""
    for addon in cluster.addons:
        if isinstance(addon, RemoteAddon) and addon.url.startswith(_ADDON_FOLDER):
            content = fetch_file([addon.url], addon.digest).read_bytes()  # which is in the cache under that name
            Storage(_ADDON_FOLDER, endpoint).create(addon.url.removeprefix(f"{_ADDON_FOLDER}/"), content)


def without_disk_thresholds(cluster: Cluster) -> tuple[Cluster, tuple[str, ...]]:
    """Keep kubelet from evicting pods and deleting images for the sake of the host's disk."""
    if cluster.kubernetes.has_saltbase:  # its kubelet reads no configuration file
        return cluster, ()

    def fitted(components: Mapping[str, Component]) -> Mapping[str, Component]:
        if not (kubelet := components.get("kubelet")):
            return components
        given = kubelet.config.get("evictionHard")
        own = {} if given == {} else {"evictionHard": {**(given or {}), **dict.fromkeys(_FREE_SPACE, "0%")}}
        config = {**kubelet.config, **own, "imageGCHighThresholdPercent": 100}
        return {**components, "kubelet": replace(kubelet, config=config)}

    pools = {name: replace(pool, components=fitted(pool.components)) for name, pool in cluster.pools.items()}
    sentence = "this computer's disk is rather full, so kubelet neither evicts pods nor deletes images for its sake"
    return replace(cluster, components=fitted(cluster.components), pools=pools), (sentence,)


def without_legacy_parts(cluster: Cluster) -> tuple[Cluster, tuple[str, ...]]:
    """Leave out of an old cluster what needs privileged pods or a cloud provider. Any other is left as it is."""
    differences = []
    if not cluster.kubernetes.has_unprivileged_proxy:
        # The registry is the one under which a rehearsal's release has its images.
        pillar = {**cluster.pillar, REHEARSAL: True, "kube_docker_registry": "registry.k8s.io"}
        cluster = replace(cluster, pillar=pillar)
        differences.append(f"kube-proxy does not run: that of {cluster.kubernetes.series} needs a privileged pod")
        if cluster.manifests:
            differences.append("of the tree's pods, only the control plane runs; its add-ons, DNS too, do not")
    if cluster.network.mode == "routes":
        if cluster.master.external:
            kubelet = cluster.components["kubelet"]
            kubelet = replace(kubelet, flags={**kubelet.flags, "cloud-provider": ()})
            cluster = replace(cluster, components={**cluster.components, "kubelet": kubelet})
        else:
            cluster = replace(cluster, network=replace(cluster.network, mode="alias"))
        differences.append("there is no cloud provider, so nothing makes Compute Engine routes")
    return cluster, tuple(differences)


def with_time_for_emulation(cluster: Cluster) -> Cluster:
    deadlines = Deadlines(**{name: seconds * EMULATION_SLOWDOWN for name, seconds in vars(cluster.deadlines).items()})
    monitor = replace(
        cluster.monitor,
        timeout=cluster.monitor.timeout * EMULATION_SLOWDOWN,
        startup_allowance=cluster.monitor.startup_allowance * EMULATION_SLOWDOWN,
    )
    return replace(cluster, deadlines=deadlines, monitor=monitor)


def in_local_cloud(cluster: Cluster) -> Cluster:
    """The cluster in the rehearsal's project, which has none of the user's networks and no external addresses."""

    def local(zones: tuple[str, ...]) -> tuple[str, ...]:
        """Map zones to the rehearsal's region. The master's becomes ZONE; the others keep their letters, or swap."""
        region, _, own = ZONE.rpartition("-")
        home = (cluster.gce.zone or ZONE).rpartition("-")[2]
        letters = (zone.rpartition("-")[2] for zone in zones)
        return tuple(f"{region}-{own if letter == home else home if letter == own else letter}" for letter in letters)

    pools = {
        name: replace(pool, zones=local(pool.zones), options=replace(pool.options, service_account=None))
        for name, pool in cluster.pools.items()
    }
    master = replace(cluster.master, options=replace(cluster.master.options, service_account=None))
    gce = replace(
        cluster.gce,
        zones=local(cluster.gce.zones),
        project=PROJECT,
        zone=ZONE,
        bucket=f"gs://{BUCKET}",
        image=cluster.gce.image or cluster.os.default_image or "rehearsal",
        service_account=None,
        network=None,
        subnet=None,
        api_networks=(),
    )
    return replace(cluster, gce=gce, master=master, pools=pools)
