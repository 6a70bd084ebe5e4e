"""Makes a missing bucket. That comes before the lock, which lives in the bucket, and so needs a plan of its own."""

from __future__ import annotations

from collections.abc import Callable

from trustygen.cluster.fleet.bucket_state import look_at_bucket
from trustygen.cluster.fleet.kinds.bucket import BUCKET
from trustygen.cluster.fleet.model import Session
from trustygen.cluster.fleet.operation import Operation, apply_changes
from trustygen.cluster.fleet.proposal import Proposal
from trustygen.cluster.gce.storage import Storage
from trustygen.cluster.gce.storage_errors import STORAGE_DENIED
from trustygen.errors import OperationError

Approve = Callable[[Proposal], None]


def ensure_bucket(run: Operation, propose: Callable[[], Proposal], approve: Approve) -> Approve:
    """If the bucket is missing, have the whole plan approved, and make the bucket alone.

    Returns what approves the plan that is then made under the lock. It asks again only if that has more in it.
    """
    try:
        if look_at_bucket(run.compute, Storage(run.cluster.gce.bucket or ""), run.cluster).exists:
            return approve
    except OperationError as error:
        if error.findings[0].code == STORAGE_DENIED.name:
            return approve  # the lock is refused next, and that names all obstacles together
        raise
    first = propose()
    approve(first)
    creations = [change for change in first.changes if change.resource.kind == BUCKET]
    apply_changes(Session(run.compute, run.cluster), creations, None, run.progress)

    def approve_if_other(second: Proposal) -> None:
        if not _effects(second) <= _effects(first):
            approve(second)

    return approve_if_other


def _effects(proposal: Proposal) -> set[str]:
    changes = ((change.action, change.resource.path, change.details) for change in proposal.changes)
    return set(map(repr, (*changes, *proposal.rollouts, *proposal.losses, *proposal.warnings)))
