"""The task kube-addons: once the API is ready it applies the add-ons."""

import hashlib
import json
import os
import re

from ..base.machine import STATE, Machine
from ..base.system import Failure, Result, move_into_place, read_bytes, read_text, remove, write_file
from ..clients.download import download
from ..clients.kube import Api
from ..clients.kubectl import Kubectl
from ..clients.web import Unreachable
from .addon_states import APPLIED, FAILED, LEFT_BEHIND, PENDING, STATES
from .inventory import Inventory, entry_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_DOWNLOADS = STATE + "/addons"
_DOWNLOAD_SECONDS = 20
_DOCUMENT_START = re.compile(rb"(?m)^---(?=\s|$)")
_FOUNDATION = re.compile(rb"""(?m)^["']?kind["']?: *["']?(Namespace|CustomResourceDefinition)\b""")
# What another add-on, or a pod that has not started yet, may still cure.
_MAY_PASS = re.compile(
    'failed calling (admission )?webhook|conversion webhook|no matches for kind|namespaces "[^"]*" not found'
    "|could not find the requested resource|unable to handle the request|object is being deleted|is being terminated"
    "|connection (to the server .* was )?refused|Unable to connect|[Tt]imeout|timed out|deadline exceeded"
)
_FIRST_MINOR_WITH_CONFIG_MAPS = 2


class Addon:
    def __init__(self, row: "dict[str, Any]") -> None:
        self.row, self.name = row, str(row["name"])
        self.state, self.message = PENDING, ""
        self.manifest = b""
        self.uids = []  # type: list[str]

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.manifest).hexdigest()


def foundations(manifest: bytes) -> "list[bytes]":
    """The documents that other objects need first: namespaces and definitions."""
    return [document for document in _DOCUMENT_START.split(manifest) if _FOUNDATION.search(document)]


