"""Service accounts, and the retries that IAM's delay and its policies' etags call for."""

from __future__ import annotations

import time
from collections.abc import Callable

from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.compute_rest import Json, pause
from trustygen.cluster.gce.google_api import API_DENIED, GoogleApi
from trustygen.errors import OperationError

# Google says that a change usually takes two minutes to reach every service, and sometimes seven or more.
PROPAGATION_SECONDS = 600.0


class Iam(GoogleApi):
    def __init__(self, compute: Compute) -> None:
        super().__init__(compute, "iam")
        self._accounts = f"projects/{compute.project}/serviceAccounts"

    def accounts(self) -> list[Json]:
        return self.list_all("list the service accounts", self._accounts, "accounts")

    def create_account(self, account_id: str, description: str) -> bool:
        """False if it exists, as it may while the list does not show it yet."""
        body = {"accountId": account_id, "serviceAccount": {"description": description}}
        return self.attempt(409, f"create the account {account_id}", "POST", self._accounts, body) is not None

    def account(self, address: str) -> Json:
        """Waits for a new one, which IAM answers for with 403 or 404 at first."""
        return until_propagated(
            lambda: self.call(f"read the account {address}", "GET", f"{self._accounts}/{address}"),
            lambda error: getattr(error, "status", None) in (403, 404),
        )

    def delete_account(self, address: str) -> None:
        self.attempt(404, f"delete the account {address}", "DELETE", f"{self._accounts}/{address}")


def until_propagated(call: Callable[[], Json], may_pass: Callable[[OperationError], bool]) -> Json:
    deadline, attempt = time.monotonic() + PROPAGATION_SECONDS, 0
    while True:
        try:
            return call()
        except OperationError as error:
            if not may_pass(error) or time.monotonic() >= deadline:
                raise
        pause(min(attempt, 5))
        attempt += 1


def change_policy(read_and_write: Callable[[], Json], *, expects_new_accounts: bool) -> None:
    """Repeat it while another writer comes between, or while the service does not know a new account yet."""

    def may_pass(error: OperationError) -> bool:
        status = getattr(error, "status", None)
        # A bucket also answers 412 when it lacks uniform access, and when the organisation's policy forbids the change.
        is_refusal = "uniform" in str(error) or error.findings[0].code == API_DENIED.name
        is_conflict = status in (409, 412) and not is_refusal
        return is_conflict or (expects_new_accounts and status == 400 and "does not exist" in str(error))

    until_propagated(read_and_write, may_pass)
