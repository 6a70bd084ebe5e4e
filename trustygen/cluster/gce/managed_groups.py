"""The machines of managed instance groups."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from trustygen.cluster.gce.compute import Compute, last_part, relative
from trustygen.cluster.gce.compute_errors import ComputeError
from trustygen.cluster.gce.transport import Json, ignoring

# A group retries a failed creation by itself. This is how long we wait for that before we report the error.
RETRY_SECONDS = 120.0
_TRANSIENT = ("ZONE_RESOURCE_POOL_EXHAUSTED", "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE", "RESOURCE_ALREADY_EXISTS")


class Member:
    """A machine of a managed group, which the group may have yet to create."""

    def __init__(self, entry: Json) -> None:
        action = entry.get("currentAction")
        self.link: str = entry.get("instance", "")
        self.name: str = entry.get("name", last_part(self.link))
        self.id: str = entry.get("id", "")  # empty until the instance exists
        self.status: str | None = entry.get("instanceStatus")
        self.template = relative(entry.get("version", {}).get("instanceTemplate", ""))
        self.is_leaving = action in ("DELETING", "ABANDONING")
        self.is_settled = action in ("NONE", "VERIFYING")  # the latter is running, and not yet probed
        # What the group's health check sees, if anything: HEALTHY, UNHEALTHY, TIMEOUT, DRAINING or UNKNOWN.
        self.health: str | None = next((h.get("detailedHealthState") for h in entry.get("instanceHealth", ())), None)
        self.last_errors: list[Json] = entry.get("lastAttempt", {}).get("errors", {}).get("errors", [])


def members_of(compute: Compute, group: str, zone: str) -> list[Member]:
    """A managed group's machines. Empty if there is no such group."""
    path, members = compute.path("zone", "instanceGroupManagers", group, "listManagedInstances", zone=zone), []
    with ignoring(404):
        members = [Member(entry) for entry in compute.list_all(path, method="POST", key="managedInstances")]
    compute.note_zone((member.name for member in members), zone)
    return members


def in_retiring_order(machines: Iterable[Member], ready: Collection[str], template: str) -> list[Member]:
    """Sort unready machines first, so that a failing replacement costs no capacity; then those of other templates."""
    return sorted(machines, key=lambda machine: (machine.name in ready, machine.template == template, machine.name))


def creation_errors(owner: str, machines: Iterable[Member]) -> list[ComputeError]:
    """The errors of the last attempts, for machines that no later attempt has brought into being."""
    return [
        ComputeError(f"create machines in {owner}", 400, error.get("code", ""), error.get("message", ""))
        for machine in machines
        if not (machine.is_settled or machine.is_leaving or machine.status in ("STAGING", "RUNNING"))
        for error in machine.last_errors
    ]


def may_succeed_later(error: ComputeError) -> bool:
    """Whether a retry can succeed without anybody changing anything."""
    return error.is_transient_operation or error.reason.startswith(_TRANSIENT)