class Applier:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._api, self._kubectl = machine, Api.as_admin(machine), Kubectl(machine)
        table = json.loads(read_text(machine.settings_file("addons.json")))
        self._prune = bool(table["prune"])
        # An old saltbase tree may bring an add-on manager, which then applies the tree's own.
        has_manager = any(pod.name == "kube-addon-manager" for pod in machine.pods) and machine.is_legacy
        self._addons = [Addon(row) for row in table["addons"] if row["user"] or not has_manager]
        self._earlier = {row["name"]: row for row in json.loads(read_text(machine.path(STATES)) or "[]")}
        self._entries = {}  # type: dict[str, list[str]]

    def run(self) -> None:
        machine = self._machine
        while not self._api.answers("/healthz" if machine.is_legacy else "/readyz"):
            machine.clock.sleep(0.3)  # the gate says why, if it never is
        self._apply_first_time([addon for addon in self._addons if not addon.row["user"]])
        self._apply_first_time([addon for addon in self._addons if addon.row["user"]])
        self._retry_pending()
        self._record_states()
        failures = [addon for addon in self._addons if addon.state == FAILED]
        if failures:
            raise Failure("addons-failed", "; ".join(addon.name + ": " + addon.message for addon in failures)[:2000])
        # Only now: an object may have moved from one add-on to another.
        self._insist("prune the add-ons", self._settle)
        self._remove_unused_downloads()

    def _apply_first_time(self, addons: "list[Addon]") -> None:
        for addon in addons:
            self._load(addon)
        addons = [addon for addon in addons if addon.state == PENDING]
        self._record_states()
        for addon in addons:
            first = foundations(addon.manifest)
            if first:
                self._apply(b"\n---".join(first) + b"\n", addon)  # an error comes again with the whole add-on
        for addon in addons:
            self._apply_whole(addon)

    def _retry_pending(self) -> None:
        clock, pause = self._machine.clock, 1
        limit = clock.uptime() + self._machine.number("DEADLINE_PODS")
        while any(addon.state == PENDING for addon in self._addons):
            clock.sleep(pause)
            pause = min(2 * pause, 10)
            for addon in (addon for addon in self._addons if addon.state == PENDING):
                self._apply_whole(addon)
            # A failure is reported at once, and the job's next try takes up the rest.
            if any(addon.state == FAILED for addon in self._addons):
                return
            for addon in (addon for addon in self._addons if addon.state == PENDING and clock.uptime() >= limit):
                addon.state = FAILED

    def _load(self, addon: Addon) -> None:
        """Read its manifest. One that is unchanged since it was applied in this boot is not applied again."""
        path = self._machine.path(addon.row["path"]) if "path" in addon.row else self._download(addon)
        manifest = read_bytes(path)
        if manifest is None:
            addon.state, addon.message = FAILED, addon.message or "cannot read " + path
            return
        addon.manifest, earlier = manifest, self._earlier.get(addon.name, {})
        if earlier.get("state") == APPLIED and earlier["digest"] == addon.digest and not self._machine.is_updating:
            addon.state, addon.uids = APPLIED, earlier["uids"]

    def _download(self, addon: Addon) -> str:
        path = self._machine.path(_DOWNLOADS, addon.row["digest"].partition(":")[2])
        if not os.path.exists(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            try:
                download(self._machine, path + ".draft", addon.row["digest"], _DOWNLOAD_SECONDS, [addon.row["url"]])
                move_into_place(path + ".draft", path)
            except Failure as failure:
                addon.message = failure.code + " " + failure.message
        return path

    def _apply_whole(self, addon: Addon) -> None:
        result = self._apply(addon.manifest, addon)
        errors = [line for line in result.errors.splitlines() if line and not line.startswith("Warning:")]
        addon.state = APPLIED if result.ok else PENDING if _MAY_PASS.search(result.errors) else FAILED
        addon.message = "" if result.ok else " ".join(line[:400] for line in errors[:3])
        self._record_states()

    def _apply(self, manifest: bytes, addon: Addon) -> Result:
        # Validation makes the API server build its OpenAPI document first, so only the user's files wait for it.
        result = self._kubectl.apply(manifest, validate=addon.row["user"])
        entries = dict(map(entry_of, self._kubectl.applied_objects(manifest, result)))
        addon.uids = sorted(entries)
        if self._machine.minor >= _FIRST_MINOR_WITH_CONFIG_MAPS:
            self._insist("keep the list of applied objects", lambda: Inventory(self._api).add(entries))
        return result

    def _settle(self) -> None:
        if self._machine.minor >= _FIRST_MINOR_WITH_CONFIG_MAPS:
            left = Inventory(self._api).settle({uid for addon in self._addons for uid in addon.uids}, self._prune)
            write_file(self._machine.path(LEFT_BEHIND), ", ".join(left))

    def _insist(self, purpose: str, action: "Callable[[], None]") -> None:
        """Outlast the refusals of an API server that has only just started."""
        clock = self._machine.clock
        limit = clock.uptime() + 30
        while True:
            try:
                return action()
            except Unreachable as error:
                if clock.uptime() >= limit:
                    raise Failure("addons-failed", "the API server does not {}: {}".format(purpose, error)) from error
            clock.sleep(0.3)

    def _record_states(self) -> None:
        rows = [
            # Until it is looked at again, an add-on keeps the state that the last try left.
            self._earlier[addon.name]
            if addon.name in self._earlier and addon.state == PENDING and not addon.message
            else {
                "name": addon.name,
                "state": addon.state,
                "message": addon.message,
                "digest": addon.digest,
                "uids": addon.uids,
            }
            for addon in self._addons
        ]
        write_file(self._machine.path(STATES), json.dumps(rows))

    def _remove_unused_downloads(self) -> None:
        folder = self._machine.path(_DOWNLOADS)
        used = {addon.row.get("digest", "").partition(":")[2] for addon in self._addons}
        for name in set(os.listdir(folder) if os.path.isdir(folder) else []) - used:
            remove(os.path.join(folder, name))
