"""Makes one object what its add-on says, and writes nothing while neither side has changed."""

import re

from ..clients.kube import ApiError
from .inventory import Inventory, digest_of
from .objects import DIGEST, Objects, annotated, field, label_of
from .ownership import without_controllers_fields
from .sources import Addon

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CANNOT_CHANGE = re.compile("field is immutable|pod updates may not change")


class Keeper:
    """Each method raises Unreachable."""

    def __init__(self, objects: Objects, inventory: Inventory) -> None:
        self._objects, self._inventory = objects, inventory

    def keep(self, addon: Addon, wanted: "Any") -> "Any":
        """Returns the live object; None for a Job that has ended and expired."""
        live, key = self._objects.get(wanted), digest_of(self._objects.identity(wanted))
        if field(live, "metadata", "deletionTimestamp"):
            raise ApiError(409, "it is being deleted")
        # Whoever may read the inventory must not be able to test guesses at a secret.
        digest = addon.digest[:16] if addon.is_secret else digest_of(wanted)
        last_wanted, last_live = self._inventory.digests.get(key, ["", ""])
        is_known, is_untouched = digest == last_wanted, bool(live) and _fingerprint(live) == last_live
        if wanted["kind"] == "Job":
            if is_known and not live and field(wanted, "spec", "ttlSecondsAfterFinished") is not None:
                return None
            wanted = annotated(wanted, DIGEST, digest)
        if addon.is_secret:
            is_known &= not (is_untouched and any(field(live, "data", k) != v for k, v in wanted["data"].items()))
        # A change in the spec has the last word, and whoever has made the object anew is not its controller.
        elif is_known and live and self._inventory.has(live):
            wanted, taken = without_controllers_fields(wanted, live)
            addon.yielded += ["{}'s {}".format(label_of(wanted), each) for each in taken]
        if not (is_known and is_untouched):
            before, live = live, self._apply(wanted, live, addon.is_secret or wanted["kind"] in ("Job", "Pod"))
            if is_known and (not before or _content(before) != _content(live)):
                addon.restored.append("{}, which was {}".format(label_of(wanted), "changed" if before else "deleted"))
        self._inventory.add(live)
        self._inventory.digests[key] = [digest, _fingerprint(live)]
        return live

    def _apply(self, wanted: "Any", live: "Any", may_replace: bool) -> "Any":
        ran_for = field(live, "metadata", "annotations", DIGEST)
        if wanted["kind"] == "Job" and ran_for and ran_for != field(wanted, "metadata", "annotations", DIGEST):
            return self._objects.replace(live, wanted)
        if field(live, "spec", "replicas") is not None and self._is_autoscaled(live):
            # Left out, the size would fall back to 1 unless the autoscaler had changed it.
            wanted = dict(wanted, spec=dict(wanted.get("spec") or {}, replicas=live["spec"]["replicas"]))
        try:
            return self._objects.apply(wanted)
        except ApiError as error:
            if live and may_replace and _CANNOT_CHANGE.search(str(error)):
                return self._objects.replace(live, wanted)
            raise

    def _is_autoscaled(self, live: "Any") -> bool:
        metadata = live["metadata"]
        path = "/apis/autoscaling/v1/namespaces/{}/horizontalpodautoscalers".format(metadata.get("namespace"))
        targets = (each["spec"]["scaleTargetRef"] for each in self._objects.api.items(path))
        return any((target["kind"], target["name"]) == (live["kind"], metadata["name"]) for target in targets)


def _content(live: "Any") -> "Any":
    metadata = {key: live["metadata"].get(key) for key in ("annotations", "labels", "uid")}
    return dict(live, metadata=metadata, status=None)


def _fingerprint(live: "Any") -> str:
    return digest_of(live["metadata"]["resourceVersion"] if live["kind"] == "Secret" else _content(live))
