"""Restores a backup onto the running master, or onto one that is made for it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial

from trustygen.agent.backup import request as protocol
from trustygen.agent.backup.history import Entry
from trustygen.agent.datastore import etcd
from trustygen.cluster.backup.catalog import Catalog
from trustygen.cluster.backup.requests import RequestStillRunning, await_answer
from trustygen.cluster.deploy.backup_request import Request, remove_restore_mark
from trustygen.cluster.deploy.master import LiveMachine, find_master_of
from trustygen.cluster.deploy.stage import stage
from trustygen.cluster.deploy.versions import require_trustygen
from trustygen.cluster.fleet.changes import Change
from trustygen.cluster.fleet.data_safety import protect_data_disks
from trustygen.cluster.fleet.kinds.disk import DISK, RESTORE_LABEL
from trustygen.cluster.fleet.kinds.instance import INSTANCE
from trustygen.cluster.fleet.operation import Operation
from trustygen.cluster.fleet.preflight import Preflight
from trustygen.cluster.fleet.proposal import Proposal, approve_unless_lossy, propose
from trustygen.cluster.fleet.survey import is_gone
from trustygen.cluster.fleet.up import Options, up
from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.status import machine_codes
from trustygen.cluster.status.discover import find_master_name
from trustygen.cluster.status.wait import wait_for_machines
from trustygen.compiler.layout import MASTER_DISK_DEVICE_NAME
from trustygen.compiler.pipeline import Build
from trustygen.errors import TrustygenError
from trustygen.findings import Finding
from trustygen.progress import Progress

_ETCD_MANIFESTS = (etcd.MANIFEST, etcd.HELD_MANIFEST)


@dataclass(frozen=True)
class Intent:
    """What a restore is about to do."""

    backup: Entry
    proposal: Proposal | None  # what `up` would do, if the master has to be made or mended first
    warnings: tuple[Finding, ...]


class Restorer(Operation):
    command = "backup restore"

    def __init__(
        self, build: Build, secrets: Secrets, compute: Compute, catalog: Catalog, options: Options, progress: Progress
    ) -> None:
        super().__init__(build, secrets, compute, options.timeout, options.server, progress)
        self.catalog, self.options = catalog, options

    def restore(self, name: str, approve: Callable[[Intent], None], *, dry_run: bool = False) -> list[Finding]:
        """Restore a backup, and return the later warnings.

        `approve` raises to refuse, and nothing changes before it.
        """
        cluster = self.cluster
        require_trustygen(cluster)
        with nullcontext() if dry_run else self.lock.held():
            # Of three, the first restores. The others then give up their data, and join it.
            master, *others = (find_master_of(self.compute, cluster, group) for group in cluster.masters)
            intent = self._intent(self.catalog.choose(name), master, others)
            approve(intent)
            if dry_run:
                return []
            backup = intent.backup
            request = Request(protocol.RESTORE, backup.id.text, intent.proposal is not None, project=backup.project)
            instance = master.name if master else cluster.masters[0].resource_name
            self.lock.require_held()
            try:
                if master:
                    request.send(self.compute, instance)
                if intent.proposal:
                    self._make_master(intent.proposal, request)
                answer = await_answer(request, self.compute, instance, self.options.timeout, self.progress)
            except RequestStillRunning:
                raise
            except Exception:
                with suppress(TrustygenError):  # then the next command withdraws it, or it expires
                    request.withdraw(self.compute, instance)
                raise
            self._await_masters(instance)
        if request.rebuilds:
            again = partial(approve_unless_lossy, accepted=intent.proposal.losses if intent.proposal else ())
            build, options = self.build, self.options
            up(build, self.secrets, approve=again, options=options, compute=self.compute, progress=self.progress)
        # The backup lists machines that have gone since, and no cloud controller removes them.
        with self.optional_drainer("nodes that have gone since the backup stay until `kubectl delete node`") as drainer:
            drainer.delete_orphaned_nodes(lambda name: is_gone(self.compute, name))
        # Last: they tell the next run that this one was interrupted.
        request.withdraw(self.compute, instance)
        remove_restore_mark(self.compute, instance)
        code = machine_codes.known(answer.code)
        return [code.warning(answer.message, hint=code.cure)] if answer.code else []

    def _intent(self, backup: Entry, master: LiveMachine | None, others: list[LiveMachine | None]) -> Intent:
        cluster = self.cluster
        if master:
            master.check_secrets(self.secrets)
        if master and all(other and _can_take_restore(other) for other in (master, *others)):
            # It checks the version of etcd itself, as it may run another than the spec's.
            version = master.version or cluster.kubernetes
            return Intent(backup, None, tuple(self.catalog.check(backup, self.secrets, version, None, self.progress)))
        files = (file for bundle in self.build.bundles if bundle.role == "master" for file in bundle.files)
        image = etcd.image_in(next((file.content for file in files if file.path in _ETCD_MANIFESTS), None))
        warnings = self.catalog.check(backup, self.secrets, cluster.kubernetes, etcd.image_minor(image), self.progress)
        with self.progress.task("comparing the spec with Compute Engine"):
            checks = Preflight(quotas=self.options.preflight, permissions=self.options.preflight, lost_data=False)
            proposal = propose(self.build, self.secrets, self.compute, checks=checks)
        return Intent(backup, proposal, (*warnings, *proposal.warnings))

    def _make_master(self, proposal: Proposal, request: Request) -> None:
        """Create the master with the request, so that nodes never see an empty cluster and stop their pods."""

        def with_request(change: Change) -> Change:
            if change.resource.kind == DISK and change.action == "create":
                return replace(change, resource=change.resource.with_labels({RESTORE_LABEL: "true"}))
            if change.resource.kind != INSTANCE or change.resource.group != self.cluster.masters[0]:
                return change
            return replace(change, resource=change.resource.with_metadata(request.metadata))

        stage(self.build.bundles, progress=self.progress)
        protect_data_disks(self.compute, proposal.live)
        needed = (c for c in proposal.changes if c.action != "delete" and c.resource.kind.rank <= INSTANCE.rank)
        self.apply(map(with_request, needed))

    def _await_masters(self, master: str) -> None:
        with self.progress.task(f"waiting for {master}"):
            # On whatever release it runs; and a failure from before the restore takes a moment to clear.
            wait_for_machines(self.compute, [master], timeout=self.options.timeout, releases={}, fail_fast=False)
        if self.cluster.has_balancer:
            names = (find_master_name(self.compute, self.cluster, group) for group in self.cluster.masters)
            self.waiter.until_masters_ready(dict.fromkeys(filter(None, names)))


def _can_take_restore(master: LiveMachine) -> bool:
    has_disk = any(disk.get("deviceName") == MASTER_DISK_DEVICE_NAME for disk in master.instance.get("disks", ()))
    earlier = Request.read(master.metadata)
    is_half_made = protocol.MADE_FOR_KEY in master.metadata or (earlier and earlier.rebuilds)
    return master.is_running and has_disk and not is_half_made
