"""Makes Compute Engine match the spec."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial

from trustygen.cluster.deploy.backup_request import withdraw_cluster_restore
from trustygen.cluster.deploy.master import retry_failed_update
from trustygen.cluster.deploy.rotation import advance_if_ready
from trustygen.cluster.deploy.stage import stage
from trustygen.cluster.deploy.versions import require_trustygen
from trustygen.cluster.fleet.access import write_kubeconfig
from trustygen.cluster.fleet.changes import Change, Rollout
from trustygen.cluster.fleet.data_safety import leaving_masters, protect_data_disks
from trustygen.cluster.fleet.deployed import record_running, record_update
from trustygen.cluster.fleet.first_bucket import ensure_bucket
from trustygen.cluster.fleet.kinds.disk import DISK, has_passed_gate, record_passed_gate
from trustygen.cluster.fleet.kinds.instance import INSTANCE
from trustygen.cluster.fleet.kinds.managed_group import MANAGED_GROUP, pool_of
from trustygen.cluster.fleet.kinds.template import TEMPLATE
from trustygen.cluster.fleet.master_rollout import is_public_rule, roll_masters
from trustygen.cluster.fleet.model import OptionalKind, Resource
from trustygen.cluster.fleet.operation import Operation
from trustygen.cluster.fleet.preflight import Preflight
from trustygen.cluster.fleet.probes import await_probes
from trustygen.cluster.fleet.proposal import Proposal, approve_unless_lossy, propose
from trustygen.cluster.fleet.rollout import Roller
from trustygen.cluster.fleet.secret_records import destroy_orphaned_versions, record_revision
from trustygen.cluster.fleet.selection import Selection
from trustygen.cluster.fleet.survey import is_gone
from trustygen.cluster.fleet.wanted import require_manageable
from trustygen.cluster.gce import iam
from trustygen.cluster.gce.compute import Compute, compute_for
from trustygen.cluster.gce.parallel import each
from trustygen.cluster.gce.storage_errors import BUCKET_NOT_FOUND, STORAGE_DENIED
from trustygen.cluster.kube.client import KubeError
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.secrets.projects import record_project
from trustygen.cluster.secrets.rotation import describe, is_unfinished
from trustygen.cluster.status.addons import await_addons
from trustygen.cluster.status.machine import MachineStatus
from trustygen.compiler.pipeline import Build
from trustygen.compiler.spec.groups import Group
from trustygen.errors import OperationError
from trustygen.progress import SILENT, Progress

_REACH_THE_API = (
    "nodes are drained through it: add this computer's address to gce.api_networks, or give --server a tunnel "
    "(docs/how-to/fleet.md); then run `trustygen up` again"
)


@dataclass(frozen=True)
class Options:
    wait: bool = True  # for every machine, at the end; an update waits for what it must either way
    timeout: float = 1200  # for each wait and each drain
    server: str | None = None  # where this computer reaches the API, such as a tunnel's end
    preflight: bool = True  # check quotas, images and permissions first
    selection: Selection = field(default_factory=Selection)


@dataclass(frozen=True)
class Outcome:
    api_server: str
    ready: int | None  # how many machines are ready; None if we did not wait


def up(
    build: Build,
    secrets: Secrets,
    *,
    approve: Callable[[Proposal], None] = approve_unless_lossy,
    options: Options | None = None,
    compute: Compute | None = None,
    progress: Progress = SILENT,
) -> Outcome:
    """Apply a build of all roles. `approve` sees the proposal before anything changes, and raises to refuse it."""
    cluster, options = build.cluster, options or Options()
    require_trustygen(cluster)
    require_manageable(cluster)
    run = _Up(build, secrets, compute or compute_for(cluster), options, progress)
    checks = Preflight(quotas=options.preflight, images=options.preflight, permissions=options.preflight)
    plan = partial(propose, build, secrets, run.compute, checks, options.selection)
    approve = ensure_bucket(run, plan, approve)
    with ExitStack() as stack:
        try:
            stack.enter_context(run.lock.held())
        except OperationError as error:
            if error.findings[0].code in (BUCKET_NOT_FOUND.name, STORAGE_DENIED.name):
                # This names the bucket's problem together with all others.
                propose(build, secrets, run.compute, replace(checks, bucket_permissions=True))
            raise
        with progress.task("comparing the spec with Compute Engine"):
            proposal = plan()
        approve(proposal)
        record_project(cluster, secrets)
        withdraw_cluster_restore(run.compute, cluster, progress)
        stage(build.bundles, progress=progress)
        outcome = run.carry_out(proposal)
        while proposal.rotation is not None and is_unfinished(cluster, run.secrets):
            outcome = run.carry_out_next_phase(proposal) or outcome
        # Last, so that an add-on that is refused holds up nothing else.
        await_addons(run.compute, run.master_statuses, options.timeout, progress)
        return outcome


class _Up(Operation):
    command = "up"

    def __init__(self, build: Build, secrets: Secrets, compute: Compute, options: Options, progress: Progress) -> None:
        super().__init__(build, secrets, compute, options.timeout, options.server, progress)
        self.options = options
        self.masters = self.cluster.masters if options.selection.pool is None else ()  # those that are waited for
        self.master_releases = {master.resource_name: self.release_of(master) for master in self.masters}
        self.master_statuses: list[MachineStatus] = []  # once they have been waited for

    def carry_out_next_phase(self, approved: Proposal) -> Outcome | None:
        """Take the secrets folder a phase further in a rotation, and then the machines, unless it has ended."""
        self.lock.require_held()
        before, self.secrets = self.secrets, advance_if_ready(self.compute, self.cluster, self.secrets)
        if self.secrets.revision == before.revision:
            return None
        if self.secrets.phase:
            self.progress.note(describe(self.secrets))
        proposal = propose(self.build, self.secrets, self.compute, selection=self.options.selection)
        approve_unless_lossy(proposal, approved.losses)
        return self.carry_out(proposal)

    def carry_out(self, proposal: Proposal) -> Outcome:
        self.proposal, self.masters_are_ready = proposal, False
        self.groups = [item for item in proposal.wanted if item.kind == MANAGED_GROUP]
        self.lagging = {name for lag in proposal.lags if lag.retried for name in lag.machines}
        self.has_run_before = bool(proposal.rollouts) or any(map(has_passed_gate, proposal.live.of_kind(DISK)))
        deletions = [change for change in proposal.changes if change.action == "delete"]
        others = [change for change in proposal.changes if change.action != "delete"]
        of_access = [change for change in others if isinstance(change.resource.kind, OptionalKind)]
        of_groups = [change for change in others if change.resource.kind == MANAGED_GROUP]
        rest = [change for change in others if change not in (*of_access, *of_groups)]

        if not self.proposal.is_empty:
            protect_data_disks(self.compute, self.proposal.live)
        self.apply(of_access)
        if of_access:
            self.waiter = replace(self.waiter, grants_settle_at=time.monotonic() + iam.PROPAGATION_SECONDS)
        self.lock.require_held()
        record_revision(self.compute, self.cluster, self.secrets)
        record_update(self.compute, self.build, self.proposal.live, self.masters)
        self._retry_masters()
        leaving = leaving_masters(deletions)
        if self.cluster.has_balancer:
            roll_masters(self, rest, self._await_master)
        elif leaving:
            deletions = self._shrink_masters(rest, deletions)
        else:
            self.apply(rest, deliver=self.has_run_before)  # a new cluster's pools need not wait for that
        server = write_kubeconfig(self.compute, self.cluster, self.secrets)
        # In a running cluster the master goes first: nodes may not be newer, and get their secrets from it.
        if of_groups and self.has_run_before:
            self._await_masters()
        self.apply(of_groups)
        for master in self.masters:
            self.deliver(master)
        self._retry_nodes()
        try:
            self._roll()
        except KubeError as error:
            if error.status is None:
                error.findings = tuple(replace(finding, hint=_REACH_THE_API) for finding in error.findings)
            raise
        self.apply(deletions)
        if leaving:
            with self.optional_drainer("the former masters stay listed until `kubectl delete node`") as drainer:
                drainer.delete_nodes([item.name for item in leaving if item.kind == INSTANCE])
        if not self.options.wait and proposal.rotation is None:
            return Outcome(server, None)
        statuses = self._await_all()
        destroy_orphaned_versions(self.compute, self.cluster)
        if self.has_run_before and not self.proposal.live.of_kind(INSTANCE):
            self._forget_former_nodes()
        pools = {item.group.pool: self.cluster.node_groups[str(item.group.pool)] for item in self.groups}
        await_probes(self.compute, self.cluster, pools.values(), self.options.timeout, self.progress)
        self.master_statuses = [statuses[name] for name in self.master_releases]
        return Outcome(server, len(statuses))

    def _shrink_masters(self, changes: list[Change], deletions: list[Change]) -> list[Change]:
        """Go back to one master, which removes the other members as it updates. Returns the deletions left."""
        # The external address goes back to the master. Nodes use the internal balancer until they are replaced.
        early = [change for change in deletions if is_public_rule(change)]
        self.apply(early)
        self.apply(changes)
        self._await_master(self.cluster.masters[0])
        return [change for change in deletions if change not in early]

    def _retry_masters(self) -> None:
        replaced = {change.resource.name for change in self.proposal.changes if change.action == "replace"}
        for master in self.masters:
            if master.name in self.lagging and master.resource_name not in replaced:
                self._retry(master.resource_name, master)

    def _retry_nodes(self) -> None:
        """Have nodes retry a failed update, one at a time. A node with an older template is left to the rollout."""
        for group in self.groups:
            for machine in self.proposal.live.machines.get(group.path, ()):
                if machine.name in self.lagging and machine.template == group.template:
                    self._await_masters()
                    self._retry(machine.name, group.group)
                    self.waiter.until_ready({machine.name: self.release_of(group.group)})

    def _retry(self, name: str, group: Group) -> None:
        self.lock.require_held()
        retry_failed_update(self.compute, name, self.release_of(group), self.digest_of(group), self.progress)

    def _roll(self) -> None:
        if not self.proposal.rollouts:
            self._finish_earlier_rollout()
            return
        self._await_masters()
        self.waiter.until_ready(self.master_releases)
        live, wanted = self.proposal.live, {group.path for group in self.groups}
        pools = {rollout.pool for rollout in self.proposal.rollouts}
        removed = [
            group
            for group in live.of_kind(MANAGED_GROUP)
            if group.path not in wanted and pool_of(self.cluster, live, group) in pools
        ]
        with self.drainer() as drainer:
            roller = Roller(self, live, drainer)
            # One group at a time, so that a bad release stops at its first machine.
            for rollout in self.proposal.rollouts:
                self._roll_pool(roller, rollout)
            if removed:
                self._await_all()  # their pods need somewhere to go
            for group in removed:
                roller.shrink(group, 0)
            if any(rollout.drains for rollout in self.proposal.rollouts):
                drainer.finish(self.compute.instance_id)

    def _roll_pool(self, roller: Roller, rollout: Rollout) -> None:
        groups = [group for group in self.groups if group.group.pool == rollout.pool]
        if rollout.removed:  # machines that move to another zone arrive there first
            for group in filter(self._grows, groups):
                roller.settle(group, self.release_of(group.group))
        for group in groups:
            release = self.release_of(group.group)
            if not rollout.updated:
                roller.roll(group, release)
                continue
            if rollout.removed:
                roller.shrink_to_spec(group)
            roller.update_in_place(group, release, self.digest_of(group.group))

    def _grows(self, group: Resource) -> bool:
        return bool(group.body["targetSize"] > len(self.proposal.live.machines.get(group.path, ())))

    def _finish_earlier_rollout(self) -> None:
        """Uncordon Nodes after an interrupted rollout, which shows in an unused template: those are deleted last."""
        deleted = {change.resource.kind for change in self.proposal.changes if change.action == "delete"}
        if self.has_run_before and TEMPLATE in deleted:
            each(self.waiter.until_settled, self.groups)
            advice = "if a rollout was interrupted, look for cordoned nodes with `kubectl get nodes`"
            with self.optional_drainer(advice) as drainer:
                drainer.finish(self.compute.instance_id)

    def _await_masters(self) -> None:
        """Wait for the masters' gates only: a master's Node may need a pod network that needs the pools."""
        if self.masters_are_ready:
            return
        if len(self.masters) > 1:
            self.waiter.until_masters_ready(self.master_releases)
        for master in self.masters:
            self._await_master(master)
        self.masters_are_ready = True

    def _await_master(self, master: Group) -> None:
        self.waiter.until_updated(master.resource_name, self.release_of(master), self.digest_of(master))
        self.lock.require_held()
        record_passed_gate(self.compute, self.cluster, master)
        record_running(self.compute, self.build, master)

    def _forget_former_nodes(self) -> None:
        """Delete the Node objects of machines that `down` deleted. No cloud controller removes them."""
        listed = {instance["name"] for instance in self.compute.instances(fields="name")}
        with self.optional_drainer("the nodes from before `down` stay listed until `kubectl delete node`") as drainer:
            drainer.delete_orphaned_nodes(lambda name: name not in listed and is_gone(self.compute, name))

    def _await_all(self) -> dict[str, MachineStatus]:
        # Groups first: a lack of quota shows at once, and the master takes minutes.
        with self.progress.task("waiting for the pools to have their machines"):
            pools = each(lambda group: (self.release_of(group.group), self.waiter.until_settled(group)), self.groups)
        self._await_masters()
        nodes = {machine.name: release for release, machines in pools for machine in machines}
        return self.waiter.until_ready(self.master_releases | nodes)
