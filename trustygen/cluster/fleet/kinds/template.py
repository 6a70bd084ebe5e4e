"""A node group's instance template. Templates are immutable, so their content names them."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from trustygen.cluster.fleet.forms import Block, Command, Expression, Fields, mismatches
from trustygen.cluster.fleet.kinds import machine
from trustygen.cluster.fleet.model import Comparison, Difference, Inputs, Kind, Module, Resource, mark
from trustygen.cluster.gce.compute import location_of, metadata_of, region_of, relative
from trustygen.cluster.gce.machine_metadata import POOL_LABEL
from trustygen.cluster.gce.transport import Json
from trustygen.compiler.layout import SECRETS_KEY
from trustygen.compiler.spec.groups import Group


class Template(Kind):
    collection, title, scope, rank = "instanceTemplates", "template", "global", 2
    terraform_type = "google_compute_instance_template"
    quota_metric = "INSTANCE_TEMPLATES"

    def wanted(self, inputs: Inputs) -> Iterator[Resource]:
        return (node_template(inputs, group) for group in inputs.cluster.node_groups.values())

    def compare(self, resource: Resource, body: Fields, found: Json, context: Comparison) -> Iterator[Difference]:
        body.ignore("properties")  # the name holds their digest
        return iter(())

    def creation_details(self, resource: Resource, context: Comparison) -> Iterator[str]:
        """What differs from the template that its managed group has now."""
        live = context.live
        groups = (found for found in live.ours.values() if found.path in live.machines)
        current = next((found.template for found in groups if live.pool_of(found) == resource.group.pool), "")
        if current not in live.ours:
            return
        new, old = resource.body["properties"], live.ours[current].body["properties"]
        yield from machine_changes(new, old, context.default_account)
        yield from machine.metadata_differences(new, old)
        yield from (f"metadata: {key} removed" for key in sorted(metadata_of(old).keys() - metadata_of(new).keys()))
        if new["labels"] != old.get("labels"):
            yield "labels: now " + ", ".join(f"{key}={value}" for key, value in new["labels"].items())
        yield from mismatches(new["tags"]["items"], old["tags"]["items"], "tags")

    def gcloud(self, resource: Resource, body: Fields) -> Iterator[Command]:
        body["properties"].ignore("description")  # gcloud cannot set the machines' own
        flags = machine.gcloud_flags(body["properties"], resource.group)
        yield Command("compute instance-templates create", resource.name, flags)

    def terraform_name(self, resource: Resource) -> str:
        return resource.group.resource_name  # without the digest

    def terraform(self, resource: Resource, body: Fields, module: Module) -> Iterator[Block]:
        properties, group = body["properties"], resource.group
        properties.ignore("description")  # the mark of `up`
        boot, secrets = machine.boot_disk_parameters(properties), module.node_secrets(group)
        digest = f'nonsensitive(sha256("{_public_digest(resource.body["properties"])}${{{secrets.code}}}"))'
        attributes = machine.terraform_attributes(properties, group, module)
        attributes["metadata"][SECRETS_KEY] = secrets
        disk = module.attributes(boot, "sourceImage", "diskType")
        yield module.block(
            resource,
            Block("disk", boot=True, **disk, disk_size_gb=int(boot["diskSizeGb"])),
            *machine.terraform_blocks(properties, module),
            Block("lifecycle", create_before_destroy=True),
            name=Expression(f'"{group.resource_name}-${{substr({digest}, 0, 8)}}"'),
            region=region_of(location_of(module.cluster, group)[1]),
            **attributes,
        )


TEMPLATE = Template()


def node_template(inputs: Inputs, group: Group) -> Resource:
    properties = {"description": mark(inputs.cluster), **machine.machine_fields(inputs, group)}
    properties["labels"][POOL_LABEL] = group.pool
    secrets = inputs.metadata[group.name].get(SECRETS_KEY, "")
    digest = hashlib.sha256((_public_digest(properties) + secrets).encode()).hexdigest()
    return TEMPLATE.new(inputs.cluster, f"{group.resource_name}-{digest[:8]}", group, properties=properties)


def machine_changes(new: Mapping[str, Any], old: Mapping[str, Any], default_account: str) -> Iterator[str]:
    """The differences between two templates' properties that only a new machine can take up."""
    yield from machine.hardware_differences(new, old, default_account)
    new_disk, old_disk = (body["disks"][0]["initializeParams"] for body in (new, old))
    if new_disk["sourceImage"] != relative(old_disk["sourceImage"]):
        yield f"image: now {new_disk['sourceImage']}"
    if new_disk["diskType"] != old_disk.get("diskType"):
        yield f"boot disk type: now {new_disk['diskType']}"
    yield from mismatches(machine.scope_names(new), machine.scope_names(old), "scopes")
    if bool(machine.external_address(new)) != bool(machine.external_address(old)):
        yield "external address: " + ("set" if machine.external_address(new) else "removed")


def _public_digest(properties: Mapping[str, Any]) -> str:
    """A digest of the template's properties, without its secrets."""
    items = [item for item in properties["metadata"]["items"] if item["key"] != SECRETS_KEY]
    return hashlib.sha256(json.dumps({**properties, "metadata": items}, sort_keys=True).encode()).hexdigest()
