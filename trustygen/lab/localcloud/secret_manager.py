"""Secret Manager. A caller with a machine's token has that account's rights, and any other counts as the user."""

from __future__ import annotations

import base64
import itertools
import json
import re
import threading
from dataclasses import dataclass, field
from ipaddress import ip_address

import google_crc32c

from trustygen.lab.localcloud.iam import PROJECT_NUMBER, SHORT_PAGE, Accounts, Json, require_permission
from trustygen.lab.localcloud.machines import CLOUD_PLATFORM_SCOPE, Machines
from trustygen.lab.localcloud.messages import Request, Response, RpcError, page
from trustygen.lab.localcloud.server import Server

_ROUTE = re.compile(r"/v1/projects/([^/]+)/secrets(?:/([^/:]+)(?:/versions/([^/:]+))?)?(?:[:/](\w+))?")
# The permission for a method, by what it addresses: the collection, a secret or a version.
_PERMISSIONS = {
    ("GET", 0, None): "secrets.list",
    ("POST", 0, None): "secrets.create",
    ("GET", 1, None): "secrets.get",
    ("PATCH", 1, None): "secrets.update",
    ("DELETE", 1, None): "secrets.delete",
    ("GET", 1, "getIamPolicy"): "secrets.getIamPolicy",
    ("POST", 1, "setIamPolicy"): "secrets.setIamPolicy",
    ("POST", 1, "addVersion"): "versions.add",
    ("GET", 1, "versions"): "versions.list",
    ("GET", 2, "access"): "versions.access",
    ("POST", 2, "destroy"): "versions.destroy",
}
_etags = (base64.b64encode(b"%06d" % number).decode() for number in itertools.count())


@dataclass
class Secret:
    body: Json
    policy: Json = field(default_factory=lambda: {"etag": next(_etags)})
    versions: list[bytes | None] = field(default_factory=list, repr=False)  # None: destroyed


class SecretManagerServer(Server):
    def __init__(self, machines: Machines, accounts: Accounts, address: str = "127.0.0.1", port: int = 0) -> None:
        super().__init__(address, port)
        self.machines, self.accounts = machines, accounts
        self.secrets: dict[str, Secret] = {}
        self.denied: set[str] = set()  # permissions that the user lacks
        self.is_enabled = True
        self._lock = threading.Lock()

    def handle(self, request: Request) -> Response:
        with self._lock:
            body = json.dumps(self._route(request), indent=2)
        return Response(200, body.encode(), {"Content-Type": "application/json; charset=UTF-8"})

    def _route(self, request: Request) -> Json:
        if not self.is_enabled:
            raise RpcError(403, "PERMISSION_DENIED", "The API is disabled in this project.", "SERVICE_DISABLED")
        route = _ROUTE.fullmatch(request.path)
        project, name, version, verb = route.groups() if route else (None,) * 4
        permission = _PERMISSIONS.get((request.method, bool(name) + bool(version), verb))
        if project != self.accounts.project or not permission:
            raise RpcError(404, "NOT_FOUND", "No such method or project.")
        self._authorize(request, permission, self.secrets.get(name or ""))
        if permission == "secrets.list":
            return page([self.secrets[key].body for key in sorted(self.secrets)], request.query, SHORT_PAGE, "secrets")
        if permission == "secrets.create":
            return self._create(request.query.get("secretId", ""), request.json())
        if name not in self.secrets:
            raise RpcError(404, "NOT_FOUND", f"Secret [{name}] not found.")
        secret = self.secrets[name]
        match permission:
            case "secrets.delete":
                del self.secrets[name]
                return {}
            case "secrets.update":
                _update(secret, request.json(), request.query.get("updateMask", "").split(","))
            case "secrets.getIamPolicy":
                return secret.policy
            case "secrets.setIamPolicy":
                return self._set_policy(secret, request.json()["policy"])
            case "versions.list":
                versions = [
                    {"name": f"{secret.body['name']}/versions/{number}", "state": "ENABLED" if data else "DESTROYED"}
                    for number, data in enumerate(secret.versions, 1)
                ]
                return page(versions[::-1], request.query, SHORT_PAGE, "versions")
            case "versions.add":
                return _add_version(secret, request.json()["payload"])
            case "versions.access" | "versions.destroy":
                return _use_version(secret, str(version), destroy=verb == "destroy")
        return secret.body

    def _authorize(self, request: Request, permission: str, secret: Secret | None) -> None:
        is_local = ip_address(request.caller).is_loopback
        if "authorization" not in request.headers and (is_local or not self.machines.at(request.caller)):
            require_permission(f"secretmanager.{permission}", self.denied)
            return
        machine = self.machines.with_token(request.token or "")
        if machine is None:
            raise RpcError(401, "UNAUTHENTICATED", "The request has no valid credentials.")
        if CLOUD_PLATFORM_SCOPE not in machine.scopes:
            raise RpcError(403, "PERMISSION_DENIED", "Request had insufficient authentication scopes.")
        may_read = secret and any(
            item["role"] == "roles/secretmanager.secretAccessor"
            and f"serviceAccount:{machine.service_account}" in item["members"]
            for item in secret.policy.get("bindings", ())
        )
        if not (may_read and permission == "versions.access"):
            raise RpcError(403, "PERMISSION_DENIED", f"Permission 'secretmanager.{permission}' denied.")

    def _create(self, name: str, body: Json) -> Json:
        _require(re.fullmatch(r"[-\w]{1,255}", name, re.ASCII), "The secret's id is not valid.")
        _require(body.get("replication"), "Replication must be set.")
        if name in self.secrets:
            raise RpcError(409, "ALREADY_EXISTS", f"Secret [{name}] already exists.")
        full_name = f"projects/{PROJECT_NUMBER}/secrets/{name}"
        self.secrets[name] = Secret({**body, "name": full_name, "etag": f'"{next(_etags)}"'})
        return self.secrets[name].body

    def _set_policy(self, secret: Secret, policy: Json) -> Json:
        if policy.get("etag") not in (None, secret.policy["etag"]):
            raise RpcError(409, "ABORTED", "There were concurrent policy changes.")
        self.accounts.require_members(policy.get("bindings", ()), secret.policy.get("bindings", ()), "secretmanager")
        secret.policy = {**policy, "etag": next(_etags)}
        return secret.policy


