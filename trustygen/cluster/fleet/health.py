"""The work behind `trustygen status`: the machines' reports, and the pools' creation errors and health probes."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

from trustygen.cluster.fleet.probes import await_probes, check_probes
from trustygen.cluster.status.addons import addon_failures
from trustygen.cluster.status.discover import Inventory, creation_failures
from trustygen.cluster.status.display import ChangePrinter
from trustygen.cluster.status.machine import UNKNOWN, MachineStatus, quota_findings
from trustygen.cluster.status.target import Target
from trustygen.cluster.status.wait import findings_of, look_at_each, wait_for_machines
from trustygen.compiler.spec.groups import Group
from trustygen.errors import OperationError
from trustygen.findings import Finding, has_errors
from trustygen.progress import Progress


@dataclass
class Health:
    """What has been seen of a cluster's machines. It stays valid if `observe` raises."""

    target: Target
    inventory: Inventory
    pools: list[Group]
    progress: Progress
    machines: dict[str, MachineStatus] = field(default_factory=dict)
    pool_errors: list[Finding] = field(default_factory=list)
    request_errors: list[Finding] = field(default_factory=list)

    def observe(self, *, wait: bool, timeout: float) -> None:
        """Read every machine's status. With `wait`, follow them until all are ready or one has failed."""
        compute, cluster, inventory = self.target.compute, self.target.cluster, self.inventory
        wait = wait and not (inventory.missing or inventory.unknown)
        started = time.monotonic()
        try:
            if self.pools:
                patience = timeout if wait else 0
                self.pool_errors += creation_failures(compute, cluster, patience, without=inventory.unreachable)
            if wait and not self.pool_errors:
                self._wait(started, timeout)
            else:
                self.machines |= look_at_each(compute, inventory.names)
                self.pool_errors += check_probes(compute, cluster, self.pools, inventory.unreachable).blocked
        except OperationError as error:  # the machines that can still be asked are shown beside it
            self.request_errors += error.findings
            self.machines |= look_at_each(compute, inventory.names)
        finally:
            self.machines |= {status.name: status for status in (*inventory.unknown, *inventory.missing)}

    def _wait(self, started: float, timeout: float) -> None:
        target, note_change = self.target, ChangePrinter(self.progress.note)

        def remaining() -> float:
            return max(0, timeout - int(time.monotonic() - started))

        def follow(status: MachineStatus) -> None:
            self.machines[status.name] = status
            note_change(status)

        self.machines |= wait_for_machines(
            target.compute, self.inventory.names, timeout=remaining(), on_change=follow, interval=target.poll_seconds
        )
        if self.pools:
            await_probes(target.compute, target.cluster, self.pools, remaining(), self.progress)

    @property
    def findings(self) -> list[Finding]:
        """The findings about the cluster itself, without `request_errors`."""
        statuses = self.machines.values()
        return [*self.pool_errors, *findings_of(statuses), *quota_findings(statuses), *addon_failures(statuses)]

    @property
    def has_failed(self) -> bool:
        statuses = self.machines.values()
        has_others = has_errors([*quota_findings(statuses), *addon_failures(statuses)])
        return bool(self.pool_errors) or has_others or any(status.outcome == "failed" for status in statuses)

    @property
    def is_incomplete(self) -> bool:
        return bool(self.request_errors) or any(status.state == UNKNOWN for status in self.machines.values())
