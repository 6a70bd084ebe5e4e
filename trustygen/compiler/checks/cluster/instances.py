"""Finds the zones, disks, GPUs, labels, tags and metadata that Compute Engine would refuse."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.compiler.checks.machine_series import (
    accelerator_series,
    can_attach,
    has_accelerators,
    local_ssd_counts,
    series_of,
)
from trustygen.compiler.layout import KUBE_ENV_KEY, SECRETS_KEY, USER_DATA_KEY
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.spec.shards import shards_of
from trustygen.findings import Code, Finding

BAD_ZONES = Code(
    "bad-zones",
    cause="The spec's zones are not in one region, or do not give each managed group a valid name of its own.",
    cure="Name the master's zone under gce, and keep to its region. Rename a pool whose groups' names do not fit.",
)
UNSUITED_HARDWARE = Code(
    "unsuited-hardware",
    cause="The machine type cannot have this type of boot disk, this number of local SSDs, or these GPUs.",
    cure="Change the machine type or the setting, as the message suggests.",
)
BAD_INSTANCE_ENTRY = Code(
    "bad-instance-entry",
    cause="A label or metadata key under `instance` is trustygen's own, or there is more than Compute Engine allows.",
    cure="Rename or delete the entry.",
)

CLOUD_PROVIDER_UNSUPPORTED = Code(
    "cloud-provider-unsupported",
    cause="cloud_provider: external needs a master of trustygen's own, with Kubernetes 1.17 or later.",
    cure="Delete the line. With another master, set components.kubelet.flags.cloud-provider.",
)
NO_CLOUD_CONTROLLER = Code(
    "no-cloud-controller",
    cause="With cloud_provider: external, Nodes take no pods until a cloud controller manager has initialised them.",
    cure="List its manifest under addons, or waive this if you install it another way.",
)

_OUR_KEYS = (USER_DATA_KEY, "user-data-encoding", KUBE_ENV_KEY, SECRETS_KEY, "enable-guest-attributes")
_MOST_ENTRIES = {"labels": 60, "tags": 63}  # 64, less our own
_LARGEST_VALUE = 262_144
_LONGEST_GROUP_NAME = 58


def check_instances(cluster: Cluster) -> Iterator[Finding]:
    yield from list(_regions(cluster)) or _group_names(cluster)
    yield from _cloud_provider(cluster)
    for group in cluster.groups:
        yield from _hardware(cluster, group)
        yield from _entries(cluster, group)


def _cloud_provider(cluster: Cluster) -> Iterator[Finding]:
    if cluster.cloud_provider != "external":
        return
    origin = cluster.origin("cloud_provider")
    if cluster.master.external or not cluster.kubernetes.is_modern:
        yield CLOUD_PROVIDER_UNSUPPORTED.error(CLOUD_PROVIDER_UNSUPPORTED.cause.rstrip("."), origin)
    elif not (cluster.addons or cluster.pods or cluster.manifests):
        message = "no add-on brings a cloud controller manager, so every Node will keep its taint and take no pods"
        yield NO_CLOUD_CONTROLLER.warning(message, origin, "see docs/how-to/addons.md")


def _regions(cluster: Cluster) -> Iterator[Finding]:
    home = cluster.gce.zone
    lists: dict[tuple[str, ...], tuple[str, ...]] = {("gce",): cluster.gce.zones}
    lists |= {("pools", name): pool.zones for name, pool in cluster.pools.items()}
    for at, zones in lists.items():
        origin = cluster.origin(*at, "zones")
        for zone in zones:
            if home and zone.rpartition("-")[0] != home.rpartition("-")[0]:
                yield BAD_ZONES.error(f"{zone} is not in the region of the master's zone, {home}", origin)


def _group_names(cluster: Cluster) -> Iterator[Finding]:
    owners: dict[str, str] = {}
    for pool, group in cluster.node_groups.items():
        for name in (shard.name for shard in shards_of(cluster, group)):
            origin = cluster.origin("pools", pool)
            if owners.setdefault(name, pool) != pool:
                message = f"the pools {owners[name]} and {pool} would both have a group named {name}"
                yield BAD_ZONES.error(message, origin, "rename one of them")
            elif len(name) > _LONGEST_GROUP_NAME >= len(group.resource_name):
                message = f"the group {name} would have a name of over {_LONGEST_GROUP_NAME} characters"
                yield BAD_ZONES.error(message, origin, "shorten the pool's name")


def _hardware(cluster: Cluster, group: Group) -> Iterator[Finding]:
    machine, options = group.hardware.machine_type, group.options

    def refusal(message: str, hint: str, *key: str) -> Finding:
        return UNSUITED_HARDWARE.error(message, cluster.origin(*group.spec_path, *key), hint)

    if options.boot_disk_type and not can_attach(machine, options.boot_disk_type):
        message = f"{machine} cannot boot from a {options.boot_disk_type} disk"
        yield refusal(message, "delete the line to get a type that it takes", "boot_disk_type")
    counts = local_ssd_counts(machine)
    if options.local_ssds and counts is not None and options.local_ssds not in counts:
        hint = f"its series takes {', '.join(map(str, counts))}" if counts else "try n2, n2d or a type ending in -lssd"
        yield refusal(f"{machine} cannot have local_ssds: {options.local_ssds}", hint, "local_ssds")
    if len(options.accelerators) > 1:
        yield refusal("a machine has GPUs of one type", "make a pool for each", "accelerators")
    for name, count in options.accelerators.items():
        series = accelerator_series(name)
        if series_of(machine) != series if series else not (has_accelerators(machine) or series_of(machine) == "n1"):
            hint = f"choose a machine_type of the series {series or 'that has it'}"
            yield refusal(f"{machine} cannot have an {name}", hint, "accelerators", name)
        elif count.bit_count() != 1:
            yield refusal(f"no machine has {count} of {name}", "GPUs come in powers of two", "accelerators", name)


def _entries(cluster: Cluster, group: Group) -> Iterator[Finding]:
    options = group.options

    def refusal(message: str, *key: str) -> Finding:
        return BAD_INSTANCE_ENTRY.error(message, cluster.origin(*group.spec_path, "instance", *key))

    for kind, count in (("labels", len(options.labels)), ("tags", len(options.tags))):
        if count > _MOST_ENTRIES[kind]:
            yield refusal(f"an instance has room for {_MOST_ENTRIES[kind]} {kind} of yours, not {count}", kind)
    for key in options.labels:
        if key.startswith("trustygen-"):
            yield refusal(f"the label {key} is reserved, like all that start with trustygen-", "labels", key)
    for key, value in options.metadata.items():
        if key in _OUR_KEYS or key.startswith("trustygen-"):
            yield refusal(f"the metadata key {key} is reserved for trustygen", "metadata", key)
        elif len(value.encode()) > _LARGEST_VALUE:
            yield refusal(f"the value of {key} is over Compute Engine's {_LARGEST_VALUE:,} bytes", "metadata", key)
