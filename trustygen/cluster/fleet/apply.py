"""Applies changes to resources. Each change is idempotent."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from trustygen.cluster.fleet.changes import Change
from trustygen.cluster.fleet.lock import Lock
from trustygen.cluster.fleet.model import Session
from trustygen.cluster.gce.parallel import each
from trustygen.progress import Progress
from trustygen.wording import abridged

_DOING = {"create": "creating", "update": "updating", "replace": "replacing", "delete": "deleting"}


@dataclass(frozen=True)
class Applier:
    session: Session
    lock: Lock | None
    progress: Progress

    def apply(self, changes: Iterable[Change]) -> None:
        """Apply the changes in order of rank, those of one rank in parallel."""
        for _, alike in groupby(sorted(changes, key=Change.order), key=lambda change: change.order()[:2]):
            batch = list(alike)
            with self.progress.task(abridged([f"{_DOING[change.action]} {change.resource}" for change in batch], 4)):
                each(self._apply, batch)

    def _apply(self, change: Change) -> None:
        kind = change.resource.kind
        whole = {"create": kind.create, "replace": kind.replace, "delete": kind.delete}
        for step in change.updates if change.action == "update" else [whole[change.action]]:
            if self.lock:
                self.lock.require_held()
            step(self.session, change.resource)
