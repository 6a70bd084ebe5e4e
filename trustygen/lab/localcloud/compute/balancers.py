"""Passthrough load balancers: unmanaged groups, regional backend services and forwarding rules."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.cluster.gce.compute import zone_in
from trustygen.lab.localcloud.compute.instances import Instances
from trustygen.lab.localcloud.compute.store import LINK, Effect, Store, fingerprint, require
from trustygen.lab.localcloud.iam import Json
from trustygen.lab.localcloud.machines import Machine
from trustygen.lab.localcloud.messages import HttpError


class Balancers:
    def __init__(self, store: Store, instances: Instances) -> None:
        self.store, self.instances = store, instances
        self._members: dict[str, list[Machine]] = {}  # by the group's id

    def members(self, group: str) -> list[Machine]:
        """The group's instances. A deleted one has left, and a new one under its name has not joined."""
        added = self._members.get(self.store.get(group)["id"], ())
        return [machine for machine in added if self.store.machines.get(machine.name) is machine]

    def listed(self, group: str) -> list[Json]:
        return [{"instance": LINK + self.instances.path(machine.name)} for machine in self.members(group)]

    def backends(self, rule: Json) -> Iterator[Machine]:
        for backend in self.store.get(rule["backendService"]).get("backends", ()):
            yield from self.members(backend["group"])

    def check_of(self, rule: Json) -> Json:
        return self.store.get(self.store.get(rule["backendService"])["healthChecks"][0])

    def update_forwarded_addresses(self) -> None:
        """Give each backend's metadata the addresses that are forwarded to it."""
        pairs = [(rule["IPAddress"], m) for rule in self.store.of_kind("forwardingRules") for m in self.backends(rule)]
        for added in self._members.values():
            for machine in added:
                machine.forwarded_addresses = tuple(address for address, backend in pairs if backend is machine)

    def add_instances(self, path: str, body: Json) -> Effect:
        machines = []
        for link in (item["instance"].removeprefix(LINK) for item in body["instances"]):
            machine = self.instances.at(link)
            require(zone_in(link) == zone_in(path), "instances", "It is in another zone than the group.")
            if machine in self.members(path):
                raise HttpError(400, "memberAlreadyExists", f"'{link}' is already a member of '{path}'")
            machines.append(machine)
        return lambda: self._members.setdefault(self.store.get(path)["id"], []).extend(machines)

    def completed(self, kind: str, body: Json) -> Json:
        """The resource with the fields that the API adds to it."""
        if kind == "forwardingRules":
            if "-" not in body.get("portRange", "-"):
                body = body | {"portRange": f"{body['portRange']}-{body['portRange']}"}
            return body | {"IPAddress": self._address(body)["address"]}
        if kind == "backendServices":
            return body | {"fingerprint": fingerprint(body)}
        return body

    def check_service(self, body: Json) -> None:
        require(len(body.get("healthChecks", ())) == 1, "resource.healthChecks", "Exactly one is required.")
        is_regional = "/regions/" in body["healthChecks"][0]
        require(is_regional or body["loadBalancingScheme"] == "INTERNAL", "healthChecks", "It must be regional.")
        for backend in body.get("backends", ()):
            require(backend["group"].startswith(LINK), "backends.group", "Partial URLs are not supported.")
            require(backend.get("balancingMode", "CONNECTION") == "CONNECTION", "balancingMode", "Must be CONNECTION.")

    def check_rule(self, body: Json) -> None:
        scheme, address = body["loadBalancingScheme"], self._address(body)
        service = self.store.get(body["backendService"])
        require(service["loadBalancingScheme"] == scheme, "backendService", "It has another scheme.")
        require(address["addressType"] == scheme, "IPAddress", "It is of another type.")
        require(1 <= len(body.get("ports", ())) <= 5 or "portRange" in body, "ports", "Give one to five.")
        require("portRange" not in body or (scheme == "EXTERNAL" and "ports" not in body), "portRange", "Use ports.")
        require(("subnetwork" in body) == (scheme == "INTERNAL"), "subnetwork", "An internal rule, alone, needs one.")
        self.instances.require_unused(address["address"])

    def _address(self, rule: Json) -> Json:
        given = rule["IPAddress"]
        by_value = (address for address in self.store.of_kind("addresses") if address["address"] == given)
        return next(by_value, None) or self.store.get(given)
