"""Make Compute Engine match the spec."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from trustygen.deploy.scrub import scrub
from trustygen.deploy.stage import stage
from trustygen.deploy.versions import require_trustygen
from trustygen.fleet.access import connect, write_kubeconfig
from trustygen.fleet.apply import Applier
from trustygen.fleet.drain import Drainer
from trustygen.fleet.lock import Lock
from trustygen.fleet.model import GROUP, INSTANCE, VERSION_LABEL, proven_labels
from trustygen.fleet.proposal import Proposal, propose
from trustygen.fleet.resources import master_disk_path, require_manageable
from trustygen.fleet.rollout import Roller
from trustygen.fleet.waiting import Waiter
from trustygen.gce.compute import Compute, compute_for
from trustygen.gce.parallel import each
from trustygen.gce.storage import Storage
from trustygen.kube.client import KubeError
from trustygen.layout import master_instance_name
from trustygen.pipeline import Build
from trustygen.progress import SILENT, Progress
from trustygen.secrets.model import Secrets
from trustygen.secrets.store import mark_rolled_out

_REACH_THE_API = (
    "nodes are drained through it: add this computer's address to gce.api_networks, or give --server a tunnel "
    "(docs/fleet.md); then run `trustygen up` again"
)


@dataclass(frozen=True)
class Options:
    wait: bool = True  # for every machine, at the end; an update waits for what it must either way
    timeout: float = 1200  # for each wait and each drain
    server: str | None = None  # where this computer reaches the API, such as a tunnel's end
    storage_endpoint: str | None = None


@dataclass(frozen=True)
class Outcome:
    api_server: str
    ready: int | None  # how many machines passed their gates; None if we did not wait


def up(
    build: Build,
    secrets: Secrets,
    *,
    approve: Callable[[Proposal], None] = lambda proposal: None,
    options: Options | None = None,
    compute: Compute | None = None,
    progress: Progress = SILENT,
) -> Outcome:
    """`build` is of all roles. `approve` sees the proposal before anything changes, and raises to refuse it."""
    cluster, options = build.cluster, options or Options()
    require_trustygen(cluster)
    require_manageable(cluster)
    compute = compute or compute_for(cluster)
    with Lock(Storage(cluster.gce.bucket or "", options.storage_endpoint), cluster.name, "up").held() as lock:
        with progress.task("comparing the spec with Compute Engine"):
            proposal = propose(build, secrets, compute, options.storage_endpoint)
        approve(proposal)
        stage(build.bundles, endpoint=options.storage_endpoint, progress=progress)
        return _Run(build, secrets, proposal, options, compute, lock, progress).carry_out()


class _Run:
    def __init__(
        self,
        build: Build,
        secrets: Secrets,
        proposal: Proposal,
        options: Options,
        compute: Compute,
        lock: Lock,
        progress: Progress,
    ) -> None:
        self.cluster, self.secrets, self.proposal, self.options = build.cluster, secrets, proposal, options
        self.compute, self.lock, self.progress = compute, lock, progress
        self.releases = {bundle.pool: bundle.release_id for bundle in build.bundles}
        self.groups = {resource.pool: resource for resource in proposal.wanted if resource.kind == GROUP}
        self.applier = Applier(compute, self.cluster, lock, progress, secrets.metadata_value("master"))
        self.waiter = Waiter(compute, options.timeout, progress)
        self.master_is_ready = False

    def carry_out(self) -> Outcome:
        deletions = [change for change in self.proposal.changes if change.action == "delete"]
        others = [change for change in self.proposal.changes if change.action != "delete"]
        of_groups = [change for change in others if change.resource.kind == GROUP]

        self.applier.apply(change for change in others if change.resource.kind != GROUP)
        server = write_kubeconfig(self.compute, self.cluster, self.secrets)
        # In a running cluster the master goes first: nodes may not be newer, and need it to know a new join token.
        if of_groups and self._has_run_before():
            self._await_master()
        self.applier.apply(of_groups)
        try:
            self._roll(self.options.server or server)
        except KubeError as error:
            if error.status is None:
                error.findings = tuple(replace(finding, hint=_REACH_THE_API) for finding in error.findings)
            raise
        self.applier.apply(deletions)
        if not self.options.wait:
            return Outcome(server, None)
        ready = self._await_all()
        if self._has_run_before() and not self.proposal.live.of_kind(INSTANCE):
            self._forget_former_nodes(self.options.server or server)
        mark_rolled_out(self.cluster, self.secrets)
        return Outcome(server, ready)

    def _has_run_before(self) -> bool:
        disk = self.proposal.live.ours.get(master_disk_path(self.cluster))
        has_passed = disk is not None and VERSION_LABEL in disk.body.get("labels", {})
        return has_passed or bool(self.proposal.rollouts)

    def _roll(self, server: str) -> None:
        live = self.proposal.live
        removed = [
            group for group in live.of_kind(GROUP) if group.pool not in self.groups and live.machines[group.path]
        ]
        if not (self.proposal.rollouts or removed):
            return
        self._await_master()
        with connect(self.secrets, server) as kube:
            drainer = Drainer(kube, self.cluster.kubernetes, self.options.timeout, self.progress)
            roller = Roller(self.compute, drainer, self.waiter, self.lock, self.progress)
            # One pool at a time, so that a bad release stops at its first machine.
            for rollout in self.proposal.rollouts:
                roller.roll(self.groups[rollout.pool], self.cluster.pools[rollout.pool], self.releases[rollout.pool])
            if removed:
                self._await_all()  # their pods need somewhere to go
            for group in removed:
                roller.empty(group)

    def _await_master(self) -> None:
        if self.master_is_ready:
            return
        name = master_instance_name(self.cluster.name)
        self.waiter.master(name, self.releases[None], self.secrets.metadata_value("master"))
        self.master_is_ready = True
        self.lock.require_held()
        self._label_disk()
        scrub(self.compute, self.cluster, self.secrets, progress=self.progress)

    def _label_disk(self) -> None:
        """So that a later master is held to the same version and range."""
        path = master_disk_path(self.cluster)
        disk = self.compute.get(path)
        labels = disk.get("labels", {}) | proven_labels(self.cluster)
        if labels != disk.get("labels"):
            body = {"labels": labels, "labelFingerprint": disk["labelFingerprint"]}
            self.compute.change("POST", f"{path}/setLabels", body)

    def _forget_former_nodes(self, server: str) -> None:
        """The disk that `down` kept still lists the nodes that it deleted, and no cloud controller removes them."""
        try:
            with connect(self.secrets, server) as kube:
                drainer = Drainer(kube, self.cluster.kubernetes, self.options.timeout, self.progress)
                drainer.forget(lambda name: self.compute.find_instance(name) is None)
        except KubeError as error:
            self.progress.note(f"the nodes from before `down` stay listed until `kubectl delete node`: {error}")

    def _await_all(self) -> int:
        # Groups first: a lack of quota shows at once, and the master takes minutes.
        with self.progress.task("waiting for the pools to have their machines"):
            pools = each(lambda group: (group.pool, self.waiter.group(group)), self.groups.values())
        self._await_master()
        nodes = {machine["name"]: self.releases[pool] for pool, machines in pools for machine in machines}
        self.waiter.gates(nodes)
        return 1 + len(nodes)
