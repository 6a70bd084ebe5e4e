"""Drains and recreates one machine."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from trustygen.cluster.deploy.guards import MASTER_FIRST
from trustygen.cluster.deploy.master import LiveMachine
from trustygen.cluster.deploy.versions import require_trustygen
from trustygen.cluster.fleet.access import write_kubeconfig
from trustygen.cluster.fleet.changes import Change
from trustygen.cluster.fleet.data_safety import check_awaited_restore
from trustygen.cluster.fleet.drain import Drainer
from trustygen.cluster.fleet.kinds.disk import DISK, record_passed_gate
from trustygen.cluster.fleet.kinds.forwarding_rule import FORWARDING_RULE
from trustygen.cluster.fleet.kinds.instance import INSTANCE
from trustygen.cluster.fleet.kinds.managed_group import pool_of
from trustygen.cluster.fleet.losses import lost_audit_logs
from trustygen.cluster.fleet.master_rollout import require_others_healthy
from trustygen.cluster.fleet.model import Live, Resource
from trustygen.cluster.fleet.operation import Operation
from trustygen.cluster.fleet.probes import await_probes
from trustygen.cluster.fleet.proposal import propose
from trustygen.cluster.fleet.rollout import Roller
from trustygen.cluster.fleet.survey import survey
from trustygen.cluster.fleet.wanted import require_manageable
from trustygen.cluster.gce.compute import metadata_of
from trustygen.cluster.gce.machine_metadata import kube_env_of
from trustygen.cluster.gce.managed_groups import Member
from trustygen.compiler.spec.groups import Group
from trustygen.errors import InputError
from trustygen.findings import Code, Finding, did_you_mean

NOT_REPLACEABLE = Code(
    "not-replaceable",
    cause="The name is not that of a master or a node that up made for this cluster.",
    cure="Choose a name that `trustygen status` shows. up recreates a master that is gone.",
)


class Replacer(Operation):
    command = "replace"

    def replace(self, name: str, approve: Callable[[str, list[Finding]], None], *, dry_run: bool = False) -> None:
        """Replace a machine. `approve` sees the plan and its losses before anything changes, and raises to refuse."""
        require_trustygen(self.cluster)
        require_manageable(self.cluster)
        with nullcontext() if dry_run else self.lock.held():
            live = survey(self.compute, self.cluster, needs_access=False)
            plan, carry_out = self._plan(name, live)
            approve(plan, list(lost_audit_logs(master for master in live.of_kind(INSTANCE) if master.name == name)))
            if not dry_run:
                carry_out()

    def _plan(self, name: str, live: Live) -> tuple[str, Callable[[], None]]:
        """What it takes to replace the machine, in words and as a function."""
        if any(instance.name == name for instance in live.of_kind(INSTANCE)):
            proposal = propose(self.build, self.secrets, self.compute)
            _require_no_master_change(proposal.changes)
            master = next(item for item in proposal.wanted if item.kind == INSTANCE and item.name == name)
            masters = (LiveMachine(self.compute, instance.body) for instance in live.of_kind(INSTANCE))
            if refusals := list(check_awaited_restore(live, masters, [Change("replace", master)])):
                raise InputError(*refusals)
            meanwhile = "the other two serve" if self.cluster.has_balancer else "the API is away"
            plan = f"drain and recreate the master {name} around its disk; {meanwhile} until it has booted"
            return plan, partial(self._replace_master, master)
        if live.of_kind(FORWARDING_RULE) and name in (master.resource_name for master in self.cluster.masters):
            changes = propose(self.build, self.secrets, self.compute).changes
            own = [c for c in changes if c.action == "create" and c.resource.made_for]
            own = [change for change in own if change.resource.group.resource_name == name]
            _require_no_master_change(change for change in changes if change not in own)
            disk = "with a blank disk" if any(change.resource.kind == DISK for change in own) else "around its disk"
            return f"make the master {name} again, {disk}", partial(self._bring_back, own)
        group, machine = _find_node(live, name, self.cluster.name)
        source = ", from its group's newer template" if machine.template != group.template else ""
        return f"drain and recreate {name}{source}", partial(self._replace_node, live, group, machine)

    def drainer(self) -> AbstractContextManager[Drainer]:
        self.server = self.server or write_kubeconfig(self.compute, self.cluster, self.secrets)
        return super().drainer()

    def _bring_back(self, changes: list[Change]) -> None:
        """Make one of three masters whose instance is gone."""
        self.apply(changes)
        self._await_master(changes[0].resource.group)
        record_passed_gate(self.compute, self.cluster, changes[0].resource.group)

    def _await_master(self, group: Group) -> None:
        name, release = group.resource_name, self.release_of(group)
        self.waiter.until_updated(name, release, self.digest_of(group))
        self.waiter.until_ready({name: release})

    def _replace_master(self, master: Resource) -> None:
        name = master.name
        if self.cluster.has_balancer:
            require_others_healthy(self, name)
        self.lock.require_held()
        # A master that does not answer is the likeliest to need replacing.
        with self.optional_drainer(f"{name} is not drained") as drainer:
            drainer.drain({name: self.compute.instance_id(name) or ""})
        self.apply([Change("replace", master)])
        self._await_master(master.group)
        with self.optional_drainer(f"if {name} is cordoned, run `kubectl uncordon {name}`") as drainer:
            drainer.reinstate(name)

    def _replace_node(self, live: Live, group: Resource, machine: Member) -> None:
        kube_env = kube_env_of(metadata_of(self.compute.get(group.template)["properties"]))
        with self.drainer() as drainer:
            Roller(self, live, drainer).recreate(group, [machine])
        self.waiter.until_settled(group, leaving=[machine])
        self.waiter.until_ready({machine.name: kube_env.release_id if kube_env else ""})
        if pool := self.cluster.node_groups.get(pool_of(self.cluster, live, group)):
            await_probes(self.compute, self.cluster, [pool], self.waiter.timeout, self.progress)


def _require_no_master_change(changes: Iterable[Change]) -> None:
    for change in changes:
        resource = change.resource
        if resource.kind in (INSTANCE, DISK) or (resource.made_for and resource.group.is_master):
            details = "; ".join(change.details) or f"up would {change.action} it"
            message = f"the {resource} differs from the spec ({details})"
            raise InputError(MASTER_FIRST.error(message, hint="run `trustygen up` first"))


def _find_node(live: Live, name: str, cluster: str) -> tuple[Resource, Member]:
    nodes = {machine.name: (live.ours[path], machine) for path, found in live.machines.items() for machine in found}
    if name not in nodes:
        names = [*nodes, *(instance.name for instance in live.of_kind(INSTANCE))]
        message = f"{cluster} has no machine {name!r} that `up` made"
        raise InputError(NOT_REPLACEABLE.error(message, hint=did_you_mean(name, names) or NOT_REPLACEABLE.cure))
    return nodes[name]
