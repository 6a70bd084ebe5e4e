"""A pool's managed instance groups. Here they only grow: rollout.py drains, replaces and removes machines."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from trustygen.cluster.fleet.forms import Block, Command, Expression, Fields
from trustygen.cluster.fleet.kinds.health_check import kubelet_check_path, kubelet_port
from trustygen.cluster.fleet.kinds.instance import INSTANCE
from trustygen.cluster.fleet.kinds.template import node_template
from trustygen.cluster.fleet.model import (
    Comparison,
    Difference,
    Inputs,
    Kind,
    Live,
    Module,
    Resource,
    Session,
    differences,
)
from trustygen.cluster.gce.compute import Compute, last_part
from trustygen.cluster.gce.transport import Json
from trustygen.compiler.layout import pool_base_name
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.spec.shards import shards_of
from trustygen.wording import counted

_SETTINGS = ("baseInstanceName", "versions", "updatePolicy", "autoHealingPolicies", "listManagedInstancesResults")


class ManagedGroup(Kind):
    collection, title, scope, rank = "instanceGroupManagers", "group", "zone", 4
    terraform_type = "google_compute_instance_group_manager"
    quota_metric = "INSTANCE_GROUP_MANAGERS"

    def wanted(self, inputs: Inputs) -> Iterator[Resource]:
        for group in inputs.cluster.node_groups.values():
            yield from self._of_pool(inputs.cluster, group, node_template(inputs, group))

    def _of_pool(self, cluster: Cluster, group: Group, template: Resource) -> Iterator[Resource]:
        pool, check = cluster.pool_of(group), kubelet_check_path(cluster, kubelet_port(cluster, group))
        for shard in shards_of(cluster, group):
            yield self.new(
                cluster,
                shard.name,
                replace(group, zone=shard.zone),
                baseInstanceName=shard.name,
                targetSize=shard.size,
                versions=[{"instanceTemplate": template.path}],
                # It replaces nothing by itself, as it cannot drain. A machine keeps its name, and needs no more quota.
                updatePolicy={
                    "type": "OPPORTUNISTIC",
                    "minimalAction": "REPLACE",
                    "replacementMethod": "RECREATE",
                    "maxSurge": {"fixed": 0},
                    "maxUnavailable": {"fixed": pool.update_batch},
                },
                # The longest delay that Google allows. It ends at the first healthy answer, so only slow boots use it.
                autoHealingPolicies=[{"healthCheck": check, "initialDelaySec": 3600}],
                listManagedInstancesResults="PAGINATED",
            )

    def list_live(self, compute: Compute, cluster: Cluster) -> list[Resource]:
        return self.list_everywhere(compute, cluster.name + self.name_suffix)

    def compare(self, resource: Resource, body: Fields, found: Json, context: Comparison) -> Iterator[Difference]:
        yield from differences(body, found, self.update, *_SETTINGS)
        size, pool = body["targetSize"], context.cluster.pool_of(resource.group)
        if size != found["targetSize"] if pool.size is not None else pool.min_size and size > found["targetSize"]:
            yield Difference(f"size: {found['targetSize']} -> {body['targetSize']}", _grow)

    def update(self, session: Session, resource: Resource) -> None:
        session.compute.patch(resource.path, {key: resource.body[key] for key in _SETTINGS})

    def creation_details(self, resource: Resource, context: Comparison) -> Iterator[str]:
        place = "" if resource.group.zone == context.cluster.gce.zone else f" in {resource.group.zone}"
        yield counted(resource.body["targetSize"], "machine") + place

    def gcloud(self, resource: Resource, body: Fields) -> Iterator[Command]:
        policy, healing = body["updatePolicy"], body["autoHealingPolicies"][0]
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
        yield Command("compute instance-groups managed create", resource.name, flags)

    def terraform(self, resource: Resource, body: Fields, module: Module) -> Iterator[Block]:
        policy, healing = body["updatePolicy"], body["autoHealingPolicies"][0]
        size_left_alone = Block("lifecycle", ignore_changes=[Expression("target_size")])
        yield module.block(
            resource,
            Block("version", instance_template=module.link(body["versions"][0]["instanceTemplate"])),
            Block(
                "update_policy",
                **module.attributes(policy, "type", "minimalAction", "replacementMethod"),
                max_surge_fixed=policy["maxSurge"]["fixed"],
                max_unavailable_fixed=policy["maxUnavailable"]["fixed"],
            ),
            Block("auto_healing_policies", **module.attributes(healing, "healthCheck", "initialDelaySec")),
            *([size_left_alone] if is_autoscaled(module.cluster, resource) else []),
            **module.attributes(body, "baseInstanceName", "targetSize", "listManagedInstancesResults"),
            depends_on=module.all_of(INSTANCE),
        )


MANAGED_GROUP = ManagedGroup()


def pool_of(cluster: Cluster, live: Live, managed_group: Resource) -> str:
    """The name of a live group's pool, which may have left the spec."""
    return live.pool_of(managed_group) or managed_group.name.removeprefix(pool_base_name(cluster.name, ""))


def is_autoscaled(cluster: Cluster, wanted: Resource) -> bool:
    return cluster.pool_of(wanted.group).size is None


def size_after(cluster: Cluster, live: Live, wanted: Resource) -> int:
    """How many machines the group is to have. An autoscaled one keeps those that it has."""
    keeps_its_size = is_autoscaled(cluster, wanted) and wanted.path in live.machines
    return len(live.machines[wanted.path]) if keeps_its_size else int(wanted.body["targetSize"])


def batch_size(managed_group: Resource) -> int:
    """How many machines may be out of service together."""
    return int(managed_group.body.get("updatePolicy", {}).get("maxUnavailable", {}).get("fixed") or 1)


def _grow(session: Session, group: Resource) -> None:
    if group.body["targetSize"] > session.compute.get(group.path)["targetSize"]:
        session.compute.change("POST", f"{group.path}/resize", size=group.body["targetSize"])
