"""The optional organisation policies that refuse instances. They answer 412, as a stale fingerprint does."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from trustygen.lab.localcloud.compute.store import Store, checked_metadata
from trustygen.lab.localcloud.messages import HttpError

EXTERNAL_ADDRESS = "compute.vmExternalIpAccess"
GUEST_ATTRIBUTES = "compute.managed.disableGuestAttributesAccess"
SHIELDED = "compute.requireShieldedVm"


def check_instance(store: Store, body: Mapping[str, Any]) -> None:
    if body["networkInterfaces"][0].get("accessConfigs"):
        refuse(store, EXTERNAL_ADDRESS)
    if not body.get("shieldedInstanceConfig", {}).get("enableSecureBoot"):
        refuse(store, SHIELDED)
    check_metadata(store, checked_metadata(body.get("metadata", {})))


def check_metadata(store: Store, metadata: Mapping[str, str]) -> None:
    if metadata.get("enable-guest-attributes", "").upper() == "TRUE":
        refuse(store, GUEST_ATTRIBUTES)


def refuse(store: Store, constraint: str) -> None:
    """Raise if the constraint is enforced."""
    if constraint in store.constraints:
        message = f"Constraint constraints/{constraint} violated for project {store.project}."
        raise HttpError(412, "conditionNotMet", message)
