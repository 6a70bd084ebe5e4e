"""Describes a pool's nodes to cluster-autoscaler, which must judge them while there are none."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from math import ceil

from trustygen.compiler.machine_types import LEAST_MEMORY_PER_CPU, Size, machine_size
from trustygen.compiler.plan.daemons import list_setting
from trustygen.compiler.plan.model import Daemon, Plan
from trustygen.compiler.plan.reservations import hard_thresholds, reserved

_UNLISTED = Size(1, None)


def autoscaler_env_vars(plan: Plan) -> str:
    """The value of AUTOSCALER_ENV_VARS in kube-env. It is empty for a master."""
    if plan.group.is_master:
        return ""
    kubelet = plan.daemons["kubelet"]
    values = {
        "os": ["linux"],
        "os_distribution": ["ubuntu"],  # the nearest of those that it knows
        "arch": ["amd64"],
        "node_labels": list_setting(kubelet, "node-labels"),
        # It takes no taint without `=`.
        "node_taints": [
            text if "=" in text else text.replace(":", "=:", 1)
            for text in list_setting(kubelet, "register-with-taints")
        ],
        "kube_reserved": list(_reservations(kubelet, machine_size(plan.group.hardware.machine_type) or _UNLISTED)),
        "evictionHard": [
            f"{signal}={amount}"
            for signal, amount in sorted(hard_thresholds(kubelet).items())
            if signal in ("memory.available", "nodefs.available") and amount != "100%"
        ],
    }
    return ";".join(f"{name}={''.join(','.join(items).split())}" for name, items in values.items() if items)


def _reservations(kubelet: Daemon, size: Size) -> Iterator[str]:
    """The autoscaler knows no system-reserved, so it is told the sum of both."""
    for resource, capacity, unit, per_unit in (
        ("cpu", size.cpus, "m", Fraction(1, 1000)),
        ("memory", size.memory or size.cpus * LEAST_MEMORY_PER_CPU, "Mi", 2**20),
        ("ephemeral-storage", 0, "Mi", 2**20),
    ):
        if amount := reserved(kubelet, resource, capacity):
            yield f"{resource}={ceil(amount / per_unit)}{unit}"
