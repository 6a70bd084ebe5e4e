"""The resources of `up` as a script of gcloud commands."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from trustygen.fleet import model
from trustygen.fleet.model import Kind, Resource
from trustygen.fleet.resources import wanted_resources
from trustygen.gce.compute import location_of, metadata_of, region_of
from trustygen.gce.compute_rest import last_part
from trustygen.gce.machine_metadata import machine_metadata
from trustygen.layout import group_name
from trustygen.pipeline import Build

Body = Mapping[str, Any]
Flags = dict[str, object]  # True: a flag without a value. A list or a mapping is joined with commas.

_PREAMBLE = """\
#!/bin/sh
# Written by `trustygen export gcloud`: it creates what `trustygen up` would. Run it where you ran that.
set -eu
metadata=$(mktemp -d)
trap 'rm -rf "$metadata"' EXIT
"""


def gcloud_script(build: Build, spec_options: Sequence[str] = ()) -> str:
    """`spec_options` are the -c, --set and --secrets with which the script calls trustygen for the metadata."""
    cluster = build.cluster
    resources = wanted_resources(cluster, {bundle.pool: machine_metadata(bundle, "") for bundle in build.bundles})
    project, zone = location_of(cluster)
    places: dict[str, Flags] = {"global": {}, "region": {"region": region_of(zone)}, "zone": {"zone": zone}}
    options = [shlex.quote(option) for option in spec_options]

    lines = [" ".join(["trustygen stage", *options])]
    for bundle in build.bundles:
        role = f"--role {bundle.role}" + (f" --pool {bundle.pool}" if bundle.pool else "")
        lines.append(" ".join([f'trustygen export metadata {role} -o "$metadata/{bundle.name}" >/dev/null', *options]))
    for resource in resources:
        for command, name, flags in _COMMANDS[resource.kind](resource):
            words = list(_words({"project": project, **places[resource.kind.scope], **flags}))
            if resource.kind in (model.INSTANCE, model.TEMPLATE):
                keys = metadata_of(resource.body.get("properties", resource.body))
                files = ",".join(f"{key}=$metadata/{group_name(resource.pool)}/{key}" for key in keys)
                words.append(f'--metadata-from-file="{files}"')
            lines.append("\n" + " \\\n  ".join([f"gcloud compute {command} {shlex.quote(name)}", *words]))
    return _PREAMBLE + "\n" + "\n".join(lines) + "\n"


def _words(flags: Flags) -> Iterator[str]:
    for name, value in flags.items():
        if isinstance(value, Mapping):
            value = [f"{key}={item}" if item is not True else key for key, item in value.items()]
        if value is True:
            yield f"--{name}"
        elif value is not None:
            yield f"--{name}=" + shlex.quote(",".join(value) if isinstance(value, list) else str(value))


Commands = list[tuple[str, str, Flags]]


def _create(group: str, resource: Resource, flags: Flags) -> Commands:
    return [(group, resource.name, {"description": resource.body["description"], **flags})]


def _network(resource: Resource) -> Commands:
    return _create("networks create", resource, {"subnet-mode": "custom"})


def _disk(resource: Resource) -> Commands:
    body = resource.body
    flags = {"size": f"{body['sizeGb']}GB", "type": last_part(body["type"]), "labels": body["labels"]}
    return _create("disks create", resource, flags)


def _health_check(resource: Resource) -> Commands:
    body = resource.body
    flags = {
        "port": body["tcpHealthCheck"]["port"],
        "check-interval": f"{body['checkIntervalSec']}s",
        "timeout": f"{body['timeoutSec']}s",
        "healthy-threshold": body["healthyThreshold"],
        "unhealthy-threshold": body["unhealthyThreshold"],
    }
    return _create("health-checks create tcp", resource, flags)


def _subnet(resource: Resource) -> Commands:
    body = resource.body
    flags = {
        "network": last_part(body["network"]),
        "range": body["ipCidrRange"],
        "secondary-range": {item["rangeName"]: item["ipCidrRange"] for item in body["secondaryIpRanges"]},
        "enable-private-ip-google-access": True,
    }
    return _create("networks subnets create", resource, flags)


def _firewall(resource: Resource) -> Commands:
    body = resource.body
    flags = {
        "network": last_part(body["network"]),
        "direction": body["direction"],
        "source-ranges": body["sourceRanges"],
        "target-tags": body["targetTags"],
        "allow": [":".join([rule["IPProtocol"], *rule.get("ports", ())]) for rule in body["allowed"]],
    }
    return _create("firewall-rules create", resource, flags)


def _router(resource: Resource) -> Commands:
    nat = resource.body["nats"][0]
    flags: Flags = {
        "router": resource.name,
        "auto-allocate-nat-external-ips": True,
        "nat-custom-subnet-ip-ranges": [f"{last_part(subnet['name'])}:ALL" for subnet in nat["subnetworks"]],
        "enable-dynamic-port-allocation": True,
        "no-enable-endpoint-independent-mapping": True,
    }
    router = _create("routers create", resource, {"network": last_part(resource.body["network"])})
    return [*router, ("routers nats create", nat["name"], flags)]


def _address(resource: Resource) -> Commands:
    flags = {"subnet": resource.body.get("subnetwork"), "addresses": resource.body.get("address")}
    return _create("addresses create", resource, flags)


def _master(resource: Resource) -> Commands:
    data = resource.body["disks"][1]
    disk = {"name": last_part(data["source"]), "device-name": data["deviceName"], "auto-delete": "no"}
    return _create("instances create", resource, {**_machine(resource.body), "disk": disk})


def _template(resource: Resource) -> Commands:
    return _create("instance-templates create", resource, _machine(resource.body["properties"]))


def _machine(body: Body) -> Flags:
    boot, account, nic = body["disks"][0]["initializeParams"], body["serviceAccounts"][0], body["networkInterfaces"][0]
    alias, image = nic["aliasIpRanges"][0], boot["sourceImage"]
    interface = {"subnet": nic["subnetwork"], "aliases": f"{alias['subnetworkRangeName']}:{alias['ipCidrRange']}"}
    if "networkIP" in nic:
        interface["private-network-ip"] = nic["networkIP"]
    if "accessConfigs" not in nic:
        interface["no-address"] = True
    elif "natIP" in nic["accessConfigs"][0]:
        interface["address"] = last_part(nic["accessConfigs"][0]["natIP"])
    return {
        "machine-type": last_part(body["machineType"]),
        "image-project": image.split("/")[1],
        "image-family" if "/family/" in image else "image": last_part(image),
        "boot-disk-size": f"{boot['diskSizeGb']}GB",
        "network-interface": interface,
        "service-account": None if account["email"] == "default" else account["email"],
        "scopes": account["scopes"],
        "tags": body["tags"]["items"],
        "labels": body["labels"],
    }


def _group(resource: Resource) -> Commands:
    body, policy, healing = resource.body, resource.body["updatePolicy"], resource.body["autoHealingPolicies"][0]
    flags = {
        "base-instance-name": body["baseInstanceName"],
        "size": body["targetSize"],
        "template": last_part(body["versions"][0]["instanceTemplate"]),
        "health-check": last_part(healing["healthCheck"]),
        "initial-delay": f"{healing['initialDelaySec']}s",
        "update-policy-type": policy["type"].lower(),
        "update-policy-minimal-action": policy["minimalAction"].lower(),
        "update-policy-replacement-method": policy["replacementMethod"].lower(),
        "update-policy-max-surge": policy["maxSurge"]["fixed"],
        "update-policy-max-unavailable": policy["maxUnavailable"]["fixed"],
        "list-managed-instances-results": body["listManagedInstancesResults"].lower(),
    }
    return _create("instance-groups managed create", resource, flags)


_COMMANDS: Mapping[Kind, Callable[[Resource], Commands]] = {
    model.NETWORK: _network,
    model.DISK: _disk,
    model.HEALTH_CHECK: _health_check,
    model.SUBNET: _subnet,
    model.FIREWALL: _firewall,
    model.ROUTER: _router,
    model.ADDRESS: _address,
    model.TEMPLATE: _template,
    model.INSTANCE: _master,
    model.GROUP: _group,
}
