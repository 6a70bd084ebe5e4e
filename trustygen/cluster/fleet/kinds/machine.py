"""The fields that an instance and an instance template share, in each of their forms."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from trustygen.cluster.fleet.forms import Block, Fields, Flags, ShellText, free_text, mismatches
from trustygen.cluster.fleet.kinds.network import full_path
from trustygen.cluster.fleet.kinds.subnet import subnet_path
from trustygen.cluster.fleet.model import Inputs, Module
from trustygen.cluster.gce.compute import first_interface, last_part, metadata_items, metadata_of, relative
from trustygen.cluster.gce.machine_metadata import (
    CLUSTER_LABEL,
    DECLARED_KEY,
    HISTORY_KEY,
    ROLE_LABEL,
    History,
    kube_env_of,
    require_room,
)
from trustygen.cluster.gce.transport import Json
from trustygen.cluster.secrets.value import parse_value
from trustygen.compiler.checks.machine_series import LOCAL_SSD_GB, boot_disk_type, has_accelerators
from trustygen.compiler.layout import KUBE_ENV_KEY, SECRETS_KEY, USER_DATA_KEY, network_tag
from trustygen.compiler.spec.accounts import account_of
from trustygen.compiler.spec.convert import SCOPE_PREFIX
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster

ACCESS_CONFIG = {"name": "external-nat", "type": "ONE_TO_ONE_NAT"}
_SCOPES = [SCOPE_PREFIX + name for name in ("devstorage.read_only", "logging.write", "monitoring.write")]
_SPOT = {
    "provisioningModel": "SPOT",
    "preemptible": True,
    "automaticRestart": False,
    "instanceTerminationAction": "STOP",  # its group then recreates it
}
_SPOT_FLAGS = {"provisioning-model": "SPOT", "instance-termination-action": "STOP", "no-restart-on-failure": True}
_LOCAL_SSD = {"type": "SCRATCH", "interface": "NVME", "autoDelete": True, "initializeParams": {"diskType": "local-ssd"}}


def image_path(cluster: Cluster, group: Group) -> str:
    image = group.options.image or cluster.gce.image or cluster.os.default_image or ""
    return full_path(cluster, image if "/" in image.removeprefix("family/") else f"global/images/{image}")


def image_of(body: Mapping[str, Any]) -> str:
    """The image's path, of a template's properties or of an instance that is to be made."""
    return relative(body["disks"][0]["initializeParams"]["sourceImage"])


def disk_type_of(group: Group) -> str:
    return group.options.boot_disk_type or boot_disk_type(group.hardware.machine_type)


def scopes_of(cluster: Cluster, group: Group) -> list[str]:
    scopes = [*_SCOPES, *group.options.scopes]
    if group.is_master and cluster.backup:  # nodes may share its account, and cannot write without this
        scopes.append(SCOPE_PREFIX + "devstorage.read_write")
    if group.is_master and cluster.cloud_provider == "external":
        scopes.append(SCOPE_PREFIX + "compute")
    return list(dict.fromkeys(scopes))


def machine_fields(inputs: Inputs, group: Group) -> Json:
    """The fields in a template's form, with bare names for the machine type and the disk type."""
    cluster, gce, hardware = inputs.cluster, inputs.cluster.gce, group.hardware
    options = group.options
    metadata = {**inputs.metadata[group.name], **options.metadata}
    require_room(group.name, metadata)
    ssds = [dict(_LOCAL_SSD) for _ in range(options.local_ssds)]
    boot_disk = {
        "sourceImage": image_path(cluster, group),
        "diskSizeGb": str(hardware.boot_disk_gb),
        "diskType": disk_type_of(group),
    }
    interface = {
        "subnetwork": subnet_path(cluster),
        "aliasIpRanges": [{"ipCidrRange": f"/{cluster.network.pod_prefix}", "subnetworkRangeName": gce.pod_range_name}],
        **({"accessConfigs": [ACCESS_CONFIG]} if gce.egress == "external-address" else {}),
    }
    body: Json = {
        "machineType": hardware.machine_type,
        "labels": {CLUSTER_LABEL: cluster.name, ROLE_LABEL: group.role, **options.labels},
        "tags": {"items": list(dict.fromkeys([network_tag(cluster.name, group.role), *options.tags]))},
        "disks": [{"boot": True, "autoDelete": True, "initializeParams": boot_disk}, *ssds],
        "networkInterfaces": [interface],
        "serviceAccounts": [{"email": account_of(cluster, group), "scopes": scopes_of(cluster, group)}],
        "metadata": {"items": metadata_items(metadata)},
    }
    # Features appear only where they are in use, so that a template without them keeps its name.
    if options.spot or options.accelerators or has_accelerators(hardware.machine_type):
        body["scheduling"] = {"onHostMaintenance": "TERMINATE", **(_SPOT if options.spot else {})}
    if options.accelerators:
        body["guestAccelerators"] = [
            {"acceleratorType": name, "acceleratorCount": count} for name, count in options.accelerators.items()
        ]
    if options.secure_boot:
        body["shieldedInstanceConfig"] = {"enableSecureBoot": True}
    return body


