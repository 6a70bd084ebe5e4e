"""Instances: the API's view of the machines that the local servers share."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timezone
from ipaddress import IPv4Network
from typing import Any

from trustygen.cluster.gce.compute import zone_in
from trustygen.lab.localcloud.compute import hardware
from trustygen.lab.localcloud.compute.store import (
    LINK,
    Effect,
    Store,
    already_exists,
    check_fingerprint,
    check_labels,
    check_name,
    checked_metadata,
    fingerprint,
    not_found,
    require,
    with_full_links,
)
from trustygen.lab.localcloud.iam import Json
from trustygen.lab.localcloud.machines import GUEST_QUERIES_PER_MINUTE, Machine
from trustygen.lab.localcloud.messages import HttpError

# The organisation policies that can refuse an instance.
EXTERNAL_ADDRESS = "compute.vmExternalIpAccess"
GUEST_ATTRIBUTES = "compute.managed.disableGuestAttributesAccess"
SHIELDED = "compute.requireShieldedVm"


class Instances:
    def __init__(self, store: Store) -> None:
        self.store = store
        # Fields of the API that a Machine does not have, such as `status` and `labels`, by instance name.
        self.fields: dict[str, Json] = {}
        self.on_boot: Callable[[Machine], None] = lambda machine: None
        self.on_metadata: Callable[[Machine], None] = lambda machine: None
        # Whether reads of guest attributes share each machine's limit. Rehearsals read faster than Google allows.
        self.limits_guest_reads = False
        self._free: dict[str, Iterator[Any]] = {}

    def zone_of(self, name: str) -> str:
        """A machine's zone, or the server's own if it was added with one that this server lacks."""
        machine = self.store.machines.get(name)
        return machine.zone if machine and machine.zone in self.store.zones else self.store.zone

    def path(self, name: str, zone: str | None = None) -> str:
        return f"projects/{self.store.project}/zones/{zone or self.zone_of(name)}/instances/{name}"

    def at(self, path: str) -> Machine:
        machine = self.store.machines.get(_last(path))
        if machine is None or self.path(machine.name) != path:
            raise not_found(path)
        return machine

    def view(self, machine: Machine) -> Json:
        fields = self.fields.get(machine.name, {})
        interface = {**fields.get("networkInterfaces", [{}])[0], "name": "nic0", "networkIP": machine.address}
        if machine.alias_range:
            interface["aliasIpRanges"] = [
                {**interface.get("aliasIpRanges", [{}])[0], "ipCidrRange": machine.alias_range}
            ]
        items = [{"key": key, "value": value} for key, value in machine.metadata.items()]
        zone = self.path(machine.name).partition("/instances/")[0]
        accounts = [{"email": machine.service_account, "scopes": list(machine.scopes)}]
        return {
            "id": str(machine.id),
            "name": machine.name,
            "status": "RUNNING",
            "selfLink": LINK + self.path(machine.name),
            "canIpForward": False,
            "disks": [{"deviceName": name, "boot": not index} for index, name in enumerate(machine.disks)],
            **fields,
            "tags": {**fields.get("tags", {}), "fingerprint": fingerprint(fields.get("tags"))},
            "labelFingerprint": fingerprint(fields.get("labels")),
            "machineType": f"{LINK}{zone}/machineTypes/{machine.machine_type}",
            "networkInterfaces": [interface],
            "metadata": {"fingerprint": fingerprint(machine.metadata), **({"items": items} if items else {})},
            **({"serviceAccounts": accounts} if machine.service_account else {}),
        }

    def check_properties(self, body: Mapping[str, Any]) -> None:
        """Validate the fields that instances and templates have in common."""
        machine_type = _last(body["machineType"])
        require(hardware.describe_machine_type(machine_type), "machineType", "No such machine type.")
        hardware.check_scheduling(machine_type, body.get("scheduling", {}))
        hardware.check_features(machine_type, body)
        require(len(body.get("labels", {})) <= 64, "labels", "At most 64 labels are allowed.")
        require(len(body.get("tags", {}).get("items", [])) <= 64, "tags", "At most 64 tags are allowed.")
        checked_metadata(body.get("metadata", {}))
        check_labels(body.get("labels", {}))
        for tag in body.get("tags", {}).get("items", []):
            check_name(tag, "resource.tags.items")
        self.store.check_links(body)
        boot = body["disks"][0]
        require(boot.get("boot"), "resource.disks[0]", "The first disk must be the boot disk.")
        smallest = self.store.image_size(boot["initializeParams"]["sourceImage"])
        require(int(boot["initializeParams"]["diskSizeGb"]) >= smallest, "diskSizeGb", "Smaller than the image.")
        if disk_type := boot["initializeParams"].get("diskType"):
            require(("/" in disk_type) == ("/" in body["machineType"]), "diskType", "Only an instance takes a URL.")
            hardware.check_disk_type(machine_type, _last(disk_type))
        if body.get("shieldedInstanceConfig", {}).get("enableSecureBoot"):
            is_uefi = boot["initializeParams"]["sourceImage"].removeprefix(LINK) not in self.store.images_without_uefi
            require(is_uefi, "shieldedInstanceConfig", "It needs a UEFI-compatible disk.")
        for disk in body["disks"][1:]:
            if disk.get("type") != "SCRATCH":
                self._check_attachment(machine_type, disk)
        interface = body["networkInterfaces"][0]
        ranges = [item["rangeName"] for item in self.store.get(interface["subnetwork"]).get("secondaryIpRanges", [])]
        for alias in interface.get("aliasIpRanges", []):
            require(alias["subnetworkRangeName"] in ranges, "aliasIpRanges", "The subnetwork has no such range.")

    def check_allowed(self, body: Mapping[str, Any]) -> None:
        """Refuse a new instance that the organisation's policies or the project's quotas rule out."""
        if body["networkInterfaces"][0].get("accessConfigs"):
            self.store.enforce(EXTERNAL_ADDRESS)
        if not body.get("shieldedInstanceConfig", {}).get("enableSecureBoot"):
            self.store.enforce(SHIELDED)
        self._allowed_metadata(body.get("metadata", {}))
        machine_type = _last(body["machineType"])
        metric = hardware.cpu_quota_metric(machine_type)
        self.store.check_quota("INSTANCES", len(self.fields))
        if metric in self.store.quotas:
            self.store.check_quota(metric, self.usage(metric) + _cpus(machine_type) - 1)

    def _allowed_metadata(self, metadata: Mapping[str, Any]) -> dict[str, str]:
        items = checked_metadata(metadata)
        if items.get("enable-guest-attributes", "").upper() == "TRUE":
            self.store.enforce(GUEST_ATTRIBUTES)
        return items

    def usage(self, metric: str) -> int:
        types = [machine.machine_type for machine in self.store.machines]
        if metric == "INSTANCES":
            return len(types)
        return sum(_cpus(name) for name in types if hardware.cpu_quota_metric(name) == metric)

    def users_of(self, disk: str) -> list[str]:
        """Links to the instances that have this disk attached."""
        return [
            LINK + self.path(name)
            for name, fields in self.fields.items()
            if any(attached.get("source") == disk for attached in fields.get("disks", ()))
        ]

    def _check_attachment(self, machine_type: str, attached: Mapping[str, Any]) -> None:
        disk = self.store.get(attached["source"])
        hardware.check_disk_type(machine_type, _last(disk.get("type", "pd-standard")))
        for user in self.users_of(disk["selfLink"]):
            message = f"The disk resource '{disk['name']}' is already being used by '{user}'"
            raise HttpError(400, "resourceInUseByAnotherResource", message)

    def _note_attachment(self, attached: Mapping[str, Any]) -> None:
        if "source" in attached:
            self.store.get(attached["source"])["lastAttachTimestamp"] = datetime.now(timezone.utc).isoformat()

    def insert(self, collection: str, body: Json) -> Effect:
        zone = zone_in(collection)
        check_name(body["name"])
        if self.store.machines.get(body["name"]):
            raise already_exists(self.path(body["name"]))
        require(f"zones/{zone}/machineTypes/" in body["machineType"], "machineType", "The URL is malformed.")
        self.check_properties(body)
        self.check_allowed(body)
        interface = body["networkInterfaces"][0]
        if address := interface.get("networkIP"):
            subnet = IPv4Network(self.store.get(interface["subnetwork"])["ipCidrRange"])
            require(IPv4Network(address).subnet_of(subnet), "networkIP", "It is outside the subnetwork's range.")
            require(not self.store.machines.at(address), "networkIP", f"IP '{address}' is already being used.")
        for config in interface.get("accessConfigs", []):
            self._check_access_config(config)
        return lambda: self.create(body, zone)

    def create(self, body: Json, zone: str) -> None:
        interface = body["networkInterfaces"][0]
        subnet = self.store.get(interface["subnetwork"])
        account, aliases = (body.get("serviceAccounts") or [{}])[0], interface.get("aliasIpRanges")
        machine = Machine(
            name=body["name"],
            address=interface.get("networkIP") or self._free_address(subnet),
            alias_range=self._free_range(subnet, aliases[0]) if aliases else None,
            metadata=checked_metadata(body.get("metadata", {})),
            project=self.store.project,
            zone=zone,
            machine_type=body["machineType"].rpartition("/")[2],
            service_account=self.store.default_account if account.get("email") == "default" else account.get("email"),
            scopes=tuple(account.get("scopes", ())),
            disks=tuple(disk.get("deviceName", f"persistent-disk-{n}") for n, disk in enumerate(body["disks"])),
        )
        fields = with_full_links({key: body[key] for key in body.keys() - {"metadata", "serviceAccounts"}})
        for disk, device in zip(fields["disks"], machine.disks, strict=True):
            disk["deviceName"] = device
            self._note_attachment(disk)
            if made_from := disk.pop("initializeParams", None):  # Google does not keep it either
                disk["diskSizeGb"] = made_from.get("diskSizeGb", "375")  # a local SSD's is fixed
        self.fields[machine.name] = fields | {"id": str(machine.id)}
        self.on_boot(self.store.machines.add(machine))

    def refresh(self, name: str, properties: Json) -> None:
        """Give a running instance a template's labels, tags and metadata."""
        self.fields[name].update({key: properties.get(key, {}) for key in ("labels", "tags")})
        self._set_metadata(self.at(self.path(name)), checked_metadata(properties.get("metadata", {})))

    def remove(self, name: str) -> None:
        for disk in self.fields.pop(name, {}).get("disks", []):
            if disk.get("autoDelete") and "source" in disk:
                del self.store.resources[disk["source"].removeprefix(LINK)]
        self.store.machines.remove(name)

    def read(self, path: str, action: str, query: Mapping[str, str]) -> Json:
        machine = self.at(path)
        if action == "serialPort":
            if self.fields.get(machine.name, {}).get("status", "RUNNING") != "RUNNING":
                raise HttpError(400, "resourceNotReady", f"The resource '{path}' is not ready")
            start, contents, following = machine.read_serial(int(query.get("start", 0)))
            return {"start": str(start), "contents": contents, "next": str(following)}
        if action == "getGuestAttributes":
            return self._guest_attributes(machine, query.get("queryPath", ""))
        if action:
            raise not_found(f"{path}/{action}")
        return self.view(machine)

    def change(self, method: str, path: str, action: str, query: Mapping[str, str], body: Json) -> Effect:
        machine = self.at(path)
        if method == "DELETE":
            return lambda: self.remove(machine.name)
        if action == "setMetadata":
            items = self._allowed_metadata(body)
            check_fingerprint(body.get("fingerprint"), fingerprint(machine.metadata))
            return lambda: self._set_metadata(machine, items)
        if action == "start":
            return lambda: self._start(machine)
        fields = self.fields.setdefault(machine.name, {})
        if action == "stop":
            return lambda: fields.update(status="TERMINATED")
        if action == "setTags":
            check_fingerprint(body.get("fingerprint"), fingerprint(fields.get("tags")))
            return lambda: fields.update(tags={"items": body.get("items", [])})
        if action == "setLabels":
            check_fingerprint(body.get("labelFingerprint"), fingerprint(fields.get("labels")))
            check_labels(body["labels"])
            return lambda: fields.update(labels=body["labels"])
        if action == "setServiceAccount":
            require(fields.get("status") == "TERMINATED", "instance", "It must be stopped first.")
            return lambda: self._set_account(machine, body)
        if action in ("attachDisk", "detachDisk", "setDiskAutoDelete"):
            return self._change_disks(machine, action, query, body)
        interface = fields.setdefault("networkInterfaces", [{}])[0]
        names = [config["name"] for config in interface.get("accessConfigs", [])]
        if action == "addAccessConfig":
            require(not names, "resource", "At most one access config currently supported.")
            self._check_access_config(body)
            self.store.enforce(EXTERNAL_ADDRESS)
            return lambda: interface.update(accessConfigs=[body])
        if action == "deleteAccessConfig":
            require(query["accessConfig"] in names, "accessConfig", "No such access config.")
            return lambda: interface.pop("accessConfigs")
        raise not_found(f"{path}/{action}")

    def _change_disks(self, machine: Machine, action: str, query: Mapping[str, str], body: Json) -> Effect:
        disks = self.view(machine)["disks"]
        device = body.get("deviceName") or query["deviceName"]
        require((device in machine.disks) != (action == "attachDisk"), "deviceName", "It is taken, or not attached.")
        if action == "attachDisk":
            self._check_attachment(machine.machine_type, body)
            disks = [*disks, with_full_links(body)]
        elif action == "detachDisk":
            disks = [disk for disk in disks if disk["deviceName"] != device]
        else:
            setting = {"autoDelete": query["autoDelete"] == "true"}
            disks = [disk | setting if disk["deviceName"] == device else disk for disk in disks]

        def save() -> None:
            self.fields[machine.name]["disks"] = disks
            if action == "attachDisk":
                self._note_attachment(body)
            machine.disks = tuple(disk["deviceName"] for disk in disks)

        return save

    def _set_account(self, machine: Machine, account: Json) -> None:
        machine.service_account = self.store.default_account if account["email"] == "default" else account["email"]
        machine.scopes = tuple(account["scopes"])

    def _set_metadata(self, machine: Machine, items: dict[str, str]) -> None:
        machine.metadata = items
        self.on_metadata(machine)

    def _start(self, machine: Machine) -> None:
        self.fields.setdefault(machine.name, {})["status"] = "RUNNING"
        self.on_boot(machine)

    def _guest_attributes(self, machine: Machine, prefix: str) -> Json:
        if not machine.has_guest_attributes:
            raise HttpError(400, "badRequest", "Guest attributes endpoint access is disabled.")
        machine.guest_attribute_reads += 1
        if self.limits_guest_reads and not machine.admit_guest_query(time.monotonic(), GUEST_QUERIES_PER_MINUTE):
            raise machine.throttled(403)
        items = [
            {"namespace": path.partition("/")[0], "key": path.partition("/")[2], "value": value}
            for path, value in sorted(machine.guest_attributes.items())
            if path.startswith(prefix)
        ]
        if not items:
            raise HttpError(404, "notFound", f"The resource '{prefix}' of type 'Guest Attribute' was not found.")
        return {"queryPath": prefix, "queryValue": {"items": items}}

    def _check_access_config(self, config: Mapping[str, Any]) -> None:
        if "natIP" in config:
            reserved = [address["address"] for address in self.store.of_kind("addresses")]
            require(config["natIP"] in reserved, "natIP", "The address was not found.")
            self.require_unused(config["natIP"])

    def require_unused(self, address: str) -> None:
        interfaces = (fields.get("networkInterfaces", [{}])[0] for fields in self.fields.values())
        used = [config.get("natIP") for interface in interfaces for config in interface.get("accessConfigs", ())]
        used += (rule["IPAddress"] for rule in self.store.of_kind("forwardingRules"))
        is_free = address not in used and not self.store.machines.at(address)
        require(is_free, "address", f"IP '{address}' is already being used by another resource.")

    def _free_address(self, subnet: Json) -> str:
        hosts = IPv4Network(subnet["ipCidrRange"]).hosts()
        next(hosts)  # the gateway's
        reserved = {address["address"] for address in self.store.of_kind("addresses")}
        free = self._free.setdefault(subnet["id"], hosts)
        return self._take(str(host) for host in free if str(host) not in reserved)

    def _free_range(self, subnet: Json, alias: Json) -> str:
        name = alias["subnetworkRangeName"]
        whole = next(item["ipCidrRange"] for item in subnet["secondaryIpRanges"] if item["rangeName"] == name)
        parts = IPv4Network(whole).subnets(new_prefix=int(alias["ipCidrRange"].partition("/")[2]))
        return self._take(self._free.setdefault(f"{subnet['id']}/{name}", parts))

    def _take(self, free: Iterator[Any]) -> str:
        for value in free:
            return str(value)
        raise HttpError(400, "ipSpaceExhausted", "The IP space of the subnetwork is exhausted.")


def _last(link: str) -> str:
    return link.rpartition("/")[2]


def _cpus(machine_type: str) -> int:
    return int((hardware.describe_machine_type(machine_type) or {}).get("guestCpus", 0))
