"""What the entries of a managed instance group's listing mean."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from trustygen.cluster.gce.compute_errors import ComputeError
from trustygen.cluster.gce.compute_rest import relative
from trustygen.cluster.gce.transport import Json

# A group retries a failed creation by itself. This is how long we wait for that before we report the error.
RETRY_SECONDS = 120.0
_TRANSIENT = ("ZONE_RESOURCE_POOL_EXHAUSTED", "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE", "RESOURCE_ALREADY_EXISTS")


def is_leaving(machine: Mapping[str, Any]) -> bool:
    return machine.get("currentAction") in ("DELETING", "ABANDONING")


def is_settled(machine: Mapping[str, Any]) -> bool:
    """Whether the group has nothing left to do to the machine. VERIFYING means running, and not yet probed."""
    return machine.get("currentAction") in ("NONE", "VERIFYING")


def health_of(machine: Mapping[str, Any]) -> str | None:
    """What the group's health check sees: HEALTHY, UNHEALTHY, TIMEOUT, DRAINING or UNKNOWN. None if it says nothing."""
    return next((health.get("detailedHealthState") for health in machine.get("instanceHealth", ())), None)


def template_of(machine: Mapping[str, Any]) -> str:
    return relative(machine.get("version", {}).get("instanceTemplate", ""))


def in_retiring_order(machines: Iterable[Json], ready: Collection[str], template: str) -> list[Json]:
    """Sort unready machines first, so that a failing replacement costs no capacity; then those of other templates."""
    return sorted(machines, key=lambda m: (m["name"] in ready, template_of(m) == template, m["name"]))


def creation_errors(owner: str, machines: Iterable[Mapping[str, Any]]) -> list[ComputeError]:
    """The errors of the last attempts, for machines that no later attempt has brought into being."""
    return [
        ComputeError(f"create machines in {owner}", 400, error.get("code", ""), error.get("message", ""))
        for machine in machines
        if not (is_settled(machine) or is_leaving(machine) or machine.get("instanceStatus") in ("STAGING", "RUNNING"))
        for error in machine.get("lastAttempt", {}).get("errors", {}).get("errors", ())
    ]


def may_succeed_later(error: ComputeError) -> bool:
    """Whether a retry can succeed without anybody changing anything."""
    return error.is_transient_operation or error.reason.startswith(_TRANSIENT)