def external_address(body: Mapping[str, Any]) -> Mapping[str, str] | None:
    """The first interface's access config, if it has one."""
    configs: list[Mapping[str, str]] = first_interface(body).get("accessConfigs", [])
    return configs[0] if configs else None


def service_account(body: Mapping[str, Any]) -> Mapping[str, Any]:
    accounts: list[Mapping[str, Any]] = body.get("serviceAccounts") or [{}]
    return accounts[0]


def is_spot(body: Mapping[str, Any]) -> bool:
    return bool(body.get("scheduling", {}).get("provisioningModel") == "SPOT")


def accelerators(body: Mapping[str, Any]) -> dict[str, int]:
    return {last_part(gpu["acceleratorType"]): gpu["acceleratorCount"] for gpu in body.get("guestAccelerators", ())}


def scratch_disks(body: Mapping[str, Any]) -> list[Any]:
    return [disk for disk in body["disks"] if disk.get("type") == "SCRATCH"]


def scope_names(body: Mapping[str, Any]) -> list[str]:
    return [last_part(scope) for scope in service_account(body).get("scopes", ())]


def hardware_differences(wanted: Mapping[str, Any], live: Mapping[str, Any], default_account: str) -> list[str]:
    """Describe the differences that require replacing the machine."""
    before, after = _hardware(live, default_account), _hardware(wanted, default_account)
    return [text for name in after for text in mismatches(after[name], before[name], name)]


def _hardware(body: Mapping[str, Any], default_account: str) -> dict[str, str]:
    account, boot_disk = service_account(body).get("email", "none"), body["disks"][0]
    alias = (first_interface(body).get("aliasIpRanges") or [{}])[0].get("ipCidrRange", "")
    hardware = {
        "machine type": last_part(body["machineType"]),
        "boot disk": f"{boot_disk.get('initializeParams', boot_disk).get('diskSizeGb')} GB",
        "service account": default_account if account == "default" else account,
        "pod range": f"/{last_part(alias)}",
        "Secure Boot": "on" if body.get("shieldedInstanceConfig", {}).get("enableSecureBoot") else "off",
    }
    if "/" not in body["machineType"]:  # a template's: an instance also lists the GPUs and SSDs of its type
        hardware["spot"] = "on" if is_spot(body) else "off"
        hardware["local SSDs"] = str(len(scratch_disks(body)))
        hardware["GPUs"] = ", ".join(f"{count} {name}" for name, count in accelerators(body).items()) or "none"
    return hardware


def metadata_differences(wanted: Mapping[str, Any], live: Mapping[str, Any]) -> list[str]:
    """Describe the changed metadata by its keys, without any value."""
    before, after = metadata_of(live), metadata_of(wanted)
    changed = {key for key in after if before.get(key) != after[key]} - {DECLARED_KEY}
    changes = []
    old, new = kube_env_of(before), kube_env_of(after)
    if old and new and old.release_id != new.release_id:
        changes.append(f"release: {old.release_id} -> {new.release_id}")
        changed -= {USER_DATA_KEY, KUBE_ENV_KEY, HISTORY_KEY}
    if old and new and old.kubernetes_version != new.kubernetes_version:
        changes.append(f"Kubernetes: {old.kubernetes_version} -> {new.kubernetes_version}")
    if SECRETS_KEY in changed:
        has_new_ca = len({(parse_value(side.get(SECRETS_KEY, "")) or {}).get("ca.crt") for side in (before, after)}) > 1
        changes.append("secrets: " + ("a new CA" if has_new_ca else "new ones from the masters (values masked)"))
    elif HISTORY_KEY in after and History.read(before).secrets != History.read(after).secrets:
        changes.append("secrets: the folder as it is now, sealed (values masked)")
        changed.discard(HISTORY_KEY)
    return changes + [f"metadata: {key}" for key in sorted(changed - {SECRETS_KEY})]


