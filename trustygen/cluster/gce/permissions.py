"""Asks Google which permissions the caller holds. The APIs that answer may be disabled, and nothing else needs them."""

from __future__ import annotations

from collections.abc import Collection

from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.google_api import GoogleApi
from trustygen.errors import OperationError

ACT_AS = "iam.serviceAccounts.actAs"


def missing_on_project(compute: Compute, permissions: Collection[str]) -> list[str]:
    return _missing(compute, "cloudresourcemanager", f"projects/{compute.project}", permissions)


def missing_on_account(compute: Compute, account: str, permissions: Collection[str]) -> list[str]:
    return _missing(compute, "iam", f"projects/-/serviceAccounts/{account}", permissions)


def _missing(compute: Compute, service: str, resource: str, permissions: Collection[str]) -> list[str]:
    """The permissions that are known to be missing: none if the service does not answer."""
    body = {"permissions": sorted(permissions)}
    try:
        answer = GoogleApi(compute, service).send(f"ask {service}", "POST", f"{resource}:testIamPermissions", body)
    except OperationError:
        return []
    return sorted(set(permissions) - set(answer.get("permissions", ())))
