"""What must be true of the project before anything is created in it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from trustygen.cluster.deploy.backup_access import check_account_writes
from trustygen.cluster.deploy.guards import BUCKET_UNREADABLE, check_bucket_readable
from trustygen.cluster.fleet.bucket_state import BucketState
from trustygen.cluster.fleet.kinds.account import managed_accounts
from trustygen.cluster.fleet.kinds.firewall import firewall_rules
from trustygen.cluster.fleet.kinds.machine import disk_type_of, image_path
from trustygen.cluster.fleet.kinds.network import is_shared_vpc, network_path
from trustygen.cluster.fleet.kinds.router import ROUTER
from trustygen.cluster.fleet.kinds.subnet import subnet_path
from trustygen.cluster.fleet.model import Owner, owner_of
from trustygen.cluster.gce.bucket_access import BucketAccess
from trustygen.cluster.gce.compute import Compute, region_of, relative
from trustygen.cluster.gce.parallel import each
from trustygen.cluster.gce.storage import Storage
from trustygen.cluster.gce.transport import Json
from trustygen.compiler.checks.machine_series import data_disk_type, needs_gvnic
from trustygen.compiler.machine_types import machine_size
from trustygen.compiler.spec.accounts import DEFAULT_ACCOUNT, managed_account_id
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding

UNUSABLE_IMAGE = Code(
    "unusable-image",
    cause="The boot image does not exist, is not ready, is larger than a boot disk, or does not suit the machine type.",
    cure="Name another in gce.image, or raise boot_disk_gb.",
)
MACHINE_TYPE_NOT_OFFERED = Code(
    "machine-type-not-offered",
    cause="The zone has no such machine type for x86-64, or not the type of disk or the GPUs that it needs.",
    cure="Choose one from `gcloud compute machine-types list --zones ZONE`.",
)
MACHINE_SMALLER = Code(
    "machine-smaller-than-listed",
    cause="Google gives a machine type less than trustygen's own list, by which static pods were checked to fit.",
    cure="Make sure that the static pods' requests fit the size in the message.",
)
NETWORK_MISMATCH = Code(
    "network-mismatch",
    cause="The network or subnet that the spec names is missing, or has other ranges than the spec.",
    cure="Make network.nodes, network.pods and gce.pod_range_name say what the subnet has.",
)
SHARED_VPC = Code(
    "shared-vpc",
    cause="The network is another project's, so trustygen makes no firewall rules and no NAT in it.",
    cure="Have that project's owners make the rules that the message lists.",
)


@dataclass(frozen=True)
class Preflight:
    """The optional checks. `diff` makes none, and a dry run needs no right to write."""

    quotas: bool = False
    images: bool = False  # those of the components, in their registries
    permissions: bool = False
    bucket_permissions: bool = False  # only once the lock has been refused: taking it proves them
    read_only: bool = False  # the plan will not be applied, so it can do without seeing accounts and grants
    lost_data: bool = True  # a restore makes the blank disk that `up` refuses to


def machine_account(compute: Compute, cluster: Cluster) -> str:
    if cluster.gce.service_account not in (None, "default"):
        return str(cluster.gce.service_account)
    return str(compute.get(f"projects/{compute.project}", fields="defaultServiceAccount")["defaultServiceAccount"])


def check_project(compute: Compute, cluster: Cluster) -> Iterator[Finding]:
    for path in dict.fromkeys(image_path(cluster, group) for group in cluster.groups):
        yield from _check_image(compute, cluster, path)
    alike = {
        (group.role, zone, group.hardware.machine_type, disk_type_of(group), *group.options.accelerators.items()): (
            replace(group, zone=zone)
        )
        for group in cluster.groups
        for zone in cluster.zones_of(group)
    }
    for findings in each(lambda group: _check_hardware(compute, cluster, group), alike.values()):
        yield from findings
    yield from _check_network(compute, cluster)


def check_bucket(compute: Compute, storage: Storage, shared_account: str, cluster: Cluster) -> Iterator[Finding]:
    """Whether machines can read their releases and write their backups. Managed accounts get their grants from `up`."""
    access = BucketAccess(compute, storage)
    accounts = {
        group: shared_account if (own := group.options.service_account) in (None, DEFAULT_ACCOUNT) else str(own)
        for group in cluster.groups
        if not managed_account_id(cluster, group)
    }
    for account in sorted(set(accounts.values())):
        yield from check_bucket_readable(cluster, access, account)
    if cluster.backup and (writer := accounts.get(cluster.masters[0])):
        yield from check_account_writes(cluster, access, writer)


def check_uniform_access(cluster: Cluster, bucket: BucketState) -> Iterator[Finding]:
    """Refuse a bucket on which the machines' accounts could only be granted everything."""
    if not bucket.allows_conditions and managed_accounts(cluster):
        message = f"{bucket.url} lacks uniform bucket-level access, without which no grant can be for a folder"
        command = f"gcloud storage buckets update {bucket.url} --uniform-bucket-level-access"
        hint = f"run `{command}`, or name a new bucket; with gce.iam: existing, `up` makes no grants"
        yield BUCKET_UNREADABLE.error(message, cluster.origin("gce", "bucket"), hint)


