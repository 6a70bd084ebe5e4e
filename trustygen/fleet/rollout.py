"""Replaces and removes a pool's machines, a batch at a time. Each batch is chosen from what is live, so it resumes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from trustygen.fleet.drain import Drainer
from trustygen.fleet.lock import Lock
from trustygen.fleet.model import Resource
from trustygen.fleet.survey import group_template, machines_of, template_of
from trustygen.fleet.waiting import Waiter
from trustygen.gce.compute import Compute
from trustygen.gce.compute_rest import Json
from trustygen.progress import Progress
from trustygen.spec.model import Pool


@dataclass(frozen=True)
class Roller:
    compute: Compute
    drainer: Drainer
    waiter: Waiter
    lock: Lock
    progress: Progress

    def roll(self, group: Resource, pool: Pool, release: str) -> None:
        """The group has the wanted template already."""
        if pool.size is not None:
            self._shrink(group, pool.size, pool.update_batch)
        passed: set[str] = set()
        batch: list[Json] = []
        while True:
            machines = self.waiter.group(group, leaving=batch)
            stale = [machine for machine in machines if template_of(machine) != group_template(group)]
            # Also those that an earlier run made: if one of them failed, running again must not take the next.
            unproven = {machine["name"] for machine in machines} - {machine["name"] for machine in stale} - passed
            self.waiter.gates(dict.fromkeys(sorted(unproven), release))
            passed |= unproven
            if not stale:
                return
            batch = self._least_useful(group, stale)[: pool.update_batch]
            self._retire(batch)
            self.progress.note(f"replacing {_names(batch)}; {len(stale) - len(batch)} more to go in {pool.name}")
            body = {"instances": _links(batch), "minimalAction": "REPLACE", "mostDisruptiveAllowedAction": "REPLACE"}
            path = f"{group.path}/applyUpdatesToInstances"
            self.compute.change("POST", path, body, doing=f"replace {_names(batch)}", takes_request_id=False)

    def empty(self, group: Resource) -> None:
        """For a pool that is gone from the spec. All at once, so that no pod moves to a node that is about to go."""
        if machines := machines_of(self.compute, group.name):
            self._retire(machines)

    def _shrink(self, group: Resource, size: int, batch_size: int) -> None:
        """A plain resize would let Google choose the machines, and drain none."""
        machines = machines_of(self.compute, group.name)
        # Those that the group has not managed to create, for want of quota say, have nothing to drain.
        if unborn := [machine for machine in machines if "id" not in machine][: max(0, len(machines) - size)]:
            self.lock.require_held()
            self._delete(group, unborn)
            machines = [machine for machine in machines if machine not in unborn]
        surplus = self._least_useful(group, machines)[: len(machines) - size] if len(machines) > size else []
        for start in range(0, len(surplus), batch_size):
            batch = surplus[start : start + batch_size]
            self._retire(batch)
            self._delete(group, batch)

    def _delete(self, group: Resource, machines: Sequence[Json]) -> None:
        self.progress.note(f"removing {_names(machines)}")
        body = {"instances": _links(machines)}
        self.compute.change("POST", f"{group.path}/deleteInstances", body, doing=f"delete {_names(machines)}")

    def _least_useful(self, group: Resource, machines: Sequence[Json]) -> list[Json]:
        """Broken machines go first: should the new ones fail too, the pool is no worse off."""
        ready, template = self.drainer.ready_nodes(group.pool or ""), group_template(group)
        return sorted(machines, key=lambda m: (m["name"] in ready, template_of(m) == template, m["name"]))

    def _retire(self, machines: Sequence[Json]) -> None:
        self.lock.require_held()
        self.drainer.retire([machine["name"] for machine in machines])
        self.lock.require_held()


def _names(machines: Sequence[Json]) -> str:
    return ", ".join(machine["name"] for machine in machines)


def _links(machines: Sequence[Json]) -> list[str]:
    return [machine["instance"] for machine in machines]
