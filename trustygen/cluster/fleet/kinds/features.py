"""A machine's optional features, in each of their forms: Spot, GPUs, local SSDs and Secure Boot."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from trustygen.cluster.fleet.fields import Fields
from trustygen.cluster.fleet.gcloud_words import Repeated
from trustygen.cluster.fleet.hcl import Block
from trustygen.cluster.fleet.model import Flags
from trustygen.cluster.gce.compute_rest import last_part
from trustygen.cluster.gce.transport import Json
from trustygen.compiler.checks.machine_series import LOCAL_SSD_GB, has_accelerators
from trustygen.compiler.spec.groups import Group

_SPOT = {
    "provisioningModel": "SPOT",
    "preemptible": True,
    "automaticRestart": False,
    "instanceTerminationAction": "STOP",  # its group then recreates it
}
_LOCAL_SSD = {"type": "SCRATCH", "interface": "NVME", "autoDelete": True, "initializeParams": {"diskType": "local-ssd"}}


def fields(group: Group) -> Json:
    """The fields of the features that are in use, so that a template without them keeps its name."""
    options, body = group.options, Json()
    if options.spot or options.accelerators or has_accelerators(group.hardware.machine_type):
        body["scheduling"] = {"onHostMaintenance": "TERMINATE", **(_SPOT if options.spot else {})}
    if options.accelerators:
        body["guestAccelerators"] = [
            {"acceleratorType": name, "acceleratorCount": count} for name, count in options.accelerators.items()
        ]
    if options.secure_boot:
        body["shieldedInstanceConfig"] = {"enableSecureBoot": True}
    return body


def local_ssds(group: Group) -> list[Json]:
    return [dict(_LOCAL_SSD) for _ in range(group.options.local_ssds)]


def is_spot(body: Mapping[str, Any]) -> bool:
    return bool(body.get("scheduling", {}).get("provisioningModel") == "SPOT")


def accelerators(body: Mapping[str, Any]) -> dict[str, int]:
    return {last_part(gpu["acceleratorType"]): gpu["acceleratorCount"] for gpu in body.get("guestAccelerators", ())}


def scratch_disks(body: Mapping[str, Any]) -> list[Any]:
    return [disk for disk in body["disks"] if disk.get("type") == "SCRATCH"]


def summary(body: Mapping[str, Any]) -> dict[str, str]:
    """The features, for comparing.

    An instance also lists the GPUs and SSDs of its type, so only templates count those.
    """
    features = {"Secure Boot": "on" if body.get("shieldedInstanceConfig", {}).get("enableSecureBoot") else "off"}
    if "/" not in body["machineType"]:
        features["spot"] = "on" if is_spot(body) else "off"
        features["local SSDs"] = str(len(scratch_disks(body)))
        features["GPUs"] = ", ".join(f"{count} {name}" for name, count in accelerators(body).items()) or "none"
    return features


def gcloud_flags(body: Fields) -> Flags:
    flags: Flags = {"maintenance-policy": body.get("scheduling", {}).get("onHostMaintenance")}
    if is_spot(body):
        body["scheduling"].expect(**_SPOT)
        flags |= {"provisioning-model": "SPOT", "instance-termination-action": "STOP", "no-restart-on-failure": True}
    flags["accelerator"] = Repeated(tuple(f"type={name},count={count}" for name, count in accelerators(body).items()))
    flags["local-ssd"] = Repeated(("interface=NVME",) * _count_local_ssds(body))
    if "shieldedInstanceConfig" in body:
        body["shieldedInstanceConfig"].expect(enableSecureBoot=True)
        flags["shielded-secure-boot"] = True
    return flags


def terraform_blocks(body: Fields) -> Iterator[Block]:
    for _ in range(_count_local_ssds(body)):
        yield Block("disk", type="SCRATCH", disk_type="local-ssd", interface="NVME", disk_size_gb=LOCAL_SSD_GB)
    if "scheduling" in body:
        spot: dict[str, Any] = {}
        if is_spot(body):
            body["scheduling"].expect(**_SPOT)
            spot = {"provisioning_model": "SPOT", "preemptible": True, "automatic_restart": False}
            spot["instance_termination_action"] = "STOP"
        yield Block("scheduling", on_host_maintenance=body["scheduling"]["onHostMaintenance"], **spot)
    for name, count in accelerators(body).items():
        yield Block("guest_accelerator", type=name, count=count)
    if "shieldedInstanceConfig" in body:
        yield Block("shielded_instance_config", enable_secure_boot=body["shieldedInstanceConfig"]["enableSecureBoot"])


def _count_local_ssds(body: Fields) -> int:
    disks = scratch_disks(body)
    for disk in disks:
        disk.expect(**_LOCAL_SSD)
    return len(disks)