def boot_disk_parameters(body: Fields) -> Fields:
    body["disks"][0].expect(boot=True, autoDelete=True)
    parameters: Fields = body["disks"][0]["initializeParams"]
    return parameters


def gcloud_flags(body: Fields, group: Group) -> Flags:
    boot, account, nic = boot_disk_parameters(body), body["serviceAccounts"][0], body["networkInterfaces"][0]
    alias, image = nic["aliasIpRanges"][0], boot["sourceImage"]
    interface = {"subnet": nic["subnetwork"], "aliases": f"{alias['subnetworkRangeName']}:{alias['ipCidrRange']}"}
    metadata = metadata_of(body)
    inline = {key: value for key, value in metadata.items() if key in group.options.metadata or key == DECLARED_KEY}
    files = ",".join(f"{key}=$metadata/{group.name}/{key}" for key in metadata if key not in inline)
    _expect_fixed_values(body)
    if "networkIP" in nic:
        interface["private-network-ip"] = nic["networkIP"]
    if "accessConfigs" in nic:
        config = nic["accessConfigs"][0]
        interface |= {"address": last_part(config["natIP"])} if "natIP" in config else {}
    else:
        interface["no-address"] = True
    return {
        "machine-type": last_part(body["machineType"]),
        "image-project": image.split("/")[1],
        "image-family" if "/family/" in image else "image": last_part(image),
        "boot-disk-size": f"{boot['diskSizeGb']}GB",
        "boot-disk-type": last_part(boot["diskType"]),
        "network-interface": interface,
        "service-account": None if account["email"] == "default" else account["email"],
        "scopes": account["scopes"],
        "maintenance-policy": body.get("scheduling", {}).get("onHostMaintenance"),
        **(_SPOT_FLAGS if is_spot(body) else {}),
        "accelerator": tuple(f"type={name},count={count}" for name, count in accelerators(body).items()),
        "local-ssd": ("interface=NVME",) * len(scratch_disks(body)),
        "shielded-secure-boot": "shieldedInstanceConfig" in body or None,
        "tags": body["tags"]["items"],
        "labels": body["labels"],
        "metadata-from-file": ShellText(f'"{files}"'),
        "metadata": free_text(inline) if inline else None,
    }


def terraform_blocks(body: Fields, module: Module) -> Iterator[Block]:
    """The machine's blocks, apart from the disks, which instances and templates spell differently."""
    interface, account = body["networkInterfaces"][0], body["serviceAccounts"][0]
    alias, configs = interface["aliasIpRanges"][0], interface.get("accessConfigs", ())
    _expect_fixed_values(body)
    yield Block(
        "network_interface",
        Block("alias_ip_range", **module.attributes(alias, "ipCidrRange", "subnetworkRangeName")),
        *(Block("access_config", nat_ip=module.link(c["natIP"], "address") if "natIP" in c else None) for c in configs),
        subnetwork=module.link(interface["subnetwork"]),
        network_ip=module.reserved_address(interface["networkIP"]) if "networkIP" in interface else None,
    )
    email = None if account["email"] == "default" else module.account(account["email"])
    yield Block("service_account", email=email, scopes=account["scopes"])
    for _ in scratch_disks(body):
        yield Block("disk", type="SCRATCH", disk_type="local-ssd", interface="NVME", disk_size_gb=LOCAL_SSD_GB)
    if "scheduling" in body:
        yield Block("scheduling", **module.attributes(body["scheduling"], "onHostMaintenance", *_SPOT))
    for name, count in accelerators(body).items():
        yield Block("guest_accelerator", type=name, count=count)
    if "shieldedInstanceConfig" in body:
        yield Block("shielded_instance_config", enable_secure_boot=True)


def terraform_attributes(body: Fields, group: Group, module: Module) -> dict[str, Any]:
    return {
        "machine_type": last_part(body["machineType"]),
        "tags": body["tags"]["items"],
        "labels": dict(body["labels"]),
        "metadata": {
            **metadata_of(body),
            **{key: module.metadata_file(group, key) for key in (USER_DATA_KEY, KUBE_ENV_KEY)},
        },
    }


def _expect_fixed_values(body: Fields) -> None:
    """Handle the fields whose values both exports imply."""
    for config in first_interface(body).get("accessConfigs", ()):
        config.expect(**ACCESS_CONFIG)
    for disk in scratch_disks(body):
        disk.expect(**_LOCAL_SSD)
    if is_spot(body):
        body["scheduling"].expect(**_SPOT)
    if "shieldedInstanceConfig" in body:
        body["shieldedInstanceConfig"].expect(enableSecureBoot=True)