def _update(secret: Secret, body: Json, mask: list[str]) -> None:
    _require(set(mask) <= {"annotations", "labels", "versionAliases"}, "The mask names a field that cannot change.")
    if body.get("etag") not in (None, secret.body["etag"]):
        raise RpcError(400, "FAILED_PRECONDITION", "The etag does not match the secret's.")
    aliases = body.get("versionAliases", {})
    _require(len(aliases) <= 50, "A secret has at most 50 aliases.")
    for alias, version in aliases.items():
        _require(re.fullmatch(r"[A-Za-z][-\w]{0,62}", alias) and alias not in ("latest", "NEW"), "Bad alias.")
        _require(0 < int(version) <= len(secret.versions), f"The alias {alias} names no version.")
    changed = secret.body | {key: body.get(key) for key in mask} | {"etag": f'"{next(_etags)}"'}
    secret.body = {key: value for key, value in changed.items() if value}


def _add_version(secret: Secret, payload: Json) -> Json:
    content = base64.b64decode(payload["data"])
    checksum = str(google_crc32c.value(content))
    _require(0 < len(content) <= 64 * 1024, "A payload has 1 to 65536 bytes.")
    _require(payload.get("dataCrc32c", checksum) == checksum, "The checksum does not match the payload.")
    secret.versions.append(content)
    return {"name": f"{secret.body['name']}/versions/{len(secret.versions)}", "state": "ENABLED"}


def _use_version(secret: Secret, version: str, *, destroy: bool) -> Json:
    aliases = {} if destroy else {"latest": str(len(secret.versions)), **secret.body.get("versionAliases", {})}
    number = aliases.get(version, version)
    if not number.isdecimal() or not 0 < int(number) <= len(secret.versions):
        raise RpcError(404, "NOT_FOUND", f"Secret version [{version}] not found.")
    name, content = f"{secret.body['name']}/versions/{number}", secret.versions[int(number) - 1]
    if content is None:
        raise RpcError(400, "FAILED_PRECONDITION", f"Secret version [{name}] is in DESTROYED state.")
    if destroy:
        secret.versions[int(number) - 1] = None
        return {"name": name, "state": "DESTROYED"}
    payload = {"data": base64.b64encode(content).decode(), "dataCrc32c": str(google_crc32c.value(content))}
    return {"name": name, "payload": payload}


def _require(condition: object, message: str) -> None:
    if not condition:
        raise RpcError(400, "INVALID_ARGUMENT", message)
