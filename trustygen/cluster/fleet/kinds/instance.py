"""A master's instance."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from trustygen.agent.boot.disk import NEW_DISK_KEY
from trustygen.agent.identity.envelope import PULL_KEY, SEALED_KEY
from trustygen.cluster.deploy.delivery import holds, with_sealed
from trustygen.cluster.fleet.forms import Block, Command, Expression, Fields, quoted
from trustygen.cluster.fleet.kinds import machine
from trustygen.cluster.fleet.kinds.address import ADDRESS, api_address_path, has_public_api
from trustygen.cluster.fleet.kinds.disk import data_disk_path, is_untouched
from trustygen.cluster.fleet.kinds.instance_group import enrol_master
from trustygen.cluster.fleet.kinds.machine import scope_names
from trustygen.cluster.fleet.model import (
    Comparison,
    Difference,
    Inputs,
    Kind,
    Live,
    Module,
    Resource,
    Session,
    difference,
)
from trustygen.cluster.gce.compute import (
    Compute,
    last_part,
    location_of,
    metadata_items,
    metadata_of,
    relative,
    resource_path,
)
from trustygen.cluster.gce.compute_errors import ComputeError
from trustygen.cluster.gce.iam import ACT_AS
from trustygen.cluster.gce.machine_metadata import (
    DECLARED_KEY,
    HISTORY_KEY,
    RETRY_KEY,
    REVISION_KEY,
    History,
    system_in,
)
from trustygen.cluster.gce.transport import Json
from trustygen.compiler.checks.machine_series import boot_disk_type
from trustygen.compiler.layout import MASTER_DISK_DEVICE_NAME, SECRETS_KEY, USER_DATA_KEY
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import OperationError

IMAGE_LABEL = "trustygen-image"  # an instance does not remember the family that it was made from
_DISK_TYPE_LABEL = "trustygen-boot-disk"  # nor does it show its boot disk's type
# Terraform would stop or replace three masters together for these, and cannot wait for one to be back in etcd.
_NEEDS_RESTART = (
    *("machine_type", "boot_disk", "service_account", "scheduling", "shielded_instance_config"),
    *(f"network_interface[0].{name}" for name in ("subnetwork", "network_ip", "alias_ip_range")),
    *(f"labels[{quoted(label)}]" for label in (IMAGE_LABEL, _DISK_TYPE_LABEL)),
)


class Instance(Kind):
    collection, title, scope, rank = "instances", "instance", "zone", 3
    terraform_type = "google_compute_instance"
    name_suffix = r"-master(-\d+)?"

    def wanted(self, inputs: Inputs) -> Iterator[Resource]:
        cluster = inputs.cluster
        for group in cluster.masters:
            body = machine.machine_fields(inputs, group)
            _set_machine_type(body, cluster, group, group.hardware.machine_type, machine.disk_type_of(group))
            body["labels"][IMAGE_LABEL] = image_mark(machine.image_path(cluster, group))
            if group.options.boot_disk_type:
                body["labels"][_DISK_TYPE_LABEL] = group.options.boot_disk_type
            body["metadata"]["items"] += metadata_items(_declared(group))
            data_disk = data_disk_path(cluster, group)
            body["disks"].append({"source": data_disk, "deviceName": MASTER_DISK_DEVICE_NAME, "autoDelete": False})
            interface = body["networkInterfaces"][0]
            interface["networkIP"] = str(group.address)
            if has_public_api(cluster) and not cluster.has_balancer:
                interface["accessConfigs"] = [{**machine.ACCESS_CONFIG, "natIP": api_address_path(cluster)}]
            yield self.new(cluster, group.resource_name, group, **body)

    def compare(self, resource: Resource, body: Fields, found: Json, context: Comparison) -> Iterator[Difference]:
        boot, interface = machine.boot_disk_parameters(body), body["networkInterfaces"][0]
        boot.ignore("diskType")  # only one that the spec names is worth replacing a running master for
        body.ignore("scheduling")  # it follows the machine type
        # The subnet and the reserved address refuse a change of these.
        interface.ignore("subnetwork", "networkIP")
        interface["aliasIpRanges"][0].ignore("subnetworkRangeName")

        for text in machine.hardware_differences(body, found, context.default_account):
            yield Difference(text, "replace")
        labels, image = dict(body["labels"]), boot["sourceImage"]
        if labels.pop(IMAGE_LABEL) != found.get("labels", {}).get(IMAGE_LABEL):
            yield Difference(f"image: now {image}", "replace")
        yield from _runtime_differences(resource.metadata, metadata_of(found))
        if disk_type := labels.pop(_DISK_TYPE_LABEL, None):
            former = found.get("labels", {}).get(_DISK_TYPE_LABEL, boot_disk_type(last_part(found["machineType"])))
            yield from difference("boot disk type", former, disk_type, "replace")
        # Labels first: the record of what the spec gave is in the metadata.
        for key in _withdrawn(found, resource.group, "labels"):
            yield Difference(f"label {key}: removed", _set_labels)
        yield from _data_disk_differences(body["disks"][1], found)
        yield from difference("labels", found.get("labels"), labels, _set_labels)
        yield from difference("tags", found.get("tags", {}).get("items"), body["tags"]["items"], _set_tags)
        yield from difference("scopes, with a restart", scope_names(found), scope_names(body), _set_scopes)
        yield from (Difference(text, _set_metadata) for text in machine.metadata_differences(body, found))
        digest = History.read(resource.metadata).secrets
        if digest == History.read(metadata_of(found)).secrets != "" and not holds(metadata_of(found), digest):
            yield Difference("secrets: sealed to its own key", _set_metadata)
        if metadata_of(found).get(DECLARED_KEY) != resource.metadata.get(DECLARED_KEY):
            gone = ", ".join(_withdrawn(found, resource.group, "metadata"))
            yield Difference(f"metadata: {gone} removed" if gone else f"metadata: {DECLARED_KEY}", _set_metadata)
        if _address_differs(body, found, context.live):
            text = "external address: " + ("set" if machine.external_address(body) else "removed")
            yield Difference(text, _set_external_address)
        if found.get("status") == "TERMINATED":
            yield Difference("it is stopped, and will be started", _start)

    def permissions(self, resource: Resource, action: str) -> Iterator[str]:
        verbs = {
            "create": ("create", "setMetadata", "setLabels", "setTags", "setServiceAccount"),
            "update": ("setMetadata",),
        }
        yield from (f"compute.instances.{verb}" for verb in verbs.get(action, (action,)))
        if action in verbs:
            yield ACT_AS

    def create(self, session: Session, resource: Resource) -> None:
        """Create it without secrets, which can be sealed only once it has booted."""
        assert session.secrets
        marks = {REVISION_KEY: session.secrets.revision}
        if is_untouched(session.compute.get(data_disk_path(session.cluster, resource.group))):
            marks[NEW_DISK_KEY] = "true"  # which spares the master reading all of it
        body = _with_external_address(session.compute, resource.with_metadata(marks))
        super().create(session, replace(resource, body=body))
        if session.cluster.has_balancer:
            enrol_master(session, resource.group)

    def delete(self, session: Session, resource: Resource) -> None:
        keep_attached_disks(session.compute, resource.path)
        super().delete(session, resource)

    def replace(self, session: Session, resource: Resource) -> None:
        """Recreate the master.

        If Google refuses, as when the zone has none to spare, bring back the former hardware.
        """
        former = session.compute.find(resource.path)
        self.delete(session, resource)
        try:
            self.create(session, resource)
        except ComputeError as error:
            hint = "the master is gone and its disk is kept: run `trustygen up` again"
            if former:
                with suppress(OperationError):
                    self.create(session, with_hardware_of(former, resource, session.cluster))
                    hint = "the master was made again with its former machine type, boot disk size and account"
            error.findings = tuple(replace(f, hint="; ".join(filter(None, [hint, f.hint]))) for f in error.findings)
            raise

    def gcloud(self, resource: Resource, body: Fields) -> Iterator[Command]:
        data = body["disks"][1]
        data.expect(autoDelete=False)
        disk = {"name": last_part(data["source"]), "device-name": data["deviceName"], "auto-delete": "no"}
        flags = {**machine.gcloud_flags(body, resource.group), "disk": disk}
        yield Command("compute instances create", resource.name, flags)

    def terraform(self, resource: Resource, body: Fields, module: Module) -> Iterator[Block]:
        boot, data = machine.boot_disk_parameters(body), body["disks"][1]
        data.expect(autoDelete=False)
        of_commands = (SECRETS_KEY, SEALED_KEY, PULL_KEY, HISTORY_KEY, REVISION_KEY, RETRY_KEY)
        ignored = [Expression(f"metadata[{quoted(key)}]") for key in of_commands]
        if is_one_of_three := module.cluster.has_balancer:
            ignored += map(Expression, _NEEDS_RESTART)
        elif not resource.group.options.boot_disk_type:  # or a new default would replace a running master
            ignored.append(Expression("boot_disk[0].initialize_params[0].type"))
        size, disk_type = int(boot["diskSizeGb"]), last_part(boot["diskType"])
        yield module.block(
            resource,
            Block("boot_disk", Block("initialize_params", image=boot["sourceImage"], size=size, type=disk_type)),
            Block("attached_disk", **module.attributes(data, "source", "deviceName")),
            *machine.terraform_blocks(body, module),
            Block("lifecycle", ignore_changes=ignored),
            allow_stopping_for_update=not is_one_of_three,
            **machine.terraform_attributes(body, resource.group, module),
        )
        if is_one_of_three:
            yield _hardware_check(resource, module)
        yield Block(f'output "{module.label(resource)}"', value=module.link(resource.path, "name"))


INSTANCE = Instance()


def live_master(cluster: Cluster, live: Live, master: Group) -> Resource | None:
    return live.ours.get(INSTANCE.path(cluster, master.resource_name, group=master))


def image_mark(path: str) -> str:
    return hashlib.sha256(path.encode()).hexdigest()[:16]


def keep_attached_disks(compute: Compute, instance_path: str) -> None:
    """Make sure that deleting the instance takes no disk along but its boot disk."""
    for disk in (compute.find(instance_path, fields="disks") or {}).get("disks", ()):
        if disk.get("autoDelete") and not disk.get("boot") and disk.get("type") != "SCRATCH":
            device, path = disk["deviceName"], f"{instance_path}/setDiskAutoDelete"
            doing = f"keep the disk {device} of {last_part(instance_path)}"
            compute.change("POST", path, doing=doing, autoDelete="false", deviceName=device)


def _hardware_check(master: Resource, module: Module) -> Block:
    """Makes each plan name a master that has yet to take up a change of `_NEEDS_RESTART`."""
    body, it = master.body, module.address(master.path)
    account, alias = machine.service_account(body), body["networkInterfaces"][0]["aliasIpRanges"][0]["ipCidrRange"]
    secure_boot = "true" if "shieldedInstanceConfig" in body else "false"
    same = [
        f"{it}.machine_type == {quoted(last_part(body['machineType']))}",
        f"{it}.boot_disk[0].initialize_params[0].size == {int(body['disks'][0]['initializeParams']['diskSizeGb'])}",
        *(
            f'lookup({it}.labels, {quoted(label)}, "") == {quoted(body["labels"].get(label, ""))}'
            for label in (IMAGE_LABEL, _DISK_TYPE_LABEL)
        ),
        f"{it}.service_account[0].scopes == toset([{', '.join(map(quoted, account['scopes']))}])",
        f'endswith({it}.service_account[0].email, "-compute@developer.gserviceaccount.com")'
        if account["email"] == "default"
        else f"{it}.service_account[0].email == {quoted(account['email'])}",
        f"try({it}.shielded_instance_config[0].enable_secure_boot, false) == {secure_boot}",
        f"endswith({it}.network_interface[0].alias_ip_range[0].ip_cidr_range, {quoted('/' + last_part(alias))})",
    ]
    message = (
        f"{master.name} still has its former machine type, image, boot disk, account or pod range. "
        f"Replace one master at a time: apply with -replace={it}, then run "
        f"`trustygen inject --role master --instance {master.name} --wait`."
    )
    condition = Expression(" && ".join(same))
    return Block(f'check "{module.label(master)}"', Block("assert", condition=condition, error_message=message))


def _set_machine_type(body: Json, cluster: Cluster, group: Group, machine_type: str, disk_type: str) -> None:
    zone = resource_path(*location_of(cluster, group), "zone")
    body["machineType"] = f"{zone}/machineTypes/{machine_type}"
    body["disks"][0]["initializeParams"]["diskType"] = f"{zone}/diskTypes/{disk_type}"


def with_hardware_of(former: Json, master: Resource, cluster: Cluster) -> Resource:
    body = copy.deepcopy(dict(master.body))
    machine_type, disk_type = last_part(former["machineType"]), former.get("labels", {}).get(_DISK_TYPE_LABEL)
    _set_machine_type(body, cluster, master.group, machine_type, disk_type or boot_disk_type(machine_type))
    body["labels"].pop(_DISK_TYPE_LABEL, None)
    body["labels"] |= {_DISK_TYPE_LABEL: disk_type} if disk_type else {}
    body.pop("shieldedInstanceConfig", None)
    body["disks"][0]["initializeParams"]["diskSizeGb"] = former["disks"][0]["diskSizeGb"]
    body |= {key: former[key] for key in ("serviceAccounts", "scheduling", "shieldedInstanceConfig") if key in former}
    return replace(master, body=body)


def _runtime_differences(wanted: Mapping[str, str], found: Mapping[str, str]) -> Iterator[Difference]:
    """A running machine refuses another runtime. Another init system takes another image, which replaces it anyway."""
    new, old = (metadata.get(USER_DATA_KEY, "") for metadata in (wanted, found))
    if new != old and (before := system_in(old)) and (after := system_in(new)) and before.init == after.init:
        yield from difference("runtime", before.runtime, after.runtime, "replace")


def _data_disk_differences(wanted: Fields, found: Json) -> Iterator[Difference]:
    wanted.expect(autoDelete=False)
    source, device = wanted["source"], wanted["deviceName"]
    attached = {disk["deviceName"]: disk for disk in found["disks"]}
    if device not in attached:
        yield Difference(f"its data disk is not attached as {device}, and will be, with a restart", _attach_data_disk)
    elif relative(attached[device]["source"]) != source:
        yield Difference(
            f"its data is on the disk {last_part(attached[device]['source'])}, not on {last_part(source)}", "refuse"
        )
    elif attached[device].get("autoDelete"):
        yield Difference("its data disk is set to be deleted with it, and will be kept", _keep_disks)


def _address_differs(wanted: Fields, found: Json, live: Live) -> bool:
    for config in wanted["networkInterfaces"][0].get("accessConfigs", ()):
        config.ignore("name", "type", "natIP")
    wanted_config, present = machine.external_address(wanted), machine.external_address(found)
    if not (wanted_config and present):
        return bool(wanted_config or present)
    reserved = {address.body["address"]: address.path for address in live.of_kind(ADDRESS)}
    return wanted_config.get("natIP") != reserved.get(present.get("natIP"))


def _with_external_address(compute: Compute, master: Resource) -> Json:
    """The body, with the reserved address's value in place of its path."""
    body = copy.deepcopy(dict(master.body))
    for config in body["networkInterfaces"][0].get("accessConfigs", ()):
        if "natIP" in config:
            config["natIP"] = compute.get(config["natIP"])["address"]
    return body


