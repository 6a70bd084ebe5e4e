"""An unmanaged group around each of three masters, because a balancer's backends are groups."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from trustygen.cluster.fleet.forms import Block, Command, Fields
from trustygen.cluster.fleet.model import Comparison, Difference, Inputs, Kind, Module, Resource, Session
from trustygen.cluster.gce.compute import Compute, last_part, relative
from trustygen.cluster.gce.transport import Json
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster

MEMBERSHIP_TYPE = "google_compute_instance_group_membership"


class InstanceGroup(Kind):
    """A master's unmanaged group. `instance` is no field of the API's: it is added and listed by calls of its own."""

    collection, title, scope, rank = "instanceGroups", "instance group", "zone", 4
    terraform_type = "google_compute_instance_group"
    name_suffix = r"-master(-\d+)?"

    def wanted(self, inputs: Inputs) -> Iterator[Resource]:
        cluster = inputs.cluster
        for master in cluster.masters if cluster.has_balancer else ():
            instance = _instance_of(group_path(cluster, master))
            yield self.new(cluster, master.resource_name, master, instance=instance)

    def list_live(self, compute: Compute, cluster: Cluster) -> list[Resource]:
        groups = self.list_everywhere(compute, cluster.name + self.name_suffix)
        return [replace(group, body={**group.body, "instances": _members(compute, group.path)}) for group in groups]

    def compare(self, resource: Resource, body: Fields, found: Json, context: Comparison) -> Iterator[Difference]:
        # An instance that is made again joins by itself.
        if body["instance"] in context.live.ours and body["instance"] not in found["instances"]:
            yield Difference("its master is not in it, and will be", _enrol)

    def permissions(self, resource: Resource, action: str) -> Iterator[str]:
        yield f"compute.instanceGroups.{action}"
        if action == "create":
            yield "compute.instanceGroups.update"

    def create(self, session: Session, resource: Resource) -> None:
        body = {key: value for key, value in resource.body.items() if key != "instance"}
        super().create(session, replace(resource, body=body))
        _enrol(session, resource)

    def gcloud(self, resource: Resource, body: Fields) -> Iterator[Command]:
        yield Command("compute instance-groups unmanaged create", resource.name, {})
        flags = {"instances": last_part(body["instance"])}
        yield Command("compute instance-groups unmanaged add-instances", resource.name, flags)

    def terraform(self, resource: Resource, body: Fields, module: Module) -> Iterator[Block]:
        yield module.block(resource)
        # A recreated instance has left its group and kept its link, so the group's own list would show no change.
        yield Block(
            f'resource "{MEMBERSHIP_TYPE}" "{module.label(resource)}"',
            Block("lifecycle", replace_triggered_by=[module.link(body["instance"], "instance_id")]),
            project=module.link(resource.path, "project"),
            zone=module.link(resource.path, "zone"),
            instance_group=module.link(resource.path, "name"),
            instance=module.link(body["instance"]),
        )


INSTANCE_GROUP = InstanceGroup()


def group_path(cluster: Cluster, master: Group) -> str:
    return INSTANCE_GROUP.path(cluster, master.resource_name, group=master)


def enrol_master(session: Session, master: Group) -> None:
    """Put the master's instance into its group, if that exists yet. A deleted instance drops out of it."""
    compute, path = session.compute, group_path(session.cluster, master)
    if compute.find(path, fields="name") and _instance_of(path) not in _members(compute, path):
        compute.change("POST", f"{path}/addInstances", {"instances": [{"instance": _instance_of(path)}]})


def _enrol(session: Session, group: Resource) -> None:
    enrol_master(session, group.group)


def _instance_of(path: str) -> str:
    return path.replace("/instanceGroups/", "/instances/")


def _members(compute: Compute, path: str) -> list[str]:
    return [relative(item["instance"]) for item in compute.list_all(f"{path}/listInstances", method="POST")]
