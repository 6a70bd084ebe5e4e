"""Creating, changing and deleting everything but instances, by Google's rules."""

from __future__ import annotations

from collections.abc import Mapping
from ipaddress import IPv4Network

from trustygen.lab.localcloud.compute import balancers
from trustygen.lab.localcloud.compute.groups import Groups
from trustygen.lab.localcloud.compute.hardware import DISK_TYPES
from trustygen.lab.localcloud.compute.instances import Instances
from trustygen.lab.localcloud.compute.store import (
    COUNTED,
    LINK,
    Effect,
    Store,
    already_exists,
    check_fingerprint,
    check_labels,
    check_name,
    fingerprint,
    links_in,
    require,
)
from trustygen.lab.localcloud.iam import Json
from trustygen.lab.localcloud.messages import HttpError

_EDITABLE = ("firewalls", "routers", "healthChecks", "backendServices")


class Collections:
    def __init__(self, store: Store, instances: Instances, groups: Groups) -> None:
        self.store, self.instances, self.groups = store, instances, groups
        self.balancers = balancers.Balancers(store, instances)

    def insert(self, collection: str, body: Json) -> Effect:
        kind, path = collection.rpartition("/")[2], f"{collection}/{body.get('name', '')}"
        check_name(body.get("name", ""))
        if path in self.store.resources:
            raise already_exists(path)
        if kind == "instanceGroupManagers" and "instanceTemplate" in body:
            body = {"versions": [{"instanceTemplate": body["instanceTemplate"]}], **body}
        self._check(kind, body)
        if metric := COUNTED.get(kind.lower()):
            self.store.check_quota(metric, self.store.count(metric))
        return lambda: self._save(kind, path, body)

    def change(self, method: str, path: str, action: str, query: Mapping[str, str], body: Json) -> Effect:
        kind, live = path.split("/")[-2], self.store.get(path)
        if method == "DELETE":
            return self._delete(path, live)
        if kind == "instanceGroupManagers":
            return self.groups.change(path, action, query, body)
        if (kind, action) == ("disks", "resize"):
            require(int(body["sizeGb"]) > int(live["sizeGb"]), "sizeGb", "A disk can only grow.")
            return lambda: live.update(body)
        if (kind, action) == ("disks", "setLabels"):
            check_fingerprint(body.get("labelFingerprint"), live["labelFingerprint"])
            check_labels(body["labels"])
            return lambda: self._save(kind, path, live | body)
        if (kind, action) == ("instanceGroups", "addInstances"):
            return self.balancers.add_instances(path, body)
        if kind == "backendServices":
            check_fingerprint(body.get("fingerprint"), live["fingerprint"])
        if action or kind not in _EDITABLE:
            raise HttpError(400, "invalid", f"'{path}' cannot be changed by {method} {action}")
        changed = live | body if method == "PATCH" else body
        networks = [resource.get("network", "").removeprefix(LINK) for resource in (live, changed)]
        require(networks[0] == networks[1], "resource.network", "The network cannot be changed.")
        self._check(kind, changed)
        return lambda: self._save(kind, path, changed)

    def _delete(self, path: str, live: Json) -> Effect:
        if user := self._user_of(path, live.get("address")):
            message = f"The resource '{path}' is already being used by '{user}'"
            raise HttpError(400, "resourceInUseByAnotherResource", message)

        def remove() -> None:
            if path in self.groups.members:
                self.groups.remove(path)
            del self.store.resources[path]

        return remove

    def _user_of(self, path: str, address: str | None) -> str | None:
        for other, resource in self.store.resources.items():
            # Google lets a template outlive what it names.
            if "/instanceTemplates/" not in other and path in links_in(resource):
                return other
            if address and resource.get("IPAddress") == address:
                return other
        for group, members in self.groups.members.items():
            if any(member["version"]["instanceTemplate"] == LINK + path for member in members.values()):
                return group
        if "/instanceTemplates/" in path or "/instanceGroupManagers/" in path:
            return None
        for name, fields in self.instances.fields.items():
            interface = fields.get("networkInterfaces", [{}])[0]
            addresses = [
                interface.get("networkIP"),
                *(item.get("natIP") for item in interface.get("accessConfigs", [])),
            ]
            if path in links_in(fields) or (address and address in addresses):
                return self.instances.path(name)
        return None

    def _check(self, kind: str, body: Json) -> None:
        self.store.check_links(body)
        check_labels(body.get("labels", {}))
        require(len(body.get("description", "")) <= 2048, "resource.description", "It is too long.")
        if kind == "instanceTemplates":
            require("/" not in body["properties"]["machineType"], "machineType", "A template takes a bare name.")
            self.instances.check_properties(body["properties"])
        elif kind == "instanceGroupManagers":
            self.groups.check(body)
        elif kind == "disks":
            require(body.get("type", "pd-standard").rpartition("/")[2] in DISK_TYPES, "type", "No such disk type.")
        elif kind == "backendServices":
            self.balancers.check_service(body)
        elif kind == "forwardingRules":
            self.balancers.check_rule(body)
        elif kind == "subnetworks":
            self._check_subnet(body)
        elif kind == "healthChecks":
            require(body["timeoutSec"] <= body["checkIntervalSec"] <= 300, "checkIntervalSec", "Out of range.")
            require(1 <= body["unhealthyThreshold"] <= 10, "unhealthyThreshold", "Must be between 1 and 10.")
        elif kind == "firewalls":
            require(body.get("sourceRanges") or body.get("sourceTags"), "sourceRanges", "This would open it to all.")
        elif kind == "addresses" and body.get("addressType") == "INTERNAL":
            subnet = IPv4Network(self.store.get(body["subnetwork"])["ipCidrRange"])
            require(IPv4Network(body["address"]).subnet_of(subnet), "address", "It is outside the subnetwork's range.")

    def _check_subnet(self, body: Json) -> None:
        network = self.store.get(body["network"])["selfLink"]
        taken = [
            block
            for other in self.store.of_kind("subnetworks")
            if other["network"] == network
            for block in _ranges(other)
        ]
        for block in _ranges(body):
            require(not any(block.overlaps(other) for other in taken), "ipCidrRange", f"{block} overlaps another.")
            taken.append(block)

    def _save(self, kind: str, path: str, body: Json) -> None:
        if kind == "instanceGroupManagers":
            self.groups.save(path, body)
        elif kind == "addresses":
            chosen = f"203.0.113.{next(self.store.serials) % 250 + 1}"
            self.store.put(path, {"addressType": "EXTERNAL", "address": chosen, **body})
        elif kind == "disks":
            self.store.put(path, body | {"labelFingerprint": fingerprint(body.get("labels", {}))})
        else:
            self.store.put(path, self.balancers.completed(kind, body))


def _ranges(subnet: Json) -> list[IPv4Network]:
    return [IPv4Network(item["ipCidrRange"]) for item in (subnet, *subnet.get("secondaryIpRanges", []))]
