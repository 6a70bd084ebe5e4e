"""Who may do what: the calls of Resource Manager and of IAM under the path /SERVICE of the Compute stand-in."""

from __future__ import annotations

import re
from collections.abc import Collection

from trustygen.lab.localcloud.compute.store import fingerprint, not_found, require
from trustygen.lab.localcloud.iam import PROJECT_NUMBER, Accounts, Json, require_permission
from trustygen.lab.localcloud.messages import HttpError, Request, RpcError

_RESOURCES = {"cloudresourcemanager": r"projects/[^/]+", "iam": r"projects/[^/]+/serviceAccounts/[^/]+"}
SERVICES = tuple(_RESOURCES)


def held_permissions(request: Request, service: str, denied: Collection[str]) -> Json:
    if request.method != "POST" or not re.fullmatch(
        f"/{service}/v1/{_RESOURCES[service]}:testIamPermissions", request.path
    ):
        raise not_found(request.path)
    body = request.json()
    require(body.keys() == {"permissions"}, "permissions", "It is the only field.")
    family = r"iam\.serviceAccounts" if service == "iam" else r"[a-z]+\.[A-Za-z]+"
    for name in body["permissions"]:
        require(re.fullmatch(rf"{family}\.[A-Za-z]+", name), "permissions", f"{name} is not valid for this resource.")
    held = [name for name in body["permissions"] if name not in denied]
    return {"permissions": held} if held else {}


def project_policy(request: Request, accounts: Accounts, denied: Collection[str]) -> Json:
    project = request.path.removeprefix("/cloudresourcemanager/v1/projects/").removesuffix(":getIamPolicy")
    if request.method != "POST" or project not in (accounts.project, PROJECT_NUMBER):
        raise RpcError(403, "PERMISSION_DENIED", "The caller does not have permission")
    require_permission("resourcemanager.projects.getIamPolicy", denied)
    bindings = [{"role": role, "members": sorted(members)} for role, members in accounts.roles.items() if members]
    return {"version": 1, "etag": fingerprint(bindings), "bindings": bindings}


def check_quota_project(request: Request, project: str, denied: Collection[str]) -> None:
    """Refuse a quota project that the caller may not use, or another than ours, which has no APIs."""
    named = request.headers.get("x-goog-user-project")
    if named and "serviceusage.services.use" in denied:
        message = f"Caller does not have required permission to use project {named}."
        raise RpcError(403, "PERMISSION_DENIED", message, "USER_PROJECT_DENIED")
    if named not in (None, project):
        raise service_disabled(request.path.split("/")[1])


def service_disabled(service: str) -> HttpError:
    message = f"{service}.googleapis.com has not been used in this project before or it is disabled."
    return HttpError(403, "accessNotConfigured", message)
