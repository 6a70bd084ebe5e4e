"""Remembers, in the cluster, which objects the add-ons made, and prunes those that have left the spec."""

import json

from ..base.system import Failure, log
from ..clients.kube import Api

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FORMAT = 1
_NAME = "trustygen-addons"
_CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"
# Deleting one of these would take other objects, or data, with it.
NEVER_PRUNED = ("Namespace", "CustomResourceDefinition", "PersistentVolume", "PersistentVolumeClaim")


def entry_of(live: "Any") -> "tuple[str, list[str]]":
    """An object's UID, with its API version, kind, namespace and name."""
    metadata = live["metadata"]
    return metadata["uid"], [live["apiVersion"], live["kind"], metadata.get("namespace", ""), metadata["name"]]


class Inventory:
    def __init__(self, api: Api) -> None:
        self._api = api
        stored = api.attempt("GET", _CONFIG_MAPS + "/" + _NAME)
        data = (stored or {}).get("data") or {}
        if int(data.get("format", _FORMAT)) > _FORMAT:
            raise Failure("addons-failed", "a newer trustygen has written the ConfigMap kube-system/" + _NAME)
        self._exists = stored is not None
        self._entries = json.loads(data.get("objects", "{}"))  # type: dict[str, list[str]]

    def add(self, entries: "dict[str, list[str]]") -> None:
        self._save(dict(self._entries, **entries))

    def settle(self, wanted: "set[str]", prune: bool) -> "list[str]":
        """Deal with each object whose UID is not wanted, and name those that pruning leaves in the cluster."""
        entries, left = {}, []
        for uid, entry in sorted(self._entries.items()):
            if uid in wanted:
                entries[uid] = entry
                continue
            # Without pruning it is forgotten, so that turning pruning on later removes nothing unannounced.
            path = self._live_path(uid, entry) if prune else None
            name = "{} {}".format(entry[1], "/".join(filter(None, entry[2:])))
            if path and entry[1] in NEVER_PRUNED:
                entries[uid] = entry
                left.append(name)
            elif path:
                log("pruning " + name)
                self._api.attempt("DELETE", path, {"preconditions": {"uid": uid}, "propagationPolicy": "Background"})
        self._save(entries)
        return sorted(left)

    def _live_path(self, uid: str, entry: "list[str]") -> "str | None":
        """None if the object is gone, or another has taken its name."""
        api_version, kind, namespace, name = entry
        for base in self._api_paths(api_version):
            resources = (self._api.attempt("GET", base) or {}).get("resources", [])
            for resource in (item["name"] for item in resources if item["kind"] == kind and "/" not in item["name"]):
                path = "/".join([base] + (["namespaces", namespace] if namespace else []) + [resource, name])
                live = self._api.attempt("GET", path)
                return path if live and live["metadata"]["uid"] == uid else None
        return None

    def _api_paths(self, api_version: str) -> "list[str]":
        """Those of the whole group, as an upgrade may have withdrawn the version that was applied."""
        if "/" not in api_version:
            return ["/api/" + api_version]
        group = self._api.attempt("GET", "/apis/" + api_version.partition("/")[0]) or {}
        return ["/apis/" + version["groupVersion"] for version in group.get("versions", [])]

    def _save(self, entries: "dict[str, list[str]]") -> None:
        if entries == self._entries:
            return
        body = {"metadata": {"name": _NAME}, "data": {"format": str(_FORMAT), "objects": json.dumps(entries)}}
        if self._exists:
            self._api.send("PUT", _CONFIG_MAPS + "/" + _NAME, body)
        else:
            self._api.send("POST", _CONFIG_MAPS, body)
        self._entries, self._exists = entries, True
