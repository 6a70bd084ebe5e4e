"""Waits for groups to have their machines, and for machines to be ready."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from trustygen.cluster.deploy.delivery import deliver
from trustygen.cluster.fleet.model import Resource
from trustygen.cluster.fleet.survey import machines_of
from trustygen.cluster.gce import managed_groups
from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.managed_groups import Member
from trustygen.cluster.status.display import ChangePrinter
from trustygen.cluster.status.machine import MachineStatus, look_at
from trustygen.cluster.status.machine_codes import (
    AWAITING_GRANT,
    ETCD_CANNOT_JOIN,
    ETCD_NO_QUORUM,
    SECRETS_MISSING,
    WAIT_TIMED_OUT,
)
from trustygen.cluster.status.wait import findings_of, look_at_all, wait_for_machines
from trustygen.errors import DeadlineError, MachineError
from trustygen.findings import Code
from trustygen.progress import Progress
from trustygen.waiting import polls, retry

GROUP_TIMEOUT = Code(
    "group-timeout",
    cause="A managed group had not finished creating or replacing its machines when time ran out.",
    cure="See `gcloud compute instance-groups managed list-errors`, then run up again.",
)
SECRETS_TIMEOUT = Code(
    "secrets-timeout",
    cause="A machine had not published its key, or reported storing its secrets, when time ran out.",
    cure="Run `trustygen status`, and `trustygen logs` for that machine.",
)

# How long a failure may still be about the secrets that were there before.
SECRETS_GRACE_SECONDS = 45.0
# How long masters may still lack a quorum once all of them are up.
QUORUM_GRACE_SECONDS = 90.0


@dataclass(frozen=True)
class Waiter:
    compute: Compute
    timeout: float  # for each wait
    progress: Progress
    grants_settle_at: float = 0  # until this monotonic time, a machine may be refused what it was just granted

    def until_ready(
        self, releases: Mapping[str, str], earlier_boots: Collection[str] = (), *, gate_only: bool = False
    ) -> dict[str, MachineStatus]:
        """Wait until each machine has passed its gate on its release and, unless `gate_only`, is a Ready Node."""
        wait = partial(
            wait_for_machines,
            self.compute,
            releases,
            timeout=self.timeout,
            releases=releases,
            earlier_boots=earlier_boots,
            on_change=ChangePrinter(self.progress.note),
            gate_only=gate_only,
        )
        return retry(
            wait, MachineError, lambda error: any(self._awaits_grant(f.code) for f in error.findings), longest_pause=3
        )

    def _awaits_grant(self, code: str | None) -> bool:
        return code in AWAITING_GRANT and time.monotonic() < self.grants_settle_at

    def until_delivered(self, name: str, release: str, value: str, earlier_boots: Collection[str] = ()) -> None:
        """Seal a master's secrets to its key, as soon as it has published one."""
        if deliver(self.compute, name, value):
            return
        with self.progress.task(f"waiting for {name} to boot and publish its key"):
            for _ in polls(self.timeout, 1):
                status = look_at(self.compute, name, release, earlier_boots).at_gate
                if deliver(self.compute, name, value):
                    return
                is_curable = status.code == SECRETS_MISSING.name or self._awaits_grant(status.code)
                if status.outcome == "failed" and not is_curable:
                    raise MachineError(*findings_of([status]))
        message = f"{name} has printed no key on its console after {self.timeout:g} s ({status.doing})"
        raise DeadlineError(SECRETS_TIMEOUT.error(message, hint="run `trustygen status`, then this again"))

    def until_updated(self, name: str, release: str, digest: str, earlier_boots: Collection[str] = ()) -> None:
        """Wait until a machine has these secrets, and has passed its gate on this release."""
        with self.progress.task(f"waiting for {name}"):
            for waited in polls(self.timeout):
                status = look_at(self.compute, name, release, earlier_boots).at_gate
                if status.report and status.report.secrets_sha256 == digest:
                    break
                may_be_mended = status.report and waited < min(SECRETS_GRACE_SECONDS, self.timeout)
                if status.outcome == "failed" and not (may_be_mended or self._awaits_grant(status.code)):
                    break
            else:
                message = f"{name} has not stored its secrets after {self.timeout:g} s ({status.doing})"
                raise DeadlineError(SECRETS_TIMEOUT.error(message, hint="run `trustygen status`"))
        self.until_ready({name: release}, earlier_boots, gate_only=True)

    def until_masters_ready(self, releases: Mapping[str, str | None]) -> None:
        """Wait until these masters pass their gates in one etcd. None is blamed for a quorum while another boots."""
        booted_at = 0.0
        for waited, statuses in self._poll_gates(releases):
            clusters = {status.report and status.report.etcd and status.report.etcd.cluster for status in statuses}
            unready = [status for status in statuses if status.outcome != "ready"]
            if not unready and len(clusters) == 1:
                return
            if any(status.outcome == "pending" for status in statuses):
                booted_at = waited
            if failed := [s for s in unready if self.is_final(s, waited - booted_at if _lacks_peers(s) else waited)]:
                raise MachineError(*findings_of(failed))
        doing = "; ".join(f"{s.name}: {s.doing}" for s in unready) or "they are not members of one etcd"
        message = f"the masters are not ready after {self.timeout:g} s ({doing})"
        raise DeadlineError(WAIT_TIMED_OUT.error(message, hint=WAIT_TIMED_OUT.cure))

    def until_installed(self, releases: Mapping[str, str | None]) -> None:
        """Wait until these masters lack nothing but a place in etcd."""
        for waited, statuses in self._poll_gates(releases):
            behind = [status for status in statuses if status.outcome != "ready" and not _awaits_etcd(status)]
            if not behind:
                return
            if failed := [status for status in behind if self.is_final(status, waited)]:
                raise MachineError(*findings_of(failed))
        message = f"{behind[0].name} has not installed after {self.timeout:g} s ({behind[0].doing})"
        raise DeadlineError(WAIT_TIMED_OUT.error(message, hint=WAIT_TIMED_OUT.cure))

    def _poll_gates(self, releases: Mapping[str, str | None]) -> Iterator[tuple[float, list[MachineStatus]]]:
        """Yield the seconds waited and each machine's status at its gate, and show what changes."""
        show = ChangePrinter(self.progress.note)
        for waited in self.compute.report_polls(self.timeout):
            statuses = [status.at_gate for status in look_at_all(self.compute, releases, releases).values()]
            for status in statuses:
                show(status)
            yield waited, statuses

    def is_final(self, master: MachineStatus, waited: float) -> bool:
        """Whether it has failed, and neither new secrets nor the other masters can still be about to mend that."""
        is_of_others = _lacks_peers(master) or master.awaits_cluster
        grace = QUORUM_GRACE_SECONDS if is_of_others else SECRETS_GRACE_SECONDS if master.report else 0
        has_lasted = waited >= min(grace, self.timeout)
        return master.outcome == "failed" and has_lasted and not self._awaits_grant(master.code)

    def until_gone(self, instances: Mapping[str, str]) -> None:
        """Wait until none of these instances (ids by name) exists."""
        for _ in polls(self.timeout):
            if not (remaining := [name for name in instances if self.compute.instance_id(name) == instances[name]]):
                return
        message = f"after {self.timeout:g} s, the group has not deleted {', '.join(remaining[:5])}"
        raise DeadlineError(GROUP_TIMEOUT.error(message, hint="run `trustygen up` again to go on"))

    def until_settled(self, group: Resource, leaving: Collection[Member] = ()) -> list[Member]:
        """The group's machines, once those of its template are running and those in `leaving` are no more."""
        old = {(machine.name, machine.id, machine.template) for machine in leaving}
        old_ids = {machine.id for machine in leaving if machine.id}
        failing_since: float | None = None
        for waited in polls(self.timeout):
            machines = machines_of(self.compute, group)
            current = [machine for machine in machines if machine.template == group.template]
            busy = [machine for machine in current if not machine.is_settled]
            if errors := managed_groups.creation_errors(f"the group {group.name}", current):
                if failing_since is None:
                    failing_since = waited
                    self.progress.note(f"{errors[0]}; the group tries again")
                is_overdue = waited >= min(self.timeout, failing_since + managed_groups.RETRY_SECONDS)
                if lasting := [error for error in errors if is_overdue or not managed_groups.may_succeed_later(error)]:
                    raise lasting[0]
            else:
                failing_since = None
            busy += (m for m in machines if m.id in old_ids or (m.name, m.id, m.template) in old)
            size = self.compute.get(group.path, fields="targetSize").get("targetSize", 0)
            if not busy and len(machines) >= size:
                return machines
        names = ", ".join(sorted({machine.name for machine in busy})[:5]) or "its machines"
        message = f"after {self.timeout:g} s, the group {group.name} is still at work on {names}"
        raise DeadlineError(GROUP_TIMEOUT.error(message, hint="run `trustygen up` again to go on"))


def _lacks_peers(master: MachineStatus) -> bool:
    return master.code in (ETCD_NO_QUORUM.name, ETCD_CANNOT_JOIN.name)


def _awaits_etcd(master: MachineStatus) -> bool:
    return _lacks_peers(master) or (master.outcome == "pending" and master.step == "pod/etcd")