def has_own_nat(compute: Compute, cluster: Cluster) -> bool:
    """Whether a gateway of the user's serves the subnet already: Google allows no second one."""
    if not cluster.gce.network:
        return False
    return any(
        nat["sourceSubnetworkIpRangesToNat"].startswith("ALL_SUBNETWORKS")
        or subnet_path(cluster) in (relative(subnet["name"]) for subnet in nat.get("subnetworks", ()))
        for router in compute.list_all(ROUTER.path(cluster))
        if relative(router["network"]) == network_path(cluster)
        and owner_of(router) != Owner(cluster.name, compute.zone)
        for nat in router.get("nats", ())
    )


def _check_image(compute: Compute, cluster: Cluster, path: str) -> Iterator[Finding]:
    groups = [group for group in cluster.groups if image_path(cluster, group) == path]
    origin = cluster.origin(*groups[0].spec_path, "image") or cluster.origin("gce", "image")
    image = compute.find(path)
    if image is None:
        yield UNUSABLE_IMAGE.error(f"the image {path} does not exist", origin, "see `gcloud compute images list`")
        return
    state = image.get("deprecated", {}).get("state", "")
    if image["status"] != "READY" or state in ("OBSOLETE", "DELETED"):
        yield UNUSABLE_IMAGE.error(f"the image {path} is {(state or image['status']).lower()}", origin)
    if image.get("architecture") == "ARM64":
        yield UNUSABLE_IMAGE.error(f"the image {path} is for Arm, and releases are for x86-64", origin)
    features = {feature["type"] for feature in image.get("guestOsFeatures", ())}
    for group in groups:
        keys, machine_type, size = group.spec_path, group.hardware.machine_type, group.hardware.boot_disk_gb
        if size < int(image["diskSizeGb"]):
            message = f"the image takes {image['diskSizeGb']} GB, and {'.'.join(keys)}.boot_disk_gb is {size}"
            yield UNUSABLE_IMAGE.error(message, cluster.origin(*keys, "boot_disk_gb") or origin)
        if group.options.secure_boot and "UEFI_COMPATIBLE" not in features:
            message = f"Secure Boot needs an image with the feature UEFI_COMPATIBLE, and {path} lacks it"
            yield UNUSABLE_IMAGE.error(message, cluster.origin(*keys, "secure_boot"))
        if needs_gvnic(machine_type) and "GVNIC" not in features:
            message = f"{machine_type} needs an image with the feature GVNIC, and {path} lacks it"
            yield UNUSABLE_IMAGE.error(message, cluster.origin(*keys, "machine_type"), "try e2 or n2, or another image")


def _check_hardware(compute: Compute, cluster: Cluster, group: Group) -> list[Finding]:
    name, zone = group.hardware.machine_type, group.zone
    origin = cluster.origin(*group.spec_path, "machine_type")
    listing = f"see `gcloud compute machine-types list --zones {zone}`"
    found = compute.find(compute.path("zone", "machineTypes", name, zone=zone))
    if found is None or found.get("deprecated", {}).get("state") in ("OBSOLETE", "DELETED"):
        return [MACHINE_TYPE_NOT_OFFERED.error(f"{zone} has no machine type {name}", origin, listing)]
    if found.get("architecture") == "ARM64":
        message = f"{name} has Arm processors, and releases are for x86-64"
        return [MACHINE_TYPE_NOT_OFFERED.error(message, origin, listing)]
    findings = [
        MACHINE_TYPE_NOT_OFFERED.error(f"{name} needs a {disk_type} disk, which {zone} does not offer", origin)
        for disk_type in sorted({disk_type_of(group), *([data_disk_type(name)] if group.is_master else [])})
        if compute.find(compute.path("zone", "diskTypes", disk_type, zone=zone)) is None
    ]
    findings += _check_accelerators(compute, cluster, group, found)
    assumed = machine_size(name)  # Google's list rounds memory, hence the 1%
    if assumed and (found["guestCpus"] < assumed.cpus or found["memoryMb"] * 2**20 < 0.99 * (assumed.memory or 0)):
        message = f"{name} has {found['guestCpus']} CPUs and {found['memoryMb']} MiB, less than the checks assumed"
        findings.append(MACHINE_SMALLER.warning(message, origin, MACHINE_SMALLER.cure))
    return findings


