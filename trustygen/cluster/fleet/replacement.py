"""Drains and recreates one machine."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass

from trustygen.cluster.deploy.scrub import scrub
from trustygen.cluster.deploy.versions import require_trustygen
from trustygen.cluster.fleet.access import open_drainer, write_kubeconfig
from trustygen.cluster.fleet.apply import Applier
from trustygen.cluster.fleet.changes import Change
from trustygen.cluster.fleet.drain import Drainer
from trustygen.cluster.fleet.kinds.disk import DISK, record_passed_gate
from trustygen.cluster.fleet.kinds.forwarding_rule import FORWARDING_RULE
from trustygen.cluster.fleet.kinds.instance import INSTANCE
from trustygen.cluster.fleet.kinds.template import template_of_group
from trustygen.cluster.fleet.lock import Lock
from trustygen.cluster.fleet.master_rollout import require_others_healthy
from trustygen.cluster.fleet.model import Live, Resource, Session
from trustygen.cluster.fleet.proposal import propose
from trustygen.cluster.fleet.rollout import Roller
from trustygen.cluster.fleet.selection import MASTER_FIRST
from trustygen.cluster.fleet.survey import survey
from trustygen.cluster.fleet.waiting import Waiter
from trustygen.cluster.fleet.wanted import require_manageable
from trustygen.cluster.gce.compute import Compute, metadata_of
from trustygen.cluster.gce.machine_metadata import kube_env_of
from trustygen.cluster.gce.managed_groups import template_of
from trustygen.cluster.gce.storage import Storage
from trustygen.cluster.gce.transport import Json
from trustygen.cluster.kube.client import KubeError
from trustygen.cluster.secrets.model import Secrets
from trustygen.compiler.pipeline import Build
from trustygen.compiler.spec.groups import Group
from trustygen.errors import InputError
from trustygen.findings import Code, did_you_mean
from trustygen.progress import Progress

NOT_REPLACEABLE = Code(
    "not-replaceable",
    cause="The name is not that of a master or a node that up made for this cluster.",
    cure="Choose a name that `trustygen status` shows. up recreates a master that is gone.",
)


@dataclass(frozen=True)
class Replacer:
    """Replaces machines. `build` is of all roles. `server` is where the API is, if not at its usual address."""

    build: Build
    secrets: Secrets
    compute: Compute
    timeout: float
    server: str | None
    progress: Progress

    def replace(self, name: str, approve: Callable[[str], None], *, dry_run: bool = False) -> None:
        """Replace a machine. `approve` is told what will happen before anything changes, and raises to refuse it."""
        cluster = self.build.cluster
        require_trustygen(cluster)
        require_manageable(cluster)
        lock = Lock(Storage(cluster.gce.bucket or ""), cluster.name, "replace", cluster.gce.project)
        with ExitStack() as stack:
            if not dry_run:
                stack.enter_context(lock.held())
            live = survey(self.compute, cluster)
            if any(instance.name == name for instance in live.of_kind(INSTANCE)):
                master = self._wanted_master(name)
                meanwhile = "the other two serve" if cluster.has_balancer else "the API is away"
                approve(f"drain and recreate the master {name} around its disk; {meanwhile} until it has booted")
                if not dry_run:
                    if cluster.has_balancer:
                        require_others_healthy(cluster, self._waiter, name)
                    self._replace_master(master, self._drainer(stack), lock)
            elif live.of_kind(FORWARDING_RULE) and name in (master.resource_name for master in cluster.masters):
                self._bring_back(name, approve, None if dry_run else lock)
            else:
                group, machine = _find_node(live, name, cluster.name)
                is_behind = template_of(machine) != template_of_group(group)
                approve(f"drain and recreate {name}" + (", from its group's newer template" if is_behind else ""))
                if not dry_run:
                    self._replace_node(live, group, machine, self._drainer(stack), lock)

    @property
    def _waiter(self) -> Waiter:
        return Waiter(self.compute, self.timeout, self.progress)

    def _drainer(self, stack: ExitStack) -> Drainer:
        cluster = self.build.cluster
        server = self.server or write_kubeconfig(self.compute, cluster, self.secrets)
        return stack.enter_context(open_drainer(cluster, self.secrets, server, self.timeout, self.progress))

    def _bring_back(self, name: str, approve: Callable[[str], None], lock: Lock | None) -> None:
        """Make one of three masters whose instance is gone. Without a lock, it is a dry run."""
        changes = propose(self.build, self.secrets, self.compute).changes
        own = [c for c in changes if c.action == "create" and c.resource.made_for]
        own = [change for change in own if change.resource.group.resource_name == name]
        _require_no_master_change(change for change in changes if change not in own)
        is_blank = any(change.resource.kind == DISK for change in own)
        approve(f"make the master {name} again, " + ("with a blank disk" if is_blank else "around its disk"))
        if lock:
            cluster, group = self.build.cluster, own[0].resource.group
            Applier(Session(self.compute, cluster, self.secrets), lock, self.progress).apply(own)
            self._await_master(group)
            record_passed_gate(self.compute, cluster, group)

    def _await_master(self, group: Group) -> None:
        cluster, name = self.build.cluster, group.resource_name
        release = next(bundle.release_id for bundle in self.build.bundles if bundle.name == group.name)
        self._waiter.updated(name, release, self.secrets.metadata_value(cluster, group))
        scrub(self.compute, cluster, self.secrets, instance=name, progress=self.progress)
        self._waiter.ready({name: release})

    def _wanted_master(self, name: str) -> Resource:
        proposal = propose(self.build, self.secrets, self.compute)
        _require_no_master_change(proposal.changes)
        return next(resource for resource in proposal.wanted if resource.kind == INSTANCE and resource.name == name)

    def _replace_master(self, master: Resource, drainer: Drainer, lock: Lock) -> None:
        cluster, name = self.build.cluster, master.name
        lock.require_held()
        try:
            drainer.drain({name: self.compute.instance_id(name) or ""})
        except KubeError as error:  # a master that does not answer is the likeliest to need this
            self.progress.note(f"{name} is not drained: {error}")
        Applier(Session(self.compute, cluster, self.secrets), lock, self.progress).apply([Change("replace", master)])
        self._await_master(master.group)
        try:
            drainer.reinstate(name)
        except KubeError as error:
            self.progress.note(f"if {name} is cordoned, run `kubectl uncordon {name}`: {error}")

    def _replace_node(self, live: Live, group: Resource, machine: Json, drainer: Drainer, lock: Lock) -> None:
        roller = Roller(self.build.cluster, live, self.compute, drainer, self._waiter, lock, self.progress)
        template = self.compute.get(template_of_group(group))
        kube_env = kube_env_of(metadata_of(template["properties"]))
        roller.recreate(group, [machine])
        self._waiter.group(group, leaving=[machine])
        self._waiter.ready({machine["name"]: kube_env.release_id if kube_env else ""})


def _require_no_master_change(changes: Iterable[Change]) -> None:
    for change in changes:
        resource = change.resource
        if resource.kind in (INSTANCE, DISK) or (resource.made_for and resource.group.is_master):
            details = "; ".join(change.details) or f"up would {change.action} it"
            message = f"the {resource} differs from the spec ({details})"
            raise InputError(MASTER_FIRST.error(message, hint="run `trustygen up` first"))


def _find_node(live: Live, name: str, cluster: str) -> tuple[Resource, Json]:
    nodes = {machine["name"]: (live.ours[path], machine) for path, found in live.machines.items() for machine in found}
    if name not in nodes:
        names = [*nodes, *(instance.name for instance in live.of_kind(INSTANCE))]
        message = f"{cluster} has no machine {name!r} that `up` made"
        raise InputError(NOT_REPLACEABLE.error(message, hint=did_you_mean(name, names) or NOT_REPLACEABLE.cure))
    return nodes[name]
