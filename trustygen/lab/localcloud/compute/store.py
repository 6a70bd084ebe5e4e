"""One project's Compute Engine resources, and what holds for all of them."""

from __future__ import annotations

import base64
import hashlib
import itertools
import json
import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from trustygen.lab.localcloud.iam import PROJECT_NUMBER, Json
from trustygen.lab.localcloud.machines import Machines
from trustygen.lab.localcloud.messages import HttpError

LINK = "https://www.googleapis.com/compute/v1/"
_LINK_FIELDS = {"network", "subnetwork", "source", "instanceTemplate", "healthCheck", "group", "backendService"}
GLOBAL_QUOTAS = ("NETWORKS", "SUBNETWORKS", "FIREWALLS", "ROUTERS", "HEALTH_CHECKS", "INSTANCE_TEMPLATES")
# The quota that counts each collection's resources.
COUNTED = {metric.lower().replace("_", ""): metric for metric in (*GLOBAL_QUOTAS, "INSTANCE_GROUP_MANAGERS")}

# A change is checked when it is asked for, and again when its operation ends. Only then does its effect run.
Effect = Callable[[], object]


class Store:
    def __init__(self, machines: Machines, project: str, zone: str) -> None:
        self.machines, self.project, self.zone = machines, project, zone
        self.region = zone.rpartition("-")[0]
        self.zones = zones_near(zone)
        self.default_account = f"{PROJECT_NUMBER}-compute@developer.gserviceaccount.com"
        self.resources: dict[str, Json] = {}  # by path; instances are in `machines`
        self.images: dict[str, int] = {}  # the size in GB, by path
        self.images_without_gvnic: set[str] = set()
        self.images_without_uefi: set[str] = set()
        self.quotas: dict[str, int] = {}  # NETWORKS, FIREWALLS, INSTANCES, CPUS, N2_CPUS...
        self.constraints: set[str] = set()  # the organisation's that are enforced
        self.delay = 0.0
        self.serials = itertools.count(1000)
        self._due: deque[tuple[float, Effect]] = deque()

    def later(self, effect: Effect) -> None:
        self._due.append((time.monotonic() + self.delay, effect))

    def run_due_effects(self) -> None:
        """Run the effects that are due. Those they schedule wait for the next request, so clients see each state."""
        for _ in range(len(self._due)):
            if self._due[0][0] > time.monotonic():
                return
            self._due.popleft()[1]()

    def get(self, link: str) -> Json:
        path = link.removeprefix(LINK)
        if path not in self.resources:
            raise not_found(path)
        return self.resources[path]

    def within(self, collection: str) -> list[Json]:
        return [self.resources[path] for path in sorted(self.resources) if path.rpartition("/")[0] == collection]

    def of_kind(self, kind: str) -> list[Json]:
        return [resource for path, resource in self.resources.items() if path.split("/")[-2] == kind]

    def put(self, path: str, body: Mapping[str, Any]) -> None:
        identity = self.resources.get(path, {}).get("id") or str(next(self.serials))
        self.resources[path] = {**with_full_links(body), "id": identity, "selfLink": LINK + path}

    def check_links(self, body: Any) -> None:
        for link in links_in(body):
            self.get(link)

    def enforce(self, constraint: str) -> None:
        """Refuse a change that breaks a constraint, if it is set. The status is also that of a stale fingerprint."""
        if constraint in self.constraints:
            message = f"Constraint constraints/{constraint} violated for project {self.project}."
            raise HttpError(412, "conditionNotMet", message)

    def check_quota(self, metric: str, used: int) -> None:
        if metric in self.quotas and used >= self.quotas[metric]:
            where = "globally" if metric in GLOBAL_QUOTAS else f"in region {self.region}"
            message = f"Quota '{metric}' exceeded.  Limit: {self.quotas[metric]}.0 {where}."
            raise HttpError(403, "quotaExceeded", message)

    def count(self, metric: str) -> int:
        return sum(COUNTED.get(path.split("/")[-2].lower()) == metric for path in self.resources)

    def image_size(self, path: str) -> int:
        if path.removeprefix(LINK) not in self.images:
            raise not_found(path)
        return self.images[path.removeprefix(LINK)]


def zones_near(zone: str) -> list[str]:
    """The zones that this server gives the zone's region."""
    return sorted({zone, *(f"{zone.rpartition('-')[0]}-{letter}" for letter in "abcdef")})


def not_found(path: str) -> HttpError:
    return HttpError(404, "notFound", f"The resource '{path}' was not found")


def already_exists(path: str) -> HttpError:
    return HttpError(409, "alreadyExists", f"The resource '{path}' already exists")


def require(condition: object, field: str, rule: str) -> None:
    if not condition:
        raise HttpError(400, "invalid", f"Invalid value for field '{field}'. {rule}")


def check_name(name: str, field: str = "resource.name", longest: int = 63) -> None:
    valid = re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", name) and len(name) <= longest
    require(valid, field, f"'{name}' must be an RFC 1035 name of at most {longest} characters.")


def check_labels(labels: Mapping[str, str]) -> None:
    for key, value in labels.items():
        valid = re.fullmatch(r"[a-z][-_a-z0-9]{0,62}", key) and re.fullmatch(r"[-_a-z0-9]{0,63}", value)
        require(valid, "resource.labels", f"Label '{key}' violates format constraints.")


def checked_metadata(metadata: Mapping[str, Any]) -> dict[str, str]:
    items = {item["key"]: item.get("value", "") for item in metadata.get("items", [])}
    require(len(items) == len(metadata.get("items", [])), "metadata", "Metadata has duplicate keys.")
    for key, value in items.items():
        require(re.fullmatch(r"[-\w]{1,127}", key, re.ASCII), "metadata.items.key", f"'{key}' is not a valid key.")
        require(len(value.encode()) <= 262_144, "metadata.items.value", f"The value of '{key}' is too large.")
    total = sum(len(key) + len(value.encode()) for key, value in items.items())
    require(total <= 512_000, "metadata", "The total size of metadata is too large.")
    return items


def fingerprint(value: Any) -> str:
    return base64.b64encode(hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest()[:8]).decode()


def check_fingerprint(given: str | None, current: str) -> None:
    if given != current:
        raise HttpError(412, "conditionNotMet", "Supplied fingerprint does not match current fingerprint.")


def links_in(value: Any) -> Iterator[str]:
    """The resources that a resource names, and so keeps from being deleted."""
    if isinstance(value, list):
        for item in value:
            yield from links_in(item)
    elif isinstance(value, dict):
        for name, item in value.items():
            if name in _LINK_FIELDS and isinstance(item, str):
                yield item.removeprefix(LINK)
            elif name == "healthChecks":
                yield from (link.removeprefix(LINK) for link in item)
            elif name == "subnetworks":
                yield from (entry["name"].removeprefix(LINK) for entry in item)
            else:
                yield from links_in(item)


def with_full_links(value: Any) -> Any:
    """Expand partial links, which Google accepts, to the full ones with which it answers."""
    if isinstance(value, list):
        return [with_full_links(item) for item in value]
    if isinstance(value, Mapping):
        return {name: with_full_links(item) for name, item in value.items()}
    is_partial = isinstance(value, str) and re.fullmatch(r"projects/[^/\s]+/(global|regions|zones)/\S+", value)
    return LINK + value if is_partial else value
