"""Compute Engine, as far as trustygen uses it: one project, and some zones of one region."""

from __future__ import annotations

import os
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

import requests

from trustygen.cluster.gce.compute_errors import COMPUTE_UNREACHABLE, ComputeError, operation_error, zone_unreachable
from trustygen.cluster.gce.credentials import authorized_session, is_emulator
from trustygen.cluster.gce.replies import bad_reply, items_of, require_fields
from trustygen.cluster.gce.transport import ATTEMPTS, CONNECTIONS, ApiError, Json, Transport, ignoring
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import DeadlineError, InputError, OperationError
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
OPERATION_TIMEOUT = Code(
    "operation-timeout",
    cause="A Compute Engine operation was still running when time ran out. It may yet finish.",
    cure="Run the command again.",
)

ENDPOINT_VARIABLE = "TRUSTYGEN_COMPUTE_ENDPOINT"
GOOGLE_ENDPOINT = "https://compute.googleapis.com"
_SLOW_ATTEMPTS = 10  # about two minutes
_OPERATION_SECONDS = 1800


class Compute(Transport):
    """A project's Compute Engine. Paths start with `projects/`.

    `endpoint` or TRUSTYGEN_COMPUTE_ENDPOINT names a stand-in, which gets no credentials.
    """

    read_seconds = 150  # Google holds a `wait` for up to two minutes

    def __init__(self, project: str, zone: str, endpoint: str | None = None, *, zones: Iterable[str] = ()) -> None:
        """Instances are named without a zone, and looked for in `zone` and then in `zones`."""
        self.endpoint = (endpoint or os.environ.get(ENDPOINT_VARIABLE) or GOOGLE_ENDPOINT).rstrip("/")
        super().__init__(authorized_session(self.endpoint), f"{self.endpoint}/compute/v1")
        self.session.mount(self.endpoint, requests.adapters.HTTPAdapter(pool_maxsize=CONNECTIONS))
        self.project, self.zone = project, zone
        self.zones = tuple(dict.fromkeys((zone, *zones)))
        self.unreachable: set[str] = set()  # the zones and regions that `in_every_zone` has had to leave out
        self._zone_of: dict[str, str] = {}  # of each instance that has been listed or found
        self.guest_read_seconds = 0.0 if is_emulator(self.endpoint) else GUEST_READ_SECONDS
        self._guest_reads: dict[tuple[str, str], tuple[float, dict[str, str] | ComputeError]] = {}

    def path(self, scope: Scope, *parts: str, zone: str | None = None) -> str:
        return resource_path(self.project, zone or self.zone, scope, *parts)

    def get(self, path: str, **query: Any) -> Json:
        """Read a resource.

        Its name is always asked for, so that an empty reply cannot pass for one without `fields`.
        """
        if fields := query.get("fields"):
            query["fields"] = ",".join(dict.fromkeys(("name", *fields.split(","))))
        return self.read(path, "name", **query)

    def read(self, path: str, required: str, **query: Any) -> Json:
        """GET a reply, which must have the field `required`."""
        doing = f"read {_short(path)}"
        return require_fields(doing, self.call(doing, "GET", path, **query), required)

    def find(self, path: str, **query: Any) -> Json | None:
        with ignoring(404):
            return self.get(path, **query)
        return None

    def list_all(self, path: str, *, method: str = "GET", key: str = "items", **query: Any) -> list[Json]:
        doing = f"list {_short(path)}"
        return [item for page in self.pages(doing, method, path, **query) for item in items_of(doing, page, key)]

    def insert(self, collection: str, body: Mapping[str, Any]) -> None:
        self.change("POST", collection, body, doing=f"create {_short(collection)}/{body['name']}")

    def delete(self, path: str) -> None:
        """Delete a resource. A 404 counts as success."""
        with ignoring(404):
            self.change("DELETE", path, doing=f"delete {_short(path)}")

    def change(
        self,
        method: str,
        path: str,
        body: Mapping[str, Any] | None = None,
        *,
        doing: str | None = None,
        takes_request_id: bool = True,
        **query: Any,
    ) -> None:
        """Make a change, and wait until its operation is done."""
        action = doing or f"change {_short(path)}"

        def operate() -> None:
            # Retries of one request share an id, so it acts once. An operation that failed needs a new one.
            request_id = {"requestId": str(uuid.uuid4())} if takes_request_id else {}
            operation = self._await_operation(action, self.call(action, method, path, body, **query, **request_id))
            if "error" in operation:
                raise operation_error(action, operation)

        retry(operate, ComputeError, lambda error: error.is_transient_operation, attempts=_SLOW_ATTEMPTS)

    def patch(self, path: str, fields: Mapping[str, Any]) -> None:
        """Set fields of a resource that has a fingerprint."""
        self.change("PATCH", path, {**fields, "fingerprint": self.get(path, fields="fingerprint")["fingerprint"]})

    def _await_operation(self, doing: str, operation: Json) -> Json:
        path = relative(operation["selfLink"])
        for _ in polls(_OPERATION_SECONDS, 0.5):  # `wait` may return at once when Google is busy
            if operation.get("status") != "DONE":
                operation = self.call(doing, "POST", f"{path}/wait")
            if operation.get("status") == "DONE":
                return operation
        raise DeadlineError(OPERATION_TIMEOUT.error(f"Compute Engine is still trying to {doing}"))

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
            found = self.list_all(self.path("zone", "instances", zone=each), filter=filter, fields=wanted)
            self.note_zone((instance["name"] for instance in found if "name" in instance), each)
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

    def note_zone(self, names: Iterable[str], zone: str) -> None:
        """Remember where these instances are, which spares a search."""
        self._zone_of.update(dict.fromkeys(names, zone))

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

    def set_power(self, name: str, verb: str) -> None:
        """Stop or start an instance."""
        self.change("POST", self._instance_path(name, verb), doing=f"{verb} {name}")

    def add_metadata(self, name: str, items: Mapping[str, str]) -> None:
        self.edit_metadata(name, lambda instance: metadata_of(instance) | dict(items))

    def _instance_path(self, name: str, *more: str) -> str:
        if not NAME.fullmatch(name):
            hint = "a name has lowercase letters, digits and dashes, and starts with a letter"
            raise InputError(BAD_INSTANCE_NAME.error(f"{name!r} is not the name of an instance", hint=hint))
        if name not in self._zone_of and len(self.zones) > 1:
            self._search_zones(name)
        return self.path("zone", "instances", name, *more, zone=self._zone_of.get(name))

    def _search_zones(self, name: str) -> None:
        """A zone that does not answer matters only if no other has the instance."""
        failures = []
        for zone in self.zones:
            try:
                if self.find(self.path("zone", "instances", name, zone=zone), fields="name"):
                    self._zone_of[name] = zone
                    return
            except ComputeError as error:
                if not error.is_transient:
                    raise
                failures.append(error)
        if failures:
            raise failures[0]

    def _attempts(self, error: ApiError, method: str, path: str) -> int:
        if isinstance(error, ComputeError):
            if path.endswith("/getGuestAttributes"):
                return 1  # quick retries would use up the machine's own allowance
            # Rates are counted by the minute, and a resource that is not ready is in the middle of another operation.
            if error.is_rate_limit or (error.reason == "resourceNotReady" and method != "GET"):
                return _SLOW_ATTEMPTS
        return super()._attempts(error, method, path)

    def _no_answer(self, doing: str, cause: Exception) -> OperationError:
        if isinstance(cause, ValueError):
            message = f"cannot {doing}: Compute Engine's endpoint {self.endpoint!r} is not a URL"
            return OperationError(COMPUTE_UNREACHABLE.error(message, hint=f"see {ENDPOINT_VARIABLE}"))
        return ApiError(COMPUTE_UNREACHABLE.error(f"cannot {doing}: no answer from {self.endpoint}"))

    def _refusal(self, doing: str, status: int, error: Json | None) -> OperationError:
        if error is None:
            return ComputeError(doing, status, "", f"HTTP {status}, and the answer is not Compute Engine's")
        reason = (error.get("errors") or [{}])[0].get("reason", "")
        return ComputeError(doing, status, reason, error.get("message", f"HTTP {status}"))


def compute_for(cluster: Cluster) -> Compute:
    zones = (zone for group in cluster.groups for zone in cluster.zones_of(group))
    return Compute(*location_of(cluster), zones=zones)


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


def relative(link: str) -> str:
    """The path `projects/...`, from that or from a full link."""
    return link.partition("/compute/v1/")[2] or link


def last_part(link: str) -> str:
    return link.rpartition("/")[2]


def _short(path: str) -> str:
    """Shorten projects/P/zones/Z/instances/web to instances/web."""
    parts = path.split("/")
    return "/".join(parts[3:] if parts[2:3] == ["global"] else parts[4:]) or path
