"""Carries out one change to one resource. Each can be cut short and made again."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from trustygen.fleet.changes import Change
from trustygen.fleet.compare import differences, external_address
from trustygen.fleet.lock import Lock
from trustygen.fleet.model import DISK, GROUP, INSTANCE, ROUTER, Resource
from trustygen.gce.compute import Compute, metadata_items, metadata_of
from trustygen.gce.compute_errors import ComputeError
from trustygen.gce.compute_rest import Json
from trustygen.gce.parallel import each
from trustygen.layout import SECRETS_KEY
from trustygen.progress import Progress
from trustygen.spec.model import Cluster
from trustygen.wording import abridged

_DOING = {"create": "creating", "update": "updating", "replace": "replacing", "delete": "deleting"}
_GROUP_SETTINGS = ("versions", "updatePolicy", "autoHealingPolicies", "listManagedInstancesResults")


@dataclass(frozen=True)
class Applier:
    compute: Compute
    cluster: Cluster
    lock: Lock | None
    progress: Progress
    master_secrets: str = ""

    def apply(self, changes: Iterable[Change]) -> None:
        """Changes of one rank run side by side."""
        for _, alike in groupby(sorted(changes, key=Change.order), key=lambda change: change.order()[:2]):
            batch = list(alike)
            with self.progress.task(_label(batch)):
                each(self._apply, batch)

    def _apply(self, change: Change) -> None:
        if self.lock:
            self.lock.require_held()
        if change.action in ("delete", "replace"):
            self.compute.delete(change.resource.path)
        if change.action in ("create", "replace"):
            self._create(change.resource)
        elif change.action == "update":
            self._update(change.resource)

    def _create(self, resource: Resource) -> None:
        body = dict(resource.body)
        if resource.kind == INSTANCE:
            body = self._with_address(resource)
            body["metadata"] = {"items": metadata_items(metadata_of(body) | {SECRETS_KEY: self.master_secrets})}
        try:
            self.compute.insert(resource.collection, body)
        except ComputeError as error:
            # An interrupted run's operation may have ended after we looked.
            if error.status != 409 or self.compute.get(resource.path).get("description") != body["description"]:
                raise

    def _update(self, resource: Resource) -> None:
        if resource.kind == INSTANCE:
            self._update_master(resource)
        elif resource.kind == GROUP:
            self._update_group(resource)
        elif resource.kind == DISK:
            self.compute.change("POST", f"{resource.path}/resize", {"sizeGb": resource.body["sizeGb"]})
        else:
            self.compute.change("PATCH" if resource.kind == ROUTER else "PUT", resource.path, resource.body)

    def _update_group(self, group: Resource) -> None:
        """It only grows here: shrinking needs a drain."""
        live = self.compute.get(group.path)
        if differences(group, Resource(GROUP, group.path, live)):
            settings = {key: group.body[key] for key in _GROUP_SETTINGS}
            self.compute.change("PATCH", group.path, settings | {"fingerprint": live["fingerprint"]})
        size = self.cluster.pools[group.pool or ""].size
        if size is not None and size > live["targetSize"]:
            self.compute.change("POST", f"{group.path}/resize", size=size)

    def _update_master(self, master: Resource) -> None:
        self.compute.edit_metadata(master.name, lambda live: metadata_of(live) | metadata_of(master.body))
        live = self.compute.instance(master.name)
        wanted, present = external_address(self._with_address(master)), external_address(live)
        if present and not (wanted and self._is_same_address(wanted.get("natIP"), present.get("natIP"))):
            path = f"{master.path}/deleteAccessConfig"
            self.compute.change("POST", path, accessConfig=present["name"], networkInterface="nic0")
            present = None
        if wanted and not present:
            self.compute.change("POST", f"{master.path}/addAccessConfig", wanted, networkInterface="nic0")
        if live["status"] == "TERMINATED":
            self.compute.change("POST", f"{master.path}/start", doing=f"start {master.name}")

    def _is_same_address(self, wanted: str | None, present: str | None) -> bool:
        """Where any address will do, it must not be the reserved one, which is about to be deleted."""
        if wanted:
            return wanted == present
        reserved = self.compute.find(self.compute.path("region", "addresses", f"{self.cluster.name}-api"))
        return not reserved or reserved["address"] != present

    def _with_address(self, master: Resource) -> Json:
        body = copy.deepcopy(dict(master.body))
        for config in body["networkInterfaces"][0].get("accessConfigs", ()):
            if "natIP" in config:
                config["natIP"] = self.compute.get(config["natIP"])["address"]
        return body


def _label(batch: list[Change]) -> str:
    return abridged([f"{_DOING[change.action]} {change.resource}" for change in batch], 4)
