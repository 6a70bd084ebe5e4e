"""Removes the admission webhooks and policies that have left the spec, before anything that they could refuse.

The API server asks no webhook about these kinds. So they carry their own mark, and need no inventory.
"""

from ..base.system import log
from .inventory import Inventory
from .objects import FIELD_MANAGER, Objects, field, label_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MARK = "trustygen.io/addon"  # its value is the add-on's name
GATEKEEPERS = (
    "MutatingAdmissionPolicyBinding",
    "MutatingWebhookConfiguration",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
)
_VERSION = "admissionregistration.k8s.io/v1"


def remove_departed(objects: Objects, inventory: Inventory, wanted: "set[str]", unread: "set[str]") -> None:
    """`wanted` has the label of each that is in the spec, and `unread` the add-ons whose objects are not known."""
    for kind in GATEKEEPERS:
        path = objects.collection(_VERSION, kind)
        for live in [dict(item, apiVersion=_VERSION, kind=kind) for item in (objects.api.items(path) if path else ())]:
            addon = field(live, "metadata", "annotations", MARK)
            if label_of(live) in wanted or addon in unread or not _is_ours(live):
                continue
            # An earlier version left no mark, and may have let this one go on purpose.
            if addon or (not unread and _is_named_in(inventory.refusal(), live)):
                log("removing " + label_of(live))
                objects.delete(live)


def _is_ours(live: "Any") -> bool:
    """A copy that someone has made of one has the mark too."""
    return any(entry.get("manager") == FIELD_MANAGER for entry in live["metadata"].get("managedFields") or [])


def _is_named_in(refusal: str, live: "Any") -> bool:
    names = ['"{}"'.format(each["name"]) for each in live.get("webhooks") or []]
    return any(name in refusal for name in names or ["'{}'".format(live["metadata"]["name"])])
