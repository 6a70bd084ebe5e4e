"""A stand-in for the part of Compute Engine's API that trustygen uses."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Mapping
from typing import Any

from trustygen.cluster.gce.compute import zone_in
from trustygen.compiler.targets import OPERATING_SYSTEMS
from trustygen.lab.localcloud.compute import hardware, permissions
from trustygen.lab.localcloud.compute.collections import Collections
from trustygen.lab.localcloud.compute.groups import Groups, operation_failure
from trustygen.lab.localcloud.compute.instances import Instances
from trustygen.lab.localcloud.compute.store import GLOBAL_QUOTAS, LINK, Effect, Store, not_found, require
from trustygen.lab.localcloud.iam import Accounts, Json
from trustygen.lab.localcloud.machines import Machines
from trustygen.lab.localcloud.messages import HttpError, Request, Response, json_response, only_fields, page
from trustygen.lab.localcloud.server import Server

_ROUTE = re.compile(
    r"(?P<place>projects/[^/]+/(global|(regions|zones)/[^/]+))/(?P<kind>\w+)(/(?P<name>[^/]+))?(/(?P<action>[^/]+))?"
)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_LONGEST_WAIT = 1.0


class ComputeServer(Server):
    """The Compute Engine API, in which every Machine of `machines` is an instance.

    To misbehave: `store.delay` (seconds that an operation takes), `store.quotas`, `denied`
    (permissions such as compute.networks.create), `disabled` (services such as compute), `unreachable` (zones),
    `store.constraints` and `page_size`.
    """

    def __init__(
        self,
        machines: Machines | None = None,
        address: str = "127.0.0.1",
        port: int = 0,
        *,
        project: str = "local-project",
        zone: str = "us-central1-b",
    ) -> None:
        super().__init__(address, port)
        self.machines = Machines() if machines is None else machines
        self.store = Store(self.machines, project, zone)
        self.store.images = {system.default_image: 10 for system in OPERATING_SYSTEMS.values() if system.default_image}
        self.instances = Instances(self.store)
        self.groups = Groups(self.store, self.instances)
        self.collections = Collections(self.store, self.instances, self.groups)
        self.accounts = Accounts(project)
        self.denied: set[str] = set()
        self.disabled: set[str] = set()
        self.unreachable: set[str] = set()
        self.disk_types = set(hardware.DISK_TYPES)  # those that the zone offers
        self.zones_without_gpus: set[str] = set()
        self.page_size = 500
        self.writes: list[str] = []  # `METHOD path` of each change that was accepted
        self.most_at_once = 0  # the largest number of operations that were running together
        self._operations: dict[str, Json] = {}
        self._by_request_id: dict[str, Json] = {}
        self._running = 0
        self._lock = threading.RLock()

    def set_fields(self, instance: str, **fields: Any) -> None:
        """Set what the API shows of an instance beyond its Machine: status, labels, canIpForward..."""
        with self._lock:
            self.instances.fields.setdefault(instance, {}).update(fields)

    def handle(self, request: Request) -> Response:
        service, path = request.path.split("/")[1], request.path.removeprefix("/compute/v1/")
        if service in self.disabled:
            raise permissions.service_disabled(service)
        permissions.check_quota_project(request, self.store.project, self.denied)
        if zone_in(path) in self.unreachable:
            raise _unavailable()
        if service == "cloudresourcemanager" and request.path.endswith(":getIamPolicy"):
            return json_response(permissions.project_policy(request, self.accounts, self.denied))
        if service == "iam" and not request.path.endswith(":testIamPermissions"):
            return json_response(self._route_iam(request, request.path.removeprefix("/iam/")))
        if service in permissions.SERVICES:
            return json_response(permissions.held_permissions(request, service, self.denied))
        if path.endswith("/wait"):
            self.stopping.wait(min(self.store.delay, _LONGEST_WAIT))
        with self._lock:
            self.store.run_due_effects()
            self.groups.repair()
            reply = self._route(request, path)
            return json_response(only_fields(reply, request.query["fields"]) if "fields" in request.query else reply)

    def _route_iam(self, request: Request, path: str) -> Json:
        return self.accounts.handle(request, path, self.denied)

    def _route(self, request: Request, path: str) -> Json:
        store = self.store
        if path == f"projects/{store.project}":
            return {
                "name": store.project,
                "defaultServiceAccount": store.default_account,
                "quotas": self._quotas(is_global=True),
            }
        zones = [f"projects/{store.project}/zones/{zone}" for zone in store.zones]
        if path in zones:
            return {"name": path.rpartition("/")[2]}
        if path.startswith(f"projects/{store.project}/aggregated/"):
            return self._in_every_zone(path, request.query)
        if path == f"projects/{store.project}/regions/{store.region}":
            return {"name": store.region, "quotas": self._quotas(is_global=False)}
        route = _ROUTE.fullmatch(path)
        if not route:
            raise not_found(path)
        place, kind, name, action = (route[part] or "" for part in ("place", "kind", "name", "action"))
        if kind == "images":
            features = [] if path in store.images_without_gvnic else [{"type": "GVNIC"}]
            features += [] if path in store.images_without_uefi else [{"type": "UEFI_COMPATIBLE"}]
            size = str(store.image_size(path))
            return {"name": action or name, "status": "READY", "diskSizeGb": size, "guestOsFeatures": features}
        project = f"projects/{store.project}"
        if place not in (f"{project}/global", f"{project}/regions/{store.region}", *zones):
            raise not_found(place.removesuffix("/global"))
        if kind == "operations":
            if name not in self._operations:
                raise not_found(path)
            return self._operations[name]
        verb = {"POST": "create", "DELETE": "delete", "GET": "get" if name else "list"}.get(request.method, "update")
        self._require_permission(f"compute.{kind}.{action or verb}", path)
        if request.method == "GET" or action in ("listManagedInstances", "listInstances"):
            return self._read(f"{place}/{kind}", name, action, request.query)
        return self._start(request, place, path, lambda: self._prepare(request, f"{place}/{kind}", name, action))

    def _require_permission(self, permission: str, path: str) -> None:
        if permission in self.denied:
            raise HttpError(403, "forbidden", f"Required '{permission}' permission for '{path}'")

    def _in_every_zone(self, path: str, query: Mapping[str, str]) -> Json:
        kind = path.rpartition("/")[2]
        self._require_permission(f"compute.{kind}.list", path)
        found = list(map(self.instances.view, self.machines)) if kind == "instances" else self.store.of_kind(kind)
        if self.unreachable and query.get("returnPartialSuccess") != "true":
            raise _unavailable()
        found = [item for item in found if zone_in(item["selfLink"]) not in self.unreachable]
        reply = page(list(map(self._with_users, found)) if kind == "disks" else found, query, self.page_size)
        scopes: Json = {f"zones/{zone}": {} for zone in sorted(self.store.zones)}
        for item in reply.get("items", ()):
            scopes[f"zones/{zone_in(item['selfLink'])}"].setdefault(kind, []).append(item)
        silent = [f"zones/{zone}" for zone in sorted(self.unreachable)]
        scopes |= {scope: {"warning": {"code": "UNREACHABLE"}} for scope in silent}
        return reply | {"items": scopes} | ({"unreachables": silent} if silent else {})

    def _with_users(self, disk: Json) -> Json:
        return disk | {"users": self.instances.users_of(disk["selfLink"])}

    def _quotas(self, *, is_global: bool) -> list[Json]:
        return [
            {"metric": metric, "limit": limit, "usage": self.store.count(metric) + self.instances.usage(metric)}
            for metric, limit in self.store.quotas.items()
            if (metric in GLOBAL_QUOTAS) == is_global
        ]

    def _read(self, collection: str, name: str, action: str, query: Mapping[str, str]) -> Json:
        kind, path = collection.rpartition("/")[2], f"{collection}/{name}"
        if kind == "machineTypes":
            if (described := hardware.describe_machine_type(name)) is None:
                raise not_found(path)
            return described
        if kind == "acceleratorTypes":
            if name not in hardware.ACCELERATORS or zone_in(path) in self.zones_without_gpus:
                raise not_found(path)
            return {"name": name, "maximumCardsPerInstance": hardware.ACCELERATORS[name][1]}
        if kind == "diskTypes":
            if name not in self.disk_types:
                raise not_found(path)
            return {"name": name}
        if kind == "disks":
            found = [self.store.get(path)] if name else self.store.within(collection)
            disks = list(map(self._with_users, found))
            return disks[0] if name else page(disks, query, self.page_size)
        if kind == "instances" and name:
            return self.instances.read(path, action, query)
        if kind == "instances":
            here = (machine for machine in self.machines if self.instances.zone_of(machine.name) == zone_in(path))
            return page([self.instances.view(machine) for machine in here], query, self.page_size)
        if not name:
            return page(self.store.within(collection), query, self.page_size)
        resource = self.store.get(path)
        if action == "listInstances":
            return page(self.collections.balancers.listed(path), query, self.page_size)
        if action != "listManagedInstances":
            return resource
        self.groups.retry_failed(path)
        size = self.page_size if resource.get("listManagedInstancesResults") == "PAGINATED" else 1000
        return page(self.groups.listed(path), query, size, "managedInstances")

    def _prepare(self, request: Request, collection: str, name: str, action: str) -> Effect:
        owner = self.instances if collection.endswith("/instances") else self.collections
        if not name:
            return owner.insert(collection, request.json())
        return owner.change(request.method, f"{collection}/{name}", action, request.query, request.json())

    def _start(self, request: Request, place: str, path: str, prepare: Callable[[], Effect]) -> Json:
        request_id = request.query.get("requestId")
        require(request_id is None or _UUID.fullmatch(request_id), "requestId", "It must be a UUID.")
        if request_id in self._by_request_id:
            return self._by_request_id[request_id]
        prepare()
        name = f"operation-{next(self.store.serials)}"
        operation = {"name": name, "status": "RUNNING", "selfLink": f"{LINK}{place}/operations/{name}"}
        self._operations[name] = operation
        if request_id:
            self._by_request_id[request_id] = operation
        self.writes.append(f"{request.method} {path}")
        self._running += 1
        self.most_at_once = max(self.most_at_once, self._running)
        self.store.later(lambda: self._finish(operation, path, prepare))
        return operation

    def _finish(self, operation: Json, path: str, prepare: Callable[[], Effect]) -> None:
        self._running -= 1
        operation["status"] = "DONE"
        try:
            prepare()()
            self.collections.balancers.update_forwarded_addresses()
        except HttpError as error:
            operation.update(error={"errors": [operation_failure(error)]}, httpErrorStatusCode=error.status)


def _unavailable() -> HttpError:
    return HttpError(503, "backendError", "The service is currently unavailable.")
