"""Remembers, in the cluster, what the add-ons have applied and run, and prunes what has left the spec."""

import copy
import hashlib
import json

from ..base.system import Failure, log
from ..clients.web import Unreachable
from .objects import Objects, field, identity

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FORMAT = 1
_NAME = "trustygen-addons"
_CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"
_FIRST_MINOR_WITH_CONFIG_MAPS = 2
_TABLES = ("objects", "digests", "hooks", "applier")
# Deleting one of these would take other objects, or data, with it.
NEVER_PRUNED = ("Namespace", "CustomResourceDefinition", "PersistentVolume", "PersistentVolumeClaim")


def digest_of(value: "Any") -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


class Inventory:
    """The tables of one ConfigMap. Changes stay in memory until they are saved."""

    def __init__(self, objects: Objects, minor: int) -> None:
        self._objects, self._api = objects, objects.api
        self._can_store = minor >= _FIRST_MINOR_WITH_CONFIG_MAPS
        self.stored = self._read()[1]
        self._tables, self._refused = copy.deepcopy(self.stored), None  # type: dict[str, Any], Any
        # By UID: apiVersion, kind, namespace and name.
        self._entries = self._tables["objects"]  # type: dict[str, list[str]]
        # By the digest of an identity: the digests of the object as it was wanted, and as it then was.
        self.digests = self._tables["digests"]  # type: dict[str, list[str]]
        # By add-on: its digest, install or upgrade, and the stage that its hooks have reached.
        self.hooks = self._tables["hooks"]  # type: dict[str, list[str]]
        # Under `release`: the digest of the add-ons that one of three masters has last installed.
        self.applier = self._tables["applier"]  # type: dict[str, str]

    def identities(self) -> "set[str]":
        return {identity(*entry) for entry in self._entries.values()}

    def has(self, live: "Any") -> bool:
        return live["metadata"]["uid"] in self._entries

    def add(self, live: "Any") -> None:
        metadata = live["metadata"]
        entry = [live["apiVersion"], live["kind"], metadata.get("namespace", ""), metadata["name"]]
        if metadata["uid"] not in self._entries:
            for uid in [uid for uid, other in self._entries.items() if other == entry]:
                del self._entries[uid]
        self._entries[metadata["uid"]] = entry

    def settle(self, identities: "set[str]", uids: "set[str]", prune: bool) -> "list[str]":
        """Deal with each object that is not wanted, and name those that pruning leaves in the cluster."""
        left = []
        for uid, entry in sorted(self._entries.items()):
            if uid in uids or identity(*entry) in identities:
                continue
            # Without pruning it is forgotten, so that turning pruning on later removes nothing unannounced.
            live = self._find(uid, entry) if prune else None
            name = "{} {}".format(entry[1], "/".join(filter(None, entry[2:])))
            if live and entry[1] in NEVER_PRUNED:
                left.append(name)
                continue
            if live:
                log("pruning " + name)
                self._objects.delete(live)
            del self._entries[uid]
        for key in set(self.digests) - set(map(digest_of, identities)):
            del self.digests[key]
        return sorted(left)

    def save(self) -> None:
        """Raises Unreachable, once for each change. Another master's changes to other rows are kept."""
        if self._tables in (self.stored, self._refused) or not self._can_store:
            return
        self._refused = copy.deepcopy(self._tables)
        version, tables = self._read()
        for name, rows in self._tables.items():
            for key in set(self.stored[name]) - set(rows):
                tables[name].pop(key, None)
            tables[name].update((key, row) for key, row in rows.items() if row != self.stored[name].get(key))
        data = dict({name: json.dumps(rows, sort_keys=True) for name, rows in tables.items()}, format=str(_FORMAT))
        self._write({"name": _NAME, "resourceVersion": version}, data)
        self.stored = self._refused

    def refusal(self) -> str:
        """What the API server would answer to a write; empty if it would take it."""
        try:
            self._write({"name": _NAME, "resourceVersion": self._read()[0]}, {}, "?dryRun=All")
        except Unreachable as error:
            return str(error)
        return ""

    def _write(self, metadata: "dict[str, str]", data: "dict[str, str]", query: str = "") -> None:
        method, path = ("PUT", _CONFIG_MAPS + "/" + _NAME) if metadata["resourceVersion"] else ("POST", _CONFIG_MAPS)
        self._api.send(method, path + query, {"metadata": metadata, "data": data}, outlast_webhooks=True)

    def _read(self) -> "tuple[str, dict[str, Any]]":
        stored = self._api.attempt("GET", _CONFIG_MAPS + "/" + _NAME) if self._can_store else None
        data = field(stored, "data") or {}
        if int(data.get("format", _FORMAT)) > _FORMAT:
            raise Failure("addons-failed", "a newer trustygen has written the ConfigMap kube-system/" + _NAME)
        return field(stored, "metadata", "resourceVersion") or "", {n: json.loads(data.get(n, "{}")) for n in _TABLES}

    def _find(self, uid: str, entry: "list[str]") -> "Any":
        """None if the object is gone, or another has taken its name."""
        api_version, kind, namespace, name = entry
        for version in self._versions(api_version):
            if self._objects.collection(version, kind):
                metadata = {"namespace": namespace, "name": name}
                live = self._objects.get({"apiVersion": version, "kind": kind, "metadata": metadata})
                return live if field(live, "metadata", "uid") == uid else None
        return None

    def _versions(self, api_version: str) -> "list[str]":
        """Those of the whole group, as an upgrade may have withdrawn the version that was applied."""
        if "/" not in api_version:
            return [api_version]
        group = self._api.attempt("GET", "/apis/" + api_version.partition("/")[0]) or {}
        return [version["groupVersion"] for version in group.get("versions", [])]
