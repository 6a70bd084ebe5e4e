"""Recognises a refusal by an organisation's policy, and says what the spec can do about it."""

from __future__ import annotations

import re

from trustygen.findings import Code, Finding

_EXEMPT = "have the organisation's administrators exempt the project"
# By the constraint's last name, which its managed form shares.
_CURES = {
    "vmExternalIpAccess": (
        "set gce.egress: nat, keep public ranges out of gce.api_networks, and reach the API through a tunnel "
        "(docs/how-to/fleet.md)"
    ),
    "requireShieldedVm": "set secure_boot: true for the master and each pool, with an image that is UEFI-compatible",
    "trustedImageProjects": "name an image of a trusted project in gce.image",
    "restrictLoadBalancerCreationForTypes": "keep public ranges out of gce.api_networks, or set master.count: 1",
    "restrictCloudNATUsage": "set gce.egress: none and use `trustygen mirror`, or name a subnet that has NAT",
    "resourceLocations": "choose zones and a bucket in an allowed location",
    "disableServiceAccountCreation": "set gce.iam: existing, and name an account in gce.service_account",
    "allowedPolicyMemberDomains": "use a bucket and accounts of the same organisation",
}


def constraint_in(refusal: str) -> str | None:
    """The constraint that Google's message blames, such as compute.vmExternalIpAccess."""
    if named := re.search(r"(?:constraints|customConstraints)/([\w.]*\w)", refusal):
        return named[1]
    return "iam.allowedPolicyMemberDomains" if "do not belong to a permitted customer" in refusal else None


def policy_refusal(code: Code, doing: str, refusal: str) -> Finding | None:
    """The error to show if Google's message blames a constraint."""
    if not (constraint := constraint_in(refusal)):
        return None
    name = constraint.rpartition(".")[2]
    hint = f"{_CURES[name]}; or {_EXEMPT}" if name in _CURES else _EXEMPT
    if name == "disableGuestAttributesAccess":
        hint = f"machines report through guest attributes, and so need the key enable-guest-attributes: {_EXEMPT}"
    return code.error(f"cannot {doing}: the organisation's policy {constraint} forbids it", hint=hint)
