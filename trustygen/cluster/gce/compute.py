"""Compute Engine, as far as trustygen uses it: one project, and some zones of one region."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

from trustygen.cluster.gce.compute_errors import ComputeError, zone_unreachable
from trustygen.cluster.gce.compute_rest import Rest, last_part
from trustygen.cluster.gce.credentials import is_emulator
from trustygen.cluster.gce.replies import bad_reply, items_of
from trustygen.cluster.gce.transport import ATTEMPTS, Json, ignoring
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError
from trustygen.findings import Code
from trustygen.waiting import pause, polls, retry

NO_LOCATION = Code(
    "no-location",
    cause="The command works on Compute Engine, and the spec does not say in which project or zone.",
    cure="Set gce.project and gce.zone.",
)
BAD_INSTANCE_NAME = Code(
    "bad-instance-name",
    cause="No Compute Engine instance can have this name.",
    cure="Give the bare name, as `gcloud compute instances list` shows it.",
)

NAME = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
# Google allows ten queries of a machine's guest attributes a minute, and beyond that loses the machine's own
# writes, of which there are up to five. This makes ours at most four.
GUEST_READ_SECONDS = 15.5

Scope = Literal["global", "region", "zone"]


class Compute(Rest):
    """A project's Compute Engine.

    `endpoint` or TRUSTYGEN_COMPUTE_ENDPOINT names a stand-in, which gets no credentials.
    """

    def __init__(self, project: str, zone: str, endpoint: str | None = None, *, zones: Iterable[str] = ()) -> None:
        """Instances are named without a zone, and looked for in `zone` and then in `zones`."""
        super().__init__(endpoint)
        self.project, self.zone = project, zone
        self.zones = tuple(dict.fromkeys((zone, *zones)))
        self.unreachable: set[str] = set()  # the zones and regions that `in_every_zone` has had to leave out
        self._zone_of: dict[str, str] = {}  # of each instance that has been listed or found
        self.guest_read_seconds = 0.0 if is_emulator(self.endpoint) else GUEST_READ_SECONDS
        self._guest_reads: dict[tuple[str, str], tuple[float, dict[str, str] | ComputeError]] = {}

    def path(self, scope: Scope, *parts: str) -> str:
        return resource_path(self.project, self.zone, scope, *parts)

    def instance(self, name: str) -> Json:
        return self.get(self._instance_path(name))

    def find_instance(self, name: str, fields: str | None = None) -> Json | None:
        return self.find(self._instance_path(name), fields=fields)

    def instance_id(self, name: str) -> str | None:
        """The instance's id, or None if it does not exist. One that is made again under the same name has another."""
        return (self.find(self._instance_path(name), fields="id") or {}).get("id")

    def instances(self, filter: str | None = None, fields: str | None = None, zone: str | None = None) -> list[Json]:
        """The instances of one zone or of all. Each carries its user-data, unless `fields` leaves it out."""
        wanted = f"nextPageToken,items({fields})" if fields else None
        instances = []
        for each in (zone,) if zone else self.zones:
            found = self.list_all(resource_path(self.project, each, "zone", "instances"), filter=filter, fields=wanted)
            self._note_zone(found, each)
            instances += found
        return instances

    def in_every_zone(self, collection: str, filter: str) -> list[Json]:
        """The project's zonal resources of one kind, wherever they are.

        Raises if one of `zones` does not answer. Another that does not is added to `unreachable`.
        """
        found: list[Json] = []
        doing, query = f"list {collection}", {"filter": filter, "returnPartialSuccess": "true"}
        for page in self.pages(doing, "GET", f"projects/{self.project}/aggregated/{collection}", **query):
            scopes = page["items"]
            if not isinstance(scopes, dict) or not all(isinstance(listed, dict) for listed in scopes.values()):
                raise bad_reply(doing, "is not a list by zone")
            silent = [scope for scope in scopes if scopes[scope].get("warning", {}).get("code") == "UNREACHABLE"]
            self.unreachable |= (places := set(map(last_part, (*silent, *page.get("unreachables", ())))))
            for zone in self.zones:
                if places & {zone, region_of(zone)}:
                    raise zone_unreachable(doing, zone)
            for scope, listed in scopes.items():
                found += items_of(doing, listed, collection) if scope.startswith("zones/") else ()
        return found

    def managed_instances(self, group: str, zone: str | None = None) -> list[Json]:
        """A managed group's machines, also those that it has yet to create. Empty if there is no such group."""
        zone = zone or self.zone
        path = resource_path(self.project, zone, "zone", "instanceGroupManagers", group, "listManagedInstances")
        machines = []
        with ignoring(404):
            machines = self.list_all(path, method="POST", key="managedInstances")
        machines = [{"name": last_part(machine.get("instance", "")), **machine} for machine in machines]
        self._note_zone(machines, zone)
        return machines

    def _note_zone(self, instances: Iterable[Json], zone: str) -> None:
        self._zone_of.update((instance["name"], zone) for instance in instances if "name" in instance)

    def guest_attributes(self, name: str, namespace: str) -> dict[str, str]:
        """What the guest has published in a namespace; empty until it does.

        Within `guest_read_seconds` of a read, the same answer is given again without a query.
        """
        read_at, answer = self._guest_reads.get((name, namespace), (None, {}))
        if read_at is None or time.monotonic() - read_at >= self.guest_read_seconds:
            try:
                answer = self._read_guest_attributes(name, namespace)
            except ComputeError as error:
                answer = error
            self._guest_reads[name, namespace] = time.monotonic(), answer
        if isinstance(answer, ComputeError):
            raise answer
        return answer

    def report_polls(self, timeout: float, interval: float = 3.0) -> Iterator[float]:
        """Poll no faster than guest attributes may be read."""
        return polls(timeout, max(interval, self.guest_read_seconds))

    def _read_guest_attributes(self, name: str, namespace: str) -> dict[str, str]:
        path = self._instance_path(name, "getGuestAttributes")
        attempts_left = ATTEMPTS
        while True:
            try:
                answer = self.read(path, "queryValue", queryPath=f"{namespace}/")
                items = items_of(f"read the guest attributes of {name}", answer["queryValue"], "items")
                return {item["key"]: item.get("value", "") for item in items}
            except ComputeError as error:
                if error.status == 404:
                    return {}
                attempts_left -= 1
                if not (error.is_transient and attempts_left):  # Google also throttles with 503
                    raise
            pause(self.guest_read_seconds)

    def serial_port(self, name: str, start: int = 0) -> tuple[str, int]:
        """The console's output from byte `start`, and the `start` for the next call."""
        answer = self.read(self._instance_path(name, "serialPort"), "next", port=1, start=start)
        return answer.get("contents", ""), int(answer["next"])

    def edit_metadata(self, name: str, edit: Callable[[Json], Mapping[str, str]]) -> bool:
        """Set the items that `edit` makes of the instance, asking it again if another writer came between.

        Returns whether anything had to change.
        """

        def read_and_write() -> bool:
            instance = self.instance(name)
            wanted = edit(instance)
            if wanted == metadata_of(instance):
                return False
            body = {"fingerprint": instance["metadata"]["fingerprint"], "items": metadata_items(wanted)}
            self.change("POST", self._instance_path(name, "setMetadata"), body, doing=f"set the metadata of {name}")
            return True

        return retry(read_and_write, ComputeError, lambda error: error.is_conflict, attempts=ATTEMPTS + 1)

    def add_metadata(self, name: str, items: Mapping[str, str]) -> None:
        self.edit_metadata(name, lambda instance: metadata_of(instance) | dict(items))

    def _instance_path(self, name: str, *more: str) -> str:
        if not NAME.fullmatch(name):
            hint = "a name has lowercase letters, digits and dashes, and starts with a letter"
            raise InputError(BAD_INSTANCE_NAME.error(f"{name!r} is not the name of an instance", hint=hint))
        if name not in self._zone_of and len(self.zones) > 1:
            self._search_zones(name)
        return resource_path(self.project, self._zone_of.get(name, self.zone), "zone", "instances", name, *more)

    def _search_zones(self, name: str) -> None:
        """A zone that does not answer matters only if no other has the instance."""
        failures = []
        for zone in self.zones:
            try:
                if self.find(resource_path(self.project, zone, "zone", "instances", name), fields="name"):
                    self._zone_of[name] = zone
                    return
            except ComputeError as error:
                if not error.is_transient:
                    raise
                failures.append(error)
        if failures:
            raise failures[0]


