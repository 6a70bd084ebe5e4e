"""Managed instance groups. As on Compute Engine, an operation ends before the machines change."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from functools import partial
from ipaddress import IPv4Network
from typing import Any

from trustygen.cluster.gce.compute import zone_in
from trustygen.lab.localcloud.compute.instances import Instances
from trustygen.lab.localcloud.compute.store import (
    LINK,
    Effect,
    Store,
    check_fingerprint,
    check_name,
    fingerprint,
    not_found,
    require,
)
from trustygen.lab.localcloud.iam import Json
from trustygen.lab.localcloud.messages import HttpError

_PROBERS = (IPv4Network("35.191.0.0/16"), IPv4Network("130.211.0.0/22"))


class Groups:
    def __init__(self, store: Store, instances: Instances) -> None:
        self.store, self.instances = store, instances
        self.members: dict[str, dict[str, Json]] = {}  # by the group's path, then the machine's name
        self.coming_errors: list[HttpError] = []  # each fails one attempt to create a machine
        self.unprobed_listings = 0  # how many more listings show health as UNKNOWN, as those of a new group do

    def listed(self, path: str) -> list[Json]:
        """The group's members, each running one with its health as the group's check sees it."""
        is_probed, self.unprobed_listings = not self.unprobed_listings, max(0, self.unprobed_listings - 1)
        return [self._with_health(path, member, is_probed=is_probed) for member in self.members[path].values()]

    def _with_health(self, path: str, member: Json, *, is_probed: bool) -> Json:
        instance, healing = self.instances.fields.get(member["name"]), self.store.get(path).get("autoHealingPolicies")
        if not (healing and instance and member["currentAction"] == "NONE"):
            return member
        link = healing[0]["healthCheck"]
        port = self.store.get(link)["tcpHealthCheck"]["port"]
        answers = instance.get("status", "RUNNING") == "RUNNING" and _probes_arrive(self.store, instance, port)
        state = ("HEALTHY" if answers else "TIMEOUT") if is_probed else "UNKNOWN"
        health = {"instanceHealth": [{"healthCheck": link, "detailedHealthState": state}]}
        return member | health | ({} if state == "HEALTHY" else {"currentAction": "VERIFYING"})

    def check(self, body: Mapping[str, Any]) -> None:
        check_name(body["baseInstanceName"], "resource.baseInstanceName", 58)
        require(len(body.get("versions", [])) == 1, "resource.versions", "This server takes exactly one.")
        require(0 <= body["targetSize"] <= 1000, "resource.targetSize", "Must be between 0 and 1000.")
        policy = body.get("updatePolicy", {})
        surge, unavailable = (policy.get(key, {}).get("fixed", 1) for key in ("maxSurge", "maxUnavailable"))
        require(surge or unavailable, "resource.updatePolicy", "maxSurge and maxUnavailable cannot both be 0.")
        require(policy.get("replacementMethod") != "RECREATE" or not surge, "maxSurge", "Must be 0 with RECREATE.")
        for healing in body.get("autoHealingPolicies", []):
            require(0 <= healing.get("initialDelaySec", 0) <= 3600, "initialDelaySec", "Must be at most 3600.")

    def save(self, path: str, body: Json) -> None:
        body = {key: value for key, value in body.items() if key != "fingerprint"}
        template = body["versions"][0]["instanceTemplate"]
        self.store.put(path, body | {"instanceTemplate": template, "fingerprint": fingerprint(body)})
        members = self.members.setdefault(path, {})
        staying = [name for name, member in members.items() if member["currentAction"] != "DELETING"]
        for name in staying[body["targetSize"] :]:
            self._delete(path, name)
        for _ in range(body["targetSize"] - len(staying)):
            self._create(path, f"{body['baseInstanceName']}-{next(self.store.serials):04x}", "CREATING")

    def remove(self, path: str) -> None:
        for name in self.members.pop(path):
            self.instances.remove(name)

    def retry_failed(self, path: str) -> None:
        """Try again to create the members that failed. A group never gives up."""
        for name, member in self.members[path].items():
            if "lastAttempt" in member:
                member["version"] = {"instanceTemplate": self.store.get(path)["instanceTemplate"]}
                self._attempt(path, name)

    def repair(self) -> None:
        """Recreate each member whose instance was deleted behind its group's back, from the template that it had."""
        for path, members in self.members.items():
            for name, member in members.items():
                if member["currentAction"] == "NONE" and self.store.machines.get(name) is None:
                    member["currentAction"] = "RECREATING"
                    self.store.later(partial(self._attempt, path, name))

    def change(self, path: str, action: str, query: Mapping[str, str], body: Json) -> Effect:
        group = self.store.get(path)
        if not action:
            if "fingerprint" in body:
                check_fingerprint(body["fingerprint"], group["fingerprint"])
            self.check(group | body)
            self.store.check_links(body)
            return lambda: self.save(path, group | body)
        if action == "resize":
            resized = group | {"targetSize": int(query["size"])}
            self.check(resized)
            return lambda: self.save(path, resized)
        names = [link.rpartition("/")[2] for link in body.get("instances", [])]
        for link, name in zip(body.get("instances", []), names, strict=True):
            require("/instances/" in link and name in self.members[path], "instances", f"'{link}' is not a member.")
        if action == "deleteInstances":
            return lambda: self._shrink(path, names)
        if action == "applyUpdatesToInstances":
            needed = [
                name for name in names if body.get("minimalAction") == "REPLACE" or self._needs_replacement(path, name)
            ]
            is_allowed = body.get("mostDisruptiveAllowedAction", "REPLACE") == "REPLACE"
            require(is_allowed or not needed, "mostDisruptiveAllowedAction", "The update needs the action REPLACE.")
            return lambda: self._update(path, names, needed)
        raise not_found(f"{path}/{action}")

    def _needs_replacement(self, path: str, name: str) -> bool:
        """Whether a member's template differs from the group's in more than a refresh can change."""
        links = self.members[path][name]["version"]["instanceTemplate"], self.store.get(path)["instanceTemplate"]
        old, new = (self.store.get(link)["properties"] for link in links)
        return any(old.get(key) != new.get(key) for key in {*old, *new} - {"metadata", "labels", "tags"})

    def _update(self, path: str, names: list[str], replaced: list[str]) -> None:
        for name in names:
            if name in replaced or "id" not in self.members[path][name]:
                self._create(path, name, "RECREATING")
            else:
                version = {"instanceTemplate": self.store.get(path)["instanceTemplate"]}
                self.members[path][name].update(currentAction="REFRESHING", version=version)
                self.store.later(partial(self._refresh, path, name))

    def _refresh(self, path: str, name: str) -> None:
        member = self.members.get(path, {}).get(name)
        if member and member["currentAction"] == "REFRESHING":
            member["currentAction"] = "NONE"
            if self.store.machines.get(name):
                self.instances.refresh(name, self.store.get(member["version"]["instanceTemplate"])["properties"])

    def _shrink(self, path: str, names: list[str]) -> None:
        for name in names:
            if self.members[path][name]["currentAction"] != "DELETING":
                self.store.get(path)["targetSize"] -= 1
                self._delete(path, name)

    def _delete(self, path: str, name: str) -> None:
        def finish() -> None:
            self.members.get(path, {}).pop(name, None)
            self.instances.remove(name)

        self.members[path][name]["currentAction"] = "DELETING"
        self.store.later(finish)

    def _create(self, path: str, name: str, action: str) -> None:
        member = self.members[path].setdefault(
            name, {"name": name, "instance": LINK + self.instances.path(name, zone_in(path))}
        )
        member.update(currentAction=action, version={"instanceTemplate": self.store.get(path)["instanceTemplate"]})
        self.store.later(lambda: self._attempt(path, name))

    def _attempt(self, path: str, name: str) -> None:
        member = self.members.get(path, {}).get(name)
        if member is None or member["currentAction"] == "DELETING":
            return
        self.instances.remove(name)
        properties = self.store.get(member["version"]["instanceTemplate"])["properties"]
        try:
            if self.coming_errors:
                raise self.coming_errors.pop(0)
            self.instances.check_allowed(properties)
            self.instances.create(properties | {"name": name}, zone_in(path))
        except HttpError as error:
            for key in ("id", "instanceStatus"):
                member.pop(key, None)
            member["lastAttempt"] = {"errors": {"errors": [operation_failure(error)]}}
        else:
            member.pop("lastAttempt", None)
            member.update(currentAction="NONE", instanceStatus="RUNNING", id=self.instances.fields[name]["id"])


