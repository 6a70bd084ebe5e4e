"""Whether the spec's bucket exists, and what kind of grants it takes."""

from __future__ import annotations

from dataclasses import dataclass

from trustygen.cluster.fleet.kinds.bucket import BUCKET_TAKEN
from trustygen.cluster.gce.bucket_access import BucketAccess
from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.storage import Storage
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError


@dataclass(frozen=True)
class BucketState:
    url: str
    exists: bool
    allows_conditions: bool = True  # also if the user may not see that


def look_at_bucket(compute: Compute, storage: Storage, cluster: Cluster) -> BucketState:
    """Raise if anybody may write to the bucket.

    Another project's bucket may be shared on purpose, by a grant. One that lets everybody in may only have the name.
    """
    access = BucketAccess(compute, storage)
    if not storage.has_bucket():
        return BucketState(access.url, exists=False)
    if access.is_open_to_all():
        message = f"anybody may write to {access.url}, so it may be a stranger's, and it cannot keep backups"
        raise InputError(BUCKET_TAKEN.error(message, cluster.origin("gce", "bucket"), BUCKET_TAKEN.cure))
    return BucketState(access.url, exists=True, allows_conditions=access.policy.allows_conditions() is not False)