def _check_accelerators(compute: Compute, cluster: Cluster, group: Group, machine_type: Json) -> Iterator[Finding]:
    zone = group.zone
    own = {gpu["guestAcceleratorType"]: gpu["guestAcceleratorCount"] for gpu in machine_type.get("accelerators", ())}
    for name, count in group.options.accelerators.items():
        origin = cluster.origin(*group.spec_path, "accelerators", name)
        found = compute.find(compute.path("zone", "acceleratorTypes", name, zone=zone))
        if found is None:
            hint = f"see `gcloud compute accelerator-types list --filter name={name}`, and set the pool's zones"
            yield MACHINE_TYPE_NOT_OFFERED.error(f"{zone} has no {name}", origin, hint)
        elif own and own != {name: count}:
            listing = ", ".join(f"{number} {gpu}" for gpu, number in own.items())
            yield MACHINE_TYPE_NOT_OFFERED.error(f"{machine_type['name']} has exactly {listing}", origin)
        elif count > (most := found["maximumCardsPerInstance"]):
            yield MACHINE_TYPE_NOT_OFFERED.error(f"a machine takes at most {most} of {name}", origin)


def _check_network(compute: Compute, cluster: Cluster) -> Iterator[Finding]:
    gce, network = cluster.gce, network_path(cluster)
    if gce.network and compute.find(network) is None:
        yield NETWORK_MISMATCH.error(f"the network {network} does not exist", cluster.origin("gce", "network"))
    elif gce.subnet:
        for problem in _subnet_problems(compute, cluster):
            yield NETWORK_MISMATCH.error(f"the subnet {gce.subnet} {problem}", cluster.origin("gce", "subnet"))
    elif is_shared_vpc(cluster):
        message = "trustygen cannot make a subnet in another project's network"
        yield NETWORK_MISMATCH.error(message, cluster.origin("gce", "network"), "set gce.subnet")
    if is_shared_vpc(cluster):
        rules = "; ".join(
            f"{','.join(rule.body['sourceRanges'])} to the tags {','.join(rule.body['targetTags'])}"
            f" ({', '.join(rule.body['allowed'][0].get('ports', ['all ports']))})"
            for rule in firewall_rules(cluster)
        )
        message = "the network is another project's, which must provide NAT and firewall rules"
        hint = f"it must allow {rules}; and grant roles/compute.networkUser to you and to the Google APIs service agent"
        yield SHARED_VPC.warning(message, cluster.origin("gce", "network"), hint)


def _subnet_problems(compute: Compute, cluster: Cluster) -> Iterator[str]:
    subnet, name = compute.find(subnet_path(cluster)), cluster.gce.pod_range_name
    if subnet is None or f"/regions/{region_of(compute.zone)}/" not in subnet_path(cluster):
        yield f"does not exist in {region_of(compute.zone)}"
        return
    if relative(subnet["network"]) != network_path(cluster):
        yield f"is in the network {relative(subnet['network'])}"
    if subnet["ipCidrRange"] != str(cluster.network.nodes):
        yield f"has the range {subnet['ipCidrRange']}, and network.nodes is {cluster.network.nodes}"
    ranges = {item["rangeName"]: item["ipCidrRange"] for item in subnet.get("secondaryIpRanges", ())}
    if name not in ranges:
        yield f"has no secondary range {name} (gce.pod_range_name); it has {', '.join(ranges) or 'none'}"
    elif ranges[name] != str(cluster.network.pods):
        yield f"has {ranges[name]} as its range {name}, and network.pods is {cluster.network.pods}"
    if cluster.gce.egress == "none" and not subnet.get("privateIpGoogleAccess"):
        yield "lacks Private Google Access, so with egress: none machines cannot reach the bucket"
