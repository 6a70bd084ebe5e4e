"""Asks the API which pods a proposal's drains would end for good."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from trustygen.cluster.fleet.access import open_drainer
from trustygen.cluster.fleet.drain import Drainer
from trustygen.cluster.fleet.kinds.managed_group import MANAGED_GROUP, pool_of, size_after
from trustygen.cluster.fleet.proposal import Proposal
from trustygen.cluster.gce.managed_groups import in_retiring_order
from trustygen.cluster.kube.client import KubeError
from trustygen.cluster.secrets.model import Secrets
from trustygen.compiler.spec.model import Cluster
from trustygen.progress import SILENT


def with_bare_pods(
    proposal: Proposal, cluster: Cluster, secrets: Secrets | None, server: str | None = None
) -> Proposal:
    if not any(rollout.drains for rollout in proposal.rollouts):
        return proposal
    return replace(proposal, bare_pods=find_bare_pods(cluster, secrets, server, partial(_drained, proposal, cluster)))


def find_bare_pods(
    cluster: Cluster, secrets: Secrets | None, server: str | None, choose_nodes: Callable[[Drainer], Iterable[str]]
) -> tuple[str, ...] | None:
    """List the nodes' pods that have no controller.

    None without secrets or an answer: the plan may be what mends that.
    """
    if secrets is None:
        return None
    try:
        with open_drainer(cluster, secrets, server, 0, SILENT) as drainer:
            return tuple(drainer.bare_pods(choose_nodes(drainer)))
    except KubeError:
        return None


def _drained(proposal: Proposal, cluster: Cluster, drainer: Drainer) -> Iterator[str]:
    live, rollouts = proposal.live, {rollout.pool: rollout for rollout in proposal.rollouts if rollout.drains}
    wanted = {resource.path: resource for resource in proposal.wanted}
    for found in live.of_kind(MANAGED_GROUP):
        if not (rollout := rollouts.get(pool_of(cluster, live, found))):
            continue
        if not (group := wanted.get(found.path)):
            yield from (machine.name for machine in live.machines[found.path])
            continue
        order = in_retiring_order(live.machines[found.path], drainer.ready_nodes(rollout.pool), group.template)
        surplus = len(order) - size_after(cluster, live, group)
        for index, machine in enumerate(order):
            if index < surplus or (rollout.replaced and machine.template != group.template):
                yield machine.name