def compute_for(cluster: Cluster, endpoint: str | None = None) -> Compute:
    zones = (zone for group in cluster.groups for zone in cluster.zones_of(group))
    return Compute(*location_of(cluster), endpoint, zones=zones)


def location_of(cluster: Cluster, group: Group | None = None) -> tuple[str, str]:
    """The project, and the group's zone or else the cluster's own."""
    project, zone = cluster.gce.project, group.zone if group else cluster.gce.zone
    if project and zone:
        return project, zone
    missing = " and ".join(key for key, value in (("gce.project", project), ("gce.zone", zone)) if not value)
    raise InputError(
        NO_LOCATION.error(f"this command needs {missing}", cluster.origin("gce"), "add to the spec, or use --set")
    )


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


def zone_in(path: str) -> str:
    """The zone in a zonal resource's path or link."""
    return path.partition("/zones/")[2].partition("/")[0]


def resource_path(project: str, zone: str, scope: Scope, *parts: str) -> str:
    place = {"global": "global", "region": f"regions/{region_of(zone)}", "zone": f"zones/{zone}"}[scope]
    return "/".join(("projects", project, place, *parts))


def metadata_of(instance: Mapping[str, Any]) -> dict[str, str]:
    """The metadata of an instance, or of a template's `properties`."""
    return {item["key"]: item.get("value", "") for item in instance.get("metadata", {}).get("items", [])}


def metadata_items(metadata: Mapping[str, str]) -> list[Json]:
    return [{"key": key, "value": value} for key, value in metadata.items()]


def first_interface(instance: Mapping[str, Any]) -> Mapping[str, Any]:
    interfaces: list[Mapping[str, Any]] = instance.get("networkInterfaces") or [{}]
    return interfaces[0]


def address_of(instance: Mapping[str, Any]) -> str | None:
    """The instance's internal address."""
    address: str | None = first_interface(instance).get("networkIP")
    return address
