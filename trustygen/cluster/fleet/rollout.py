"""Replaces, updates and removes a pool's machines in batches. Each is chosen from what is live, so it resumes."""

from __future__ import annotations

from collections.abc import Sequence

from trustygen.cluster.fleet.drain import Drainer
from trustygen.cluster.fleet.kinds.managed_group import batch_size, is_autoscaled, pool_of
from trustygen.cluster.fleet.model import Live, Resource
from trustygen.cluster.fleet.operation import Operation
from trustygen.cluster.fleet.survey import machines_of
from trustygen.cluster.gce.managed_groups import Member, in_retiring_order
from trustygen.wording import counted


class Roller:
    def __init__(self, run: Operation, live: Live, drainer: Drainer) -> None:
        self.cluster, self.compute, self.lock, self.progress = run.cluster, run.compute, run.lock, run.progress
        self.waiter, self.live, self.drainer = run.waiter, live, drainer
        self._passed: set[tuple[str, str]] = set()  # instances, by name and id

    def roll(self, group: Resource, release: str) -> None:
        """Replace the machines that run an older template. The managed group must have the wanted one already."""
        if surge := self.cluster.pool_of(group.group).surge:
            self._roll_with_surge(group, release, surge)
            return
        self.shrink_to_spec(group)
        batch: list[Member] = []
        while stale := self.settle(group, release, leaving=batch):
            self.drainer.delete_retired_nodes(self.compute.instance_id)  # an interrupted run's
            batch = self._in_retiring_order(group, stale)[: batch_size(group)]
            self.recreate(group, batch, f"; {len(stale) - len(batch)} more to go in {group.name}")

    def _roll_with_surge(self, group: Resource, release: str, surge: int) -> None:
        """Add machines, wait until they take pods, and only then drain and delete as many old ones."""
        size, is_fixed = group.body["targetSize"], not is_autoscaled(self.cluster, group)
        machines = machines_of(self.compute, group)
        outdated = sum(machine.template != group.template for machine in machines)
        spare = max(0, min(len(machines) - size, surge, outdated)) if is_fixed else 0  # an interrupted run's
        if is_fixed:
            self.shrink(group, size + spare)
        while stale := self.settle(group, release):
            self.drainer.delete_retired_nodes(self.compute.instance_id)
            if (lacking := min(surge, len(stale)) - spare) > 0:
                self.lock.require_held()
                self.progress.note(f"adding {counted(lacking, 'machine')}; {len(stale)} to replace in {group.name}")
                now = self.compute.get(group.path, fields="targetSize")["targetSize"]
                self.compute.change("POST", f"{group.path}/resize", size=now + lacking)
                spare += lacking
                continue
            batch = self._in_retiring_order(group, stale)[:spare]
            self._remove(group, batch)
            spare -= len(batch)

    def update_in_place(self, group: Resource, release: str, digest: str) -> None:
        """Give running machines the new template's metadata. Each then updates itself, or rolls back."""
        while stale := self.settle(group, release):
            batch = sorted(stale, key=lambda machine: machine.name)[: batch_size(group)]
            self.lock.require_held()
            self.progress.note(f"updating {_names(batch)}; {len(stale) - len(batch)} more to go in {group.name}")
            self._apply_template(group, batch, "REFRESH", "update")
            self.waiter.until_settled(group)
            for machine in batch:
                self.waiter.until_updated(machine.name, release, digest)

    def settle(self, group: Resource, release: str, leaving: Sequence[Member] = ()) -> list[Member]:
        """Wait until the machines of the group's template are Ready Nodes. Returns the others."""
        machines, template = self.waiter.until_settled(group, leaving), group.template
        # Also those that an earlier run made: if one of them failed, running again must not take the next.
        unproven = _ids([machine for machine in machines if machine.template == template]).items() - self._passed
        self.waiter.until_ready({name: release for name, _ in sorted(unproven)})
        self._passed.update(unproven)
        return [machine for machine in machines if machine.template != template]

    def recreate(self, group: Resource, machines: Sequence[Member], remark: str = "") -> None:
        """Drain the machines, and have the group make them again under their names, from its present template."""
        self._drain(machines)
        self.progress.note(f"replacing {_names(machines)}{remark}")
        self._apply_template(group, machines, "REPLACE", "replace")
        self._delete_nodes(machines)

    def _apply_template(self, group: Resource, machines: Sequence[Member], action: str, verb: str) -> None:
        path, links = f"{group.path}/applyUpdatesToInstances", [machine.link for machine in machines]
        body = {"instances": links, "minimalAction": action, "mostDisruptiveAllowedAction": action}
        self.compute.change("POST", path, body, doing=f"{verb} {_names(machines)}", takes_request_id=False)

    def shrink_to_spec(self, group: Resource) -> None:
        if not is_autoscaled(self.cluster, group):
            self.shrink(group, group.body["targetSize"])

    def shrink(self, group: Resource, size: int) -> None:
        """Drain and delete surplus machines. A plain resize would let Google choose them, and drain none."""
        machines = machines_of(self.compute, group)
        # Those that the group has not managed to create, for want of quota say, have nothing to drain.
        if uncreated := [machine for machine in machines if not machine.id][: max(0, len(machines) - size)]:
            self.lock.require_held()
            self._delete(group, uncreated)
            machines = [machine for machine in machines if machine not in uncreated]
        surplus = self._in_retiring_order(group, machines)[: len(machines) - size] if len(machines) > size else []
        # All are cordoned first, so that no pod moves to a node that is about to go.
        with self.drainer.cordoned(_ids(surplus)):
            for start in range(0, len(surplus), batch_size(group)):
                self._remove(group, surplus[start : start + batch_size(group)])

    def _remove(self, group: Resource, machines: Sequence[Member]) -> None:
        self._drain(machines)
        self._delete(group, machines)
        self._delete_nodes(machines)

    def _delete(self, group: Resource, machines: Sequence[Member]) -> None:
        self.progress.note(f"removing {_names(machines)}")
        body = {"instances": [machine.link for machine in machines]}
        self.compute.change("POST", f"{group.path}/deleteInstances", body, doing=f"delete {_names(machines)}")

    def _in_retiring_order(self, group: Resource, machines: Sequence[Member]) -> list[Member]:
        pool = str(group.group.pool) if group.made_for else pool_of(self.cluster, self.live, group)
        return in_retiring_order(machines, self.drainer.ready_nodes(pool), group.template)

    def _drain(self, machines: Sequence[Member]) -> None:
        self.lock.require_held()
        self.drainer.drain(_ids(machines))
        self.lock.require_held()

    def _delete_nodes(self, machines: Sequence[Member]) -> None:
        """Delete the Nodes once their instances are gone: a running machine would register again."""
        self.waiter.until_gone(_ids(machines))
        self.drainer.delete_retired_nodes(self.compute.instance_id, _ids(machines))


def _names(machines: Sequence[Member]) -> str:
    return ", ".join(machine.name for machine in machines)


def _ids(machines: Sequence[Member]) -> dict[str, str]:
    return {machine.name: machine.id for machine in machines}
