"""Service accounts, the caller's own permissions, and the retries that IAM's delay and its policies' etags call for."""

from __future__ import annotations

from collections.abc import Callable, Collection

from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.google_api import API_DENIED, GoogleApi
from trustygen.cluster.gce.transport import ApiError, Json, ignoring
from trustygen.errors import OperationError
from trustygen.waiting import retry

# Google says that a change usually takes two minutes to reach every service, and sometimes seven or more.
PROPAGATION_SECONDS = 600.0
ACT_AS = "iam.serviceAccounts.actAs"


class Iam(GoogleApi):
    def __init__(self, compute: Compute) -> None:
        super().__init__(compute, "iam")
        # IAM must be enabled in the quota project, whichever project it is asked about.
        self.headers = {"X-Goog-User-Project": compute.project}
        self._accounts = f"projects/{compute.project}/serviceAccounts"

    def accounts(self) -> list[Json]:
        return self.list_all("list the service accounts", self._accounts, "accounts")

    def create_account(self, account_id: str, description: str) -> None:
        """Create the account, unless it exists, as it may while the list does not show it yet."""
        body = {"accountId": account_id, "serviceAccount": {"description": description}}
        with ignoring(409):
            self.call(f"create the account {account_id}", "POST", self._accounts, body)

    def account(self, address: str) -> Json:
        """Read an account. Waits for a new one, for which IAM answers 403 or 404 at first."""
        return _until_propagated(
            lambda: self.call(f"read the account {address}", "GET", f"{self._accounts}/{address}"),
            lambda error: error.status in (403, 404),
        )

    def delete_account(self, address: str) -> None:
        with ignoring(404):
            self.call(f"delete the account {address}", "DELETE", f"{self._accounts}/{address}")


def change_policy(read_and_write: Callable[[], Json]) -> None:
    """Repeat the change while another writer comes between, or while the service does not know a new account yet."""

    def is_transient(error: ApiError) -> bool:
        # A bucket also answers 412 when it lacks uniform access, and when the organisation's policy forbids the change.
        is_refusal = "uniform" in str(error) or error.findings[0].code == API_DENIED.name
        is_conflict = error.status in (409, 412) and not is_refusal
        return is_conflict or (error.status == 400 and "does not exist" in str(error))

    _until_propagated(read_and_write, is_transient)


def _until_propagated(call: Callable[[], Json], is_transient: Callable[[ApiError], bool]) -> Json:
    return retry(call, ApiError, is_transient, timeout=PROPAGATION_SECONDS, longest_pause=16)


def missing_on_project(compute: Compute, permissions: Collection[str]) -> list[str]:
    return _missing(compute, "cloudresourcemanager", f"projects/{compute.project}", permissions)


def missing_on_account(compute: Compute, account: str, permissions: Collection[str]) -> list[str]:
    return _missing(compute, "iam", f"projects/-/serviceAccounts/{account}", permissions)


def _missing(compute: Compute, service: str, resource: str, permissions: Collection[str]) -> list[str]:
    """The permissions that are known to be missing. The service may be disabled, as nothing else needs it."""
    body = {"permissions": sorted(permissions)}
    try:
        answer = GoogleApi(compute, service).send(f"ask {service}", "POST", f"{resource}:testIamPermissions", body)
    except OperationError:
        return []
    return sorted(set(permissions) - set(answer.get("permissions", ())))