def _keep_disks(session: Session, master: Resource) -> None:
    keep_attached_disks(session.compute, master.path)


def _attach_data_disk(session: Session, master: Resource) -> None:
    """Stop the master, attach its data disk, and start it: it mounts the disk only at boot."""
    compute, wanted = session.compute, master.body["disks"][1]
    _stop(session, master)
    keep_attached_disks(compute, master.path)
    for disk in compute.get(master.path, fields="disks")["disks"]:
        if relative(disk.get("source", "")) == wanted["source"]:
            compute.change("POST", f"{master.path}/detachDisk", deviceName=disk["deviceName"])
    compute.change("POST", f"{master.path}/attachDisk", wanted)
    _start(session, master)


def _set_labels(session: Session, master: Resource) -> None:
    live = session.compute.get(master.path, fields="labels,labelFingerprint,metadata")
    gone = _withdrawn(live, master.group, "labels")
    kept = {key: value for key, value in live.get("labels", {}).items() if key not in gone}
    body = {"labels": kept | master.body["labels"], "labelFingerprint": live["labelFingerprint"]}
    session.compute.change("POST", f"{master.path}/setLabels", body)


def _set_tags(session: Session, master: Resource) -> None:
    fingerprint = session.compute.get(master.path, fields="tags")["tags"]["fingerprint"]
    session.compute.change("POST", f"{master.path}/setTags", {**master.body["tags"], "fingerprint": fingerprint})


