"""Machine types, and the disks that each can attach."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from trustygen.compiler.machine_types import is_arm, machine_size
from trustygen.lab.localcloud.messages import HttpError

_PERSISTENT = ("pd-standard", "pd-balanced", "pd-ssd")
_HYPERDISK = ("hyperdisk-balanced",)
DISK_TYPES = (*_PERSISTENT, *_HYPERDISK)
# Spelt out apart from the rules of checks/machine_series.py, so that this server can catch a mistake in those.
_DISKS_BY_SERIES = {
    **dict.fromkeys(("a4", "c4", "c4a", "c4d", "g4", "h4d", "m4", "n4", "n4a", "n4d", "x4"), _HYPERDISK),
    **dict.fromkeys(("a3", "c3", "c3d", "z3"), ("pd-balanced", "pd-ssd", *_HYPERDISK)),
    **dict.fromkeys(("m1", "m2", "m3"), DISK_TYPES),
    "h3": ("pd-balanced", *_HYPERDISK),
}
_WITH_GPUS = ("a2", "a3", "a4", "g2", "g4")
# The series that takes each, and the most cards in a machine.
ACCELERATORS = {"nvidia-tesla-t4": ("n1", 4), "nvidia-tesla-v100": ("n1", 8), "nvidia-l4": ("g2", 8)}
_WITHOUT_LOCAL_SSDS = ("e2", "f1", "g1", "t2d", "n4")
_WITH_OWN_QUOTA = ("n2", "n2d", "c2", "c2d", "c3", "t2d")


def describe_machine_type(name: str) -> dict[str, Any] | None:
    size = machine_size(name)
    if size is None or size.memory is None:
        return None
    architecture = "ARM64" if is_arm(name) else "X86_64"
    shared = {"isSharedCpu": name.endswith(("-micro", "-small", "-medium"))}
    return {
        "name": name,
        "guestCpus": size.cpus,
        "memoryMb": size.memory // 2**20,
        "architecture": architecture,
        **shared,
    }


def cpu_quota_metric(machine_type: str) -> str:
    series = machine_type.partition("-")[0]
    return f"{series.upper()}_CPUS" if series in _WITH_OWN_QUOTA else "CPUS"


def check_disk_type(machine_type: str, disk_type: str) -> None:
    if disk_type not in _DISKS_BY_SERIES.get(machine_type.partition("-")[0], _PERSISTENT):
        raise HttpError(400, "badRequest", f"{disk_type} disk type cannot be used by {machine_type} machine type.")


def check_scheduling(machine_type: str, scheduling: dict[str, Any]) -> None:
    if machine_type.partition("-")[0] in _WITH_GPUS and scheduling.get("onHostMaintenance") != "TERMINATE":
        raise HttpError(400, "badRequest", "Instances with guest accelerators do not support live migration.")


def check_features(machine_type: str, body: Mapping[str, Any]) -> None:
    series, scheduling = machine_type.partition("-")[0].replace("custom", "n1"), body.get("scheduling", {})
    migrates = scheduling.get("onHostMaintenance") != "TERMINATE"
    if scheduling.get("provisioningModel") == "SPOT" and (migrates or scheduling.get("automaticRestart", True)):
        raise HttpError(400, "badRequest", "A Spot VM can neither migrate nor restart automatically.")
    for gpu in body.get("guestAccelerators", ()):
        taker, most = ACCELERATORS.get(gpu["acceleratorType"], ("", 0))
        if migrates or taker != series or gpu["acceleratorCount"] > most:
            raise HttpError(400, "badRequest", f"This {machine_type} cannot have these accelerators.")
    for disk in (disk for disk in body["disks"] if disk.get("type") == "SCRATCH"):
        if series in _WITHOUT_LOCAL_SSDS or not disk.get("autoDelete"):
            raise HttpError(400, "badRequest", f"This {machine_type} cannot have this local SSD.")
