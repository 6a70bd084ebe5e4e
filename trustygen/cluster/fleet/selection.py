"""What `up --pool`, `up --in-place` and a step of `upgrade` leave out of a proposal, and what they refuse."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trustygen.cluster.deploy.guards import MASTER_FIRST
from trustygen.cluster.deploy.master import LiveMachine
from trustygen.cluster.deploy.versions import check_node_change, parse_version
from trustygen.cluster.fleet.changes import Change
from trustygen.cluster.fleet.forms import mismatches
from trustygen.cluster.fleet.kinds import BALANCER_KINDS
from trustygen.cluster.fleet.kinds.firewall import FIREWALL
from trustygen.cluster.fleet.kinds.forwarding_rule import FORWARDING_RULE
from trustygen.cluster.fleet.kinds.managed_group import MANAGED_GROUP
from trustygen.cluster.fleet.kinds.template import machine_changes
from trustygen.cluster.fleet.model import Comparison, Live, Resource
from trustygen.cluster.gce.compute import metadata_of
from trustygen.cluster.gce.machine_metadata import files_in, is_reference, kube_env_of, system_in
from trustygen.cluster.secrets.model import Secrets
from trustygen.compiler.layout import POOL_TABLE, SECRETS_KEY, USER_DATA_KEY
from trustygen.compiler.pipeline import WHICH_POOL
from trustygen.compiler.plan.identity import pool_table
from trustygen.compiler.spec.model import Cluster
from trustygen.findings import Code, Finding, did_you_mean

NEEDS_NEW_MACHINES = Code(
    "needs-new-machines",
    cause="--in-place replaces no node, and running nodes cannot take up this change.",
    cure="Run up without --in-place; with --pool, the other pools can still be updated in place.",
)


@dataclass(frozen=True)
class Selection:
    pool: str | None = None  # None: the whole cluster
    in_place: bool = False
    held: frozenset[str] = frozenset()  # pools that stay as they are, while the masters and the others change

    def takes(self, pool: str | None) -> bool:
        return self.pool in (None, pool) and pool not in self.held

    def includes(self, change: Change, live: Live) -> bool:
        """Whether the change is selected.

        A pool takes its own resources, and the shared ones that its machines need.
        """
        resource = change.resource
        if self.held and change.action == "delete":  # a held pool may still need what is shared
            return live.pool_of(resource) not in (None, *self.held)
        if self.pool is None:
            return not (resource.made_for and resource.made_for.pool in self.held)
        if resource.kind in BALANCER_KINDS:
            return False
        if change.action == "delete":
            return live.pool_of(resource) == self.pool
        if resource.made_for:
            return resource.made_for.pool == self.pool
        is_health_rule = resource.kind == FIREWALL and resource.name.endswith("-health")
        return change.action == "create" or resource.kind.rank < 0 or is_health_rule  # below 0: accounts and secrets


def check_pool_alone(
    cluster: Cluster, pool: str, live: Live, masters: Mapping[str, LiveMachine], secrets: Secrets | None
) -> Iterator[Finding]:
    known = {*cluster.pools, *filter(None, map(live.pool_of, live.ours.values()))}
    if pool not in known:
        hint = did_you_mean(pool, known) or f"choose one of: {', '.join(sorted(known)) or 'none'}"
        yield WHICH_POOL.error(f"the cluster has no pool {pool!r}", cluster.origin("pools"), hint)
    if cluster.has_balancer and not live.of_kind(FORWARDING_RULE):
        yield MASTER_FIRST.error("the balancer that the pool's nodes would call does not exist", hint=MASTER_FIRST.cure)
    for group in cluster.masters if pool in cluster.pools else ():
        if (master := masters.get(group.name)) is None:
            yield MASTER_FIRST.error(f"{group.resource_name} does not exist", hint=MASTER_FIRST.cure)
        elif secrets and not master.has_stored(secrets.digest_for(cluster, group)):
            message = f"{group.resource_name} has not got today's secrets, which it would pass on to the pool's nodes"
            yield MASTER_FIRST.error(message, hint=MASTER_FIRST.cure)
        elif not _knows_pool(master, cluster, pool):
            message = f"{group.resource_name} does not know the pool's account and secrets, and would refuse its nodes"
            yield MASTER_FIRST.error(message, hint=MASTER_FIRST.cure)
        else:
            yield from check_node_change(cluster.as_seen_by(cluster.node_groups[pool]), master.version)


def _knows_pool(master: LiveMachine, cluster: Cluster, pool: str) -> bool:
    """A user-data with no room for the table does not tell."""
    table = files_in(master.user_data).get(POOL_TABLE)
    wanted = next(row for row in pool_table(cluster)["pools"] if row["name"] == pool)
    return table is None or wanted in json.loads(table)["pools"]


def check_in_place(selection: Selection, wanted: Sequence[Resource], context: Comparison) -> Iterator[Finding]:
    live, bodies = context.live, {resource.path: resource.body for resource in wanted}
    reasons: dict[str, dict[str, None]] = {}
    for group in (item for item in wanted if item.kind == MANAGED_GROUP and selection.takes(item.group.pool)):
        new = group.template
        for old in sorted({machine.template for machine in live.machines.get(group.path, ())} - {new}):
            found = (
                _obstacles(bodies[new]["properties"], live.ours[old].body["properties"], context.default_account)
                if old in live.ours
                else ["some run a template that `up` did not make"]
            )
            reasons.setdefault(str(group.group.pool), {}).update(dict.fromkeys(found))
    for pool, texts in reasons.items():
        if texts:
            message = f"the pool {pool} needs new machines ({'; '.join(texts)})"
            hint = f"run `trustygen up --pool {pool}` to replace them, or leave out --in-place"
            yield NEEDS_NEW_MACHINES.error(message, context.cluster.origin("pools", pool), hint)


def _obstacles(new: Mapping[str, Any], old: Mapping[str, Any], default_account: str) -> Iterator[str]:
    yield from machine_changes(new, old, default_account)
    sides = metadata_of(old), metadata_of(new)
    if is_reference(sides[0]) or "\njoin-token " in sides[0].get(SECRETS_KEY, ""):
        yield "a rollback to trustygen 0.2 would lack the keys that leave their metadata"
    before, after = (parse_version(env.kubernetes_version) if (env := kube_env_of(side)) else None for side in sides)
    if before and after and before.minor != after.minor:  # kubelet supports that only on a drained node
        yield f"Kubernetes: {before.series} -> {after.series}"
    running, wanted = (system_in(side.get(USER_DATA_KEY, "")) for side in sides)
    if running and wanted:
        yield from mismatches(wanted.init, running.init, "init")
        yield from mismatches(wanted.runtime, running.runtime, "runtime")