def _set_scopes(session: Session, master: Resource) -> None:
    account = machine.service_account(session.compute.get(master.path, fields="serviceAccounts"))
    _stop(session, master)
    body = {"email": account["email"], "scopes": machine.service_account(master.body)["scopes"]}
    session.compute.change("POST", f"{master.path}/setServiceAccount", body)
    _start(session, master)


def _set_metadata(session: Session, master: Resource) -> None:
    def edit(live: Json) -> dict[str, str]:
        gone = {DECLARED_KEY, *_withdrawn(live, master.group, "metadata")}
        metadata = {key: value for key, value in metadata_of(live).items() if key not in gone} | master.metadata
        assert session.secrets  # they go in the same change, as the release may need them
        return with_sealed(
            session.compute, master.name, metadata, session.secrets.value_for(session.cluster, master.group)
        )

    session.compute.edit_metadata(master.name, edit)


def _set_external_address(session: Session, master: Resource) -> None:
    compute = session.compute
    wanted = machine.external_address(_with_external_address(compute, master))
    if present := machine.external_address(compute.get(master.path, fields="networkInterfaces")):
        compute.change(
            "POST", f"{master.path}/deleteAccessConfig", accessConfig=present["name"], networkInterface="nic0"
        )
    if wanted:
        compute.change("POST", f"{master.path}/addAccessConfig", wanted, networkInterface="nic0")


def _stop(session: Session, master: Resource) -> None:
    session.compute.set_power(master.name, "stop")


def _start(session: Session, master: Resource) -> None:
    if session.compute.get(master.path, fields="status")["status"] == "TERMINATED":
        session.compute.set_power(master.name, "start")


def _declared(group: Group) -> dict[str, str]:
    """The metadata entry that lists the spec's labels and keys, as `labels/team`. Only those are ever removed."""
    words = [f"{kind}/{key}" for kind in ("labels", "metadata") for key in getattr(group.options, kind)]
    return {DECLARED_KEY: " ".join(words)} if words else {}


def _withdrawn(instance: Mapping[str, Any], group: Group, kind: Literal["labels", "metadata"]) -> list[str]:
    """The keys that an earlier spec gave the instance, and this one does not."""
    words = (word.partition("/") for word in metadata_of(instance).get(DECLARED_KEY, "").split())
    return [key for owner, _, key in words if owner == kind and key not in getattr(group.options, kind)]
