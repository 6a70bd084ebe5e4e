"""A master's data disk. It outlives its instance, and its labels record what the data is bound to."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from trustygen.cluster.fleet.forms import Block, Command, Fields
from trustygen.cluster.fleet.model import Comparison, Difference, Inputs, Kind, Module, Remedy, Resource, Session
from trustygen.cluster.gce.compute import Compute, last_part, location_of, region_of, resource_path, zone_in
from trustygen.cluster.gce.machine_metadata import CLUSTER_LABEL
from trustygen.cluster.gce.transport import Json
from trustygen.compiler.checks.machine_series import can_attach, data_disk_type, disk_quota_use
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster

CA_LABEL = "trustygen-ca"
ENCRYPTION_LABEL = "trustygen-encryption"  # set before a master gets the key
REVISION_LABEL = "trustygen-revision"  # of the secrets folder; set before any machine gets its secrets
RESTORE_LABEL = "trustygen-made-for-restore"  # it counts until a master has passed its gate
# These are set once a master has passed its gate.
VERSION_LABEL, SERVICES_LABEL, DNS_LABEL = "trustygen-kubernetes", "trustygen-services", "trustygen-dns"
_ZONES_LABEL = "trustygen-zones"  # their last letters, such as a-b-f
_FIXED_NETWORK_KEYS = {SERVICES_LABEL: "services", DNS_LABEL: "dns"}


class Disk(Kind):
    collection, title, scope, rank = "disks", "disk", "zone", 0
    terraform_type = "google_compute_disk"
    name_suffix = r"-master(-\d+)?-pd"

    def wanted(self, inputs: Inputs) -> Iterator[Resource]:
        cluster = inputs.cluster
        labels = {
            CLUSTER_LABEL: cluster.name,
            CA_LABEL: inputs.ca_mark,
            ENCRYPTION_LABEL: inputs.encryption_fingerprint,
            REVISION_LABEL: inputs.secrets_revision,
        }
        for group in cluster.masters:
            disk_type = data_disk_type(group.hardware.machine_type)
            yield self.new(
                cluster,
                last_part(data_disk_path(cluster, group)),
                group,
                sizeGb=str(cluster.master.disk_gb),
                type=resource_path(*location_of(cluster, group), "zone", "diskTypes", disk_type),
                labels={label: value for label, value in labels.items() if value},
            )

    def compare(self, resource: Resource, body: Fields, found: Json, context: Comparison) -> Iterator[Difference]:
        body.ignore("type", "labels")  # any type will do that the master can attach; labels record the disk's past
        group, size = resource.group, body["sizeGb"]
        if size != found["sizeGb"]:
            remedy: Remedy = _grow if int(size) > int(found["sizeGb"]) else "refuse"
            yield Difference(f"sizeGb: {found['sizeGb']} -> {size}", remedy, (*group.spec_path, "disk_gb"))
        if not can_attach(group.hardware.machine_type, disk_type := last_part(found["type"])):
            text = f"it is a {disk_type}, which {group.hardware.machine_type} cannot attach"
            yield Difference(text, "refuse", (*group.spec_path, "machine_type"))
        labels, wanted = found.get("labels", {}), _proven_labels(context.cluster)
        if ENCRYPTION_LABEL in body["labels"] and ENCRYPTION_LABEL not in labels:
            yield Difference("its Secrets will be encrypted, which cannot be undone", _record_encryption)
        for label, key in _FIXED_NETWORK_KEYS.items():
            if labels.get(label, wanted[label]) != wanted[label]:
                text = f"its data is bound to network.{key}: {labels[label].replace('-', '.').replace('_', '/')}"
                yield Difference(text, "refuse", ("network", key))

    def permissions(self, resource: Resource, action: str) -> Iterator[str]:
        yield "compute.disks.setLabels"
        if action != "update":
            yield f"compute.disks.{action}"

    def quota_use(self, body: Mapping[str, Any]) -> Mapping[str, int]:
        return disk_quota_use(body["type"], body["sizeGb"])

    def gcloud(self, resource: Resource, body: Fields) -> Iterator[Command]:
        flags = {"size": f"{body['sizeGb']}GB", "type": last_part(body["type"]), "labels": body["labels"]}
        yield Command("compute disks create", resource.name, flags)

    def terraform(self, resource: Resource, body: Fields, module: Module) -> Iterator[Block]:
        kept = Block("lifecycle", prevent_destroy=True)
        yield module.block(
            resource, kept, type=last_part(body["type"]), size=int(body["sizeGb"]), labels=dict(body["labels"])
        )


DISK = Disk()


def data_disk_path(cluster: Cluster, master: Group) -> str:
    return DISK.path(cluster, f"{master.resource_name}-pd", group=master)


def record_passed_gate(compute: Compute, cluster: Cluster, master: Group) -> None:
    """Label the disk, so that a later master is held to the same version and addresses."""
    zones = "-".join(sorted(zone.rpartition("-")[2] for zone in compute.zones))
    add_labels(compute, data_disk_path(cluster, master), _proven_labels(cluster) | {_ZONES_LABEL: zones})


def is_untouched(disk: Mapping[str, object]) -> bool:
    """Whether Compute Engine says that the disk was made from nothing, and has never been attached."""
    return not any(field.startswith(("source", "asyncPrimaryDisk", "lastAttach", "lastDetach")) for field in disk)


def has_passed_gate(disk: Resource) -> bool:
    """Whether a master has ever passed its gate on this disk, which then holds a cluster's data."""
    return VERSION_LABEL in disk.labels


def recorded_zones(disk: Resource) -> set[str]:
    """The zones that the cluster had when this disk's master last passed its gate."""
    letters = disk.labels.get(_ZONES_LABEL, "").split("-")
    return {f"{region_of(zone_in(disk.path))}-{letter}" for letter in letters if letter}


def _proven_labels(cluster: Cluster) -> dict[str, str]:
    values = {
        VERSION_LABEL: cluster.kubernetes,
        SERVICES_LABEL: cluster.network.services,
        DNS_LABEL: cluster.network.dns,
    }
    return {label: str(value).replace(".", "-").replace("/", "_") for label, value in values.items()}


def add_labels(compute: Compute, path: str, labels: Mapping[str, str]) -> None:
    disk = compute.get(path)
    merged = {**disk.get("labels", {}), **labels}
    if merged != disk.get("labels"):
        compute.change("POST", f"{path}/setLabels", {"labels": merged, "labelFingerprint": disk["labelFingerprint"]})


def _record_encryption(session: Session, disk: Resource) -> None:
    add_labels(session.compute, disk.path, {ENCRYPTION_LABEL: disk.body["labels"][ENCRYPTION_LABEL]})


def _grow(session: Session, disk: Resource) -> None:
    session.compute.change("POST", f"{disk.path}/resize", {"sizeGb": disk.body["sizeGb"]})
