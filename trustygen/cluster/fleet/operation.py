"""What `up`, `upgrade`, `replace` and `backup restore` work with while they change a cluster."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from itertools import groupby

from trustygen.cluster.fleet.access import open_drainer
from trustygen.cluster.fleet.changes import Change
from trustygen.cluster.fleet.drain import Drainer
from trustygen.cluster.fleet.kinds.instance import INSTANCE
from trustygen.cluster.fleet.lock import Lock
from trustygen.cluster.fleet.model import Session
from trustygen.cluster.fleet.waiting import Waiter
from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.parallel import each
from trustygen.cluster.gce.storage import Storage
from trustygen.cluster.kube.client import KubeError
from trustygen.cluster.secrets.model import Secrets
from trustygen.compiler.pipeline import Build
from trustygen.compiler.spec.groups import Group
from trustygen.progress import Progress
from trustygen.wording import abridged

_DOING = {"create": "creating", "update": "updating", "replace": "replacing", "delete": "deleting"}


class Operation:
    """One run of a command. `build` is of all roles. `server` is where the API is, if not at its usual address."""

    command: str  # as the lock names it

    def __init__(
        self, build: Build, secrets: Secrets, compute: Compute, timeout: float, server: str | None, progress: Progress
    ) -> None:
        self.build, self.cluster, self.secrets = build, build.cluster, secrets
        self.compute, self.server, self.progress = compute, server, progress
        self.waiter = Waiter(compute, timeout, progress)

    @cached_property
    def lock(self) -> Lock:
        return Lock(Storage(self.cluster.gce.bucket or ""), self.cluster.name, self.command, self.compute.project)

    def release_of(self, group: Group) -> str:
        return next(bundle.release_id for bundle in self.build.bundles if bundle.name == group.name)

    def digest_of(self, group: Group) -> str:
        return self.secrets.digest_for(self.cluster, group)

    def apply(self, changes: Iterable[Change], *, deliver: bool = True) -> None:
        """With `deliver`, it returns once each master that it has made or changed has been sent its secrets."""
        changes = list(changes)
        apply_changes(Session(self.compute, self.cluster, self.secrets), changes, self.lock, self.progress)
        for change in changes:
            if deliver and change.resource.kind == INSTANCE and change.action != "delete":
                self.deliver(change.resource.group)

    def deliver(self, master: Group) -> None:
        self.lock.require_held()
        value = self.secrets.value_for(self.cluster, master)
        self.waiter.until_delivered(master.resource_name, self.release_of(master), value)

    def drainer(self) -> AbstractContextManager[Drainer]:
        return open_drainer(self.cluster, self.secrets, self.server, self.waiter.timeout, self.progress)

    @contextmanager
    def optional_drainer(self, advice: str) -> Iterator[Drainer]:
        """Yield a Drainer for work that the user can do later: if the API fails, `advice` is shown."""
        try:
            with self.drainer() as drainer:
                yield drainer
        except KubeError as error:
            self.progress.note(f"{advice}: {error}")


def apply_changes(session: Session, changes: Iterable[Change], lock: Lock | None, progress: Progress) -> None:
    """Apply the changes in order of rank, those of one rank in parallel. Each is idempotent."""

    def apply(change: Change) -> None:
        kind = change.resource.kind
        whole = {"create": kind.create, "replace": kind.replace, "delete": kind.delete}
        for step in change.updates if change.action == "update" else [whole[change.action]]:
            if lock:
                lock.require_held()
            step(session, change.resource)

    for _, alike in groupby(sorted(changes, key=Change.order), key=lambda change: change.order()[:2]):
        batch = list(alike)
        with progress.task(abridged([f"{_DOING[change.action]} {change.resource}" for change in batch], 4)):
            each(apply, batch)
