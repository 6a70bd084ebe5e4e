"""IAM's service accounts, and what all allow policies have in common."""

from __future__ import annotations

import re
import threading
from collections.abc import Collection, Iterable
from typing import Any

from trustygen.lab.localcloud.messages import Request, RpcError, page

Json = dict[str, Any]
PROJECT_NUMBER = "123456789012"
SHORT_PAGE = 2  # Google may send short pages too, so a client must follow the token


class Accounts:
    """A project's accounts. A new one is unknown to its first `lag` uses, as it is at Google for a while."""

    def __init__(self, project: str) -> None:
        self.project, self.lag = project, 0
        self.by_address: dict[str, Json] = {}
        # The project's policy: members by role. As in a new organisation, no account is an editor.
        self.roles: dict[str, set[str]] = {"roles/owner": {"user:owner@example.com"}}
        self._unknown_for: dict[str, int] = {}
        self._lock = threading.RLock()

    def add(self, account_id: str, **fields: str) -> Json:
        address = f"{account_id}@{self.project}.iam.gserviceaccount.com"
        name = f"projects/{self.project}/serviceAccounts/{address}"
        self.by_address[address] = {"name": name, "email": address, "projectId": self.project, **fields}
        return self.by_address[address]

    def handle(self, request: Request, path: str, denied: Collection[str]) -> Json:
        route = re.fullmatch(rf"v1/projects/{re.escape(self.project)}/serviceAccounts(?:/([^/:]+))?", path)
        verbs = {"GET": "get", "DELETE": "delete"} if route and route[1] else {"GET": "list", "POST": "create"}
        if not route or request.method not in verbs:
            raise RpcError(404, "NOT_FOUND", "No such method or project.")
        verb = verbs[request.method]
        require_permission(f"iam.serviceAccounts.{verb}", denied)
        with self._lock:
            if verb == "list":
                return page(
                    [self.by_address[key] for key in sorted(self.by_address)], request.query, SHORT_PAGE, "accounts"
                )
            if verb == "create":
                return self._create(request.json())
            if not self._knows(route[1], "iam"):
                raise RpcError(404, "NOT_FOUND", "Unknown service account")
            if verb == "get":
                return self.by_address[route[1]]
            del self.by_address[route[1]]
            return {}

    def require_members(self, bindings: Iterable[Json], before: Iterable[Json], service: str) -> None:
        """Refuse a policy that gains an account of this project which does not exist."""
        known = {member for binding in before for member in binding["members"]}
        for member in {member for binding in bindings for member in binding["members"]} - known:
            kind, _, address = member.partition(":")
            is_own = kind == "serviceAccount" and address.endswith(f"@{self.project}.iam.gserviceaccount.com")
            if is_own and not self._knows(address, service):
                raise RpcError(400, "INVALID_ARGUMENT", f"Service account {address} does not exist.")

    def _knows(self, address: str, service: str) -> bool:
        with self._lock:
            left = self._unknown_for.get(f"{service} {address}", 0)
            self._unknown_for[f"{service} {address}"] = max(0, left - 1)
            return address in self.by_address and not left

    def _create(self, body: Json) -> Json:
        account_id, fields = body.get("accountId", ""), body.get("serviceAccount", {})
        if not re.fullmatch(r"[a-z][-a-z0-9]{4,28}[a-z0-9]", account_id):
            raise RpcError(400, "INVALID_ARGUMENT", "An account id has 6 to 30 letters, digits and hyphens.")
        if fields.keys() - {"description", "displayName"} or len(fields.get("description", "").encode()) > 256:
            raise RpcError(400, "INVALID_ARGUMENT", "Only a display name and a description of 256 bytes can be set.")
        if any(address.startswith(f"{account_id}@") for address in self.by_address):
            raise RpcError(409, "ALREADY_EXISTS", f"Service account {account_id} already exists.")
        account = self.add(account_id, **fields)
        for service in ("iam", "storage", "secretmanager"):
            self._unknown_for[f"{service} {account['email']}"] = self.lag
        return account


def require_permission(permission: str, denied: Collection[str]) -> None:
    if permission in denied:
        raise RpcError(403, "PERMISSION_DENIED", f"Permission '{permission}' denied on the resource.")


def condition_holds(expression: str, resource_name: str) -> bool:
    """Evaluate alternatives of `resource.name.startsWith("...")` and `resource.name == "..."` alone."""
    for term in expression.split(" || "):
        if prefix := re.fullmatch(r'resource\.name\.startsWith\("([^"\\]*)"\)', term):
            if resource_name.startswith(prefix[1]):
                return True
        elif term == f'resource.name == "{resource_name}"':
            return True
    return False
