"""A bucket's IAM policy, of which trustygen changes only its own bindings."""

from __future__ import annotations

import threading
from collections.abc import Callable

from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.google_api import GoogleApi
from trustygen.cluster.gce.iam import change_policy
from trustygen.cluster.gce.replies import require_fields
from trustygen.cluster.gce.storage import Storage
from trustygen.cluster.gce.transport import Json, ignoring

_ONE_WRITER = threading.Lock()  # our own threads would only refuse each other's etags


class BucketPolicy(GoogleApi):
    def __init__(self, compute: Compute, storage: Storage) -> None:
        super().__init__(compute, "storage", f"{storage.endpoint or 'https://storage.googleapis.com'}/storage")
        self._bucket = storage.bucket_name

    def bindings(self) -> list[Json]:
        return list(self._read().get("bindings", ()))

    def bucket(self, **query: str) -> Json | None:
        """The bucket's settings; None if the user may not see them."""
        doing = f"read gs://{self._bucket}"
        with ignoring(403):
            return require_fields(doing, self.call(doing, "GET", f"b/{self._bucket}", None, **query), "name")
        return None

    def allows_conditions(self) -> bool | None:
        """Whether the bucket has uniform access, which conditions need; None if the user may not see that."""
        bucket = self.bucket()
        if bucket is None:
            return None
        return bool(bucket.get("iamConfiguration", {}).get("uniformBucketLevelAccess", {}).get("enabled"))

    def edit(self, edit: Callable[[list[Json]], list[Json]]) -> None:
        def read_and_write() -> Json:
            policy = self._read()
            body = {"version": 3, "etag": policy["etag"], "bindings": edit(policy.get("bindings", []))}
            return self.call(f"change the policy of gs://{self._bucket}", "PUT", f"b/{self._bucket}/iam", body)

        with _ONE_WRITER:
            change_policy(read_and_write, expects_new_accounts=True)

    def _read(self) -> Json:
        doing = f"read the policy of gs://{self._bucket}"
        policy = self.call(doing, "GET", f"b/{self._bucket}/iam", optionsRequestedPolicyVersion=3)
        return require_fields(doing, policy, "etag")