def operation_failure(error: HttpError) -> Json:
    return {"code": re.sub(r"(?=[A-Z])", "_", error.reason).upper(), "message": error.message}


def _probes_arrive(store: Store, instance: Json, port: int) -> bool:
    """Whether the firewall lets Google's health probes reach an instance."""
    network = store.get(instance["networkInterfaces"][0]["subnetwork"])["network"]
    tags = instance.get("tags", {}).get("items", ())
    rules = [rule for rule in store.of_kind("firewalls") if rule["network"] == network and _applies(rule, tags, port)]
    rules.sort(key=lambda rule: (rule.get("priority", 1000), "allowed" in rule))  # of equals, a denial wins
    return all(any("allowed" in rule for rule in _covering(rules, probers)[:1]) for probers in _PROBERS)


def _applies(rule: Json, tags: Collection[str], port: int) -> bool:
    if rule.get("disabled") or rule.get("direction", "INGRESS") != "INGRESS":
        return False
    if "targetTags" in rule and not set(rule["targetTags"]) & set(tags):
        return False
    return any(
        int(span.partition("-")[0]) <= port <= int(span.rpartition("-")[2])
        for entry in rule.get("allowed") or rule.get("denied", ())
        if entry["IPProtocol"] in ("tcp", "all")
        for span in entry.get("ports", ["0-65535"])
    )


def _covering(rules: list[Json], probers: IPv4Network) -> list[Json]:
    return [rule for rule in rules if any(probers.subnet_of(IPv4Network(s)) for s in rule.get("sourceRanges", ()))]
