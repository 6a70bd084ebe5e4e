"""What the local Cloud Storage holds: buckets, their objects and who may read them."""

from __future__ import annotations

import base64
import itertools
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import google_crc32c

from trustygen.lab.localcloud.iam import PROJECT_NUMBER, condition_holds
from trustygen.lab.localcloud.machines import CLOUD_PLATFORM_SCOPE, STORAGE_WRITE_SCOPE, Machine
from trustygen.lab.localcloud.messages import HttpError

VIEWER_ROLE = "roles/storage.objectViewer"
WRITER_ROLE = "roles/storage.objectUser"
_FULL_ROLES = (WRITER_ROLE, "roles/storage.objectAdmin", "roles/storage.admin")
_LEGACY = "roles/storage.legacy"
_WRITING_ROLES = (*_FULL_ROLES, f"{_LEGACY}BucketWriter", f"{_LEGACY}BucketOwner")
_READING_ROLES = (*_FULL_ROLES, VIEWER_ROLE, f"{_LEGACY}ObjectReader", f"{_LEGACY}ObjectOwner")
_LISTING_ROLES = (*_WRITING_ROLES, VIEWER_ROLE, f"{_LEGACY}BucketReader")
_PROJECT = "local-project"
_ACL = {"Owner": "OWNER", "Editor": "OWNER", "Viewer": "READER"}  # projectPrivate, the default of new objects
_UNMET = "At least one of the pre-conditions you specified did not hold."
_generations = itertools.count(time.time_ns() // 1000)

ProjectRoles = Mapping[str, Collection[str]]  # the project's policy: members by role
_NO_ROLES: ProjectRoles = {}


def default_bindings(*, uniform_access: bool) -> dict[str, set[str]]:
    """The policy that Google gives a new bucket. It names no service account."""
    teams = {"Owner": ("Owner", "Editor"), "Reader": ("Viewer",)}
    return {
        f"{_LEGACY}{target}{role}": {f"project{team}:{_PROJECT}" for team in teams[role]}
        for target in (("Bucket", "Object") if uniform_access else ("Bucket",))
        for role in teams
    }


def _of_teams(teams: Iterable[str], project: ProjectRoles) -> set[str]:
    return {member for team in teams for member in project.get(f"roles/{team.lower()}", ())}


def crc32c_of(content: bytes) -> str:
    return base64.b64encode(google_crc32c.Checksum(content).digest()).decode()


@dataclass(frozen=True)
class StoredObject:
    name: str
    content: bytes = field(repr=False)
    content_type: str
    metadata: Mapping[str, str]
    generation: int = field(default_factory=lambda: next(_generations))
    created: str = field(default_factory=lambda: time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime()))

    @cached_property
    def crc32c(self) -> str:
        return crc32c_of(self.content)

    def resource(self, bucket: str) -> dict[str, Any]:
        return {
            "kind": "storage#object",
            "id": f"{bucket}/{self.name}/{self.generation}",
            "bucket": bucket,
            "name": self.name,
            "generation": str(self.generation),
            "metageneration": "1",
            "contentType": self.content_type,
            "size": str(len(self.content)),
            "crc32c": self.crc32c,
            "timeCreated": self.created,
            "updated": self.created,
            **({"metadata": dict(self.metadata)} if self.metadata else {}),
        }


@dataclass
class Bucket:
    name: str
    objects: dict[str, StoredObject] = field(default_factory=dict)
    bindings: dict[str, set[str]] = field(default_factory=dict)  # IAM members by role
    conditional: list[dict[str, Any]] = field(default_factory=list)  # bindings with a condition, as the API has them
    has_uniform_access: bool = True
    denied: set[str] = field(default_factory=set)  # permissions that the user lacks, such as storage.objects.create
    restricts_members: bool = False  # domain-restricted sharing, in an organisation other than the accounts'
    prevents_public_access: bool = False
    location: str = "US"
    project_number: str = PROJECT_NUMBER

    @property
    def viewers(self) -> set[str]:
        return self.bindings.setdefault(VIEWER_ROLE, set())

    def put(
        self,
        name: str,
        content: bytes,
        content_type: str = "application/octet-stream",
        metadata: Mapping[str, str] | None = None,
    ) -> StoredObject:
        self.objects[name] = StoredObject(name, content, content_type, metadata or {})
        return self.objects[name]

    def find(self, name: str) -> StoredObject:
        stored = self.objects.get(name)
        if stored is None:
            raise HttpError(404, "notFound", f"No such object: {self.name}/{name}")
        return stored

    def require(self, permission: str) -> None:
        if permission in self.denied:
            raise HttpError(403, "forbidden", f"The caller does not have {permission} access to {self.name}.")

    def require_generation(self, name: str, query: Mapping[str, str]) -> None:
        """Enforce ifGenerationMatch, in which 0 stands for no object."""
        stored = self.objects.get(name)
        generation = str(stored.generation if stored else 0)
        if query.get("ifGenerationMatch", generation) != generation:
            raise HttpError(412, "conditionNotMet", _UNMET)

    def resource(self, *, full: bool) -> dict[str, Any]:
        access = {
            "uniformBucketLevelAccess": {"enabled": self.has_uniform_access},
            "publicAccessPrevention": "enforced" if self.prevents_public_access else "inherited",
        }
        resource = {
            "kind": "storage#bucket",
            "name": self.name,
            "projectNumber": self.project_number,
            "location": self.location,
        }
        if full and not self.has_uniform_access and "storage.buckets.getIamPolicy" not in self.denied:
            acl = [{"entity": f"project-{team.lower()}s-{PROJECT_NUMBER}", "role": role} for team, role in _ACL.items()]
            return resource | {"iamConfiguration": access, "defaultObjectAcl": acl}
        return resource | {"iamConfiguration": access}

    def members_for(self, roles: Collection[str], name: str | None, project: ProjectRoles = _NO_ROLES) -> set[str]:
        """The members with one of the roles on an object, or with None on the bucket itself, as a list needs."""
        resource = f"projects/_/buckets/{self.name}" + (f"/objects/{name}" if name else "")
        members = {member for role in roles for policy in (self.bindings, project) for member in policy.get(role, ())}
        for item in self.conditional:
            if item["role"] in roles and condition_holds(item["condition"]["expression"], resource):
                members.update(item["members"])
        return members | _of_teams([team for team in _ACL if f"project{team}:{_PROJECT}" in members], project)

    def require_reader(
        self, machine: Machine | None, name: str | None = None, project: ProjectRoles = _NO_ROLES
    ) -> None:
        """Raise unless the machine may read. None stands for a caller without a token."""
        members = {"allUsers"}
        if machine:
            if not any(scope == CLOUD_PLATFORM_SCOPE or "/auth/devstorage." in scope for scope in machine.scopes):
                raise HttpError(403, "insufficientPermissions", "The token has no scope for Cloud Storage.")
            members |= {"allAuthenticatedUsers", f"serviceAccount:{machine.service_account}"}
        readers = self.members_for(_READING_ROLES if name else _LISTING_ROLES, name, project)
        if not members & (readers | (set() if self.has_uniform_access else _of_teams(_ACL, project))):
            caller = machine.service_account if machine else "An anonymous caller"
            raise HttpError(403, "forbidden", f"{caller} does not have storage.objects.get access to {self.name}.")

    def require_writer(self, machine: Machine | None, name: str, project: ProjectRoles = _NO_ROLES) -> None:
        if not (machine and {CLOUD_PLATFORM_SCOPE, STORAGE_WRITE_SCOPE} & set(machine.scopes)):
            raise HttpError(403, "insufficientPermissions", "The caller has no scope to write to Cloud Storage.")
        if f"serviceAccount:{machine.service_account}" not in self.members_for(_WRITING_ROLES, name, project):
            raise HttpError(403, "forbidden", f"{machine.service_account} may not write to {self.name}.")

    def policy(self, version: int = 3) -> dict[str, Any]:
        if self.conditional and version < 3:
            raise HttpError(400, "invalid", "A policy with conditions must be asked for in version 3.")
        bindings = [{"role": role, "members": sorted(members)} for role, members in self.bindings.items() if members]
        bindings += self.conditional
        return {
            "kind": "storage#policy",
            "resourceId": f"projects/_/buckets/{self.name}",
            "version": 3 if self.conditional else 1,
            "etag": crc32c_of(repr(bindings).encode()),
            "bindings": bindings,
        }

    def set_policy(self, policy: Mapping[str, Any]) -> None:
        if policy.get("etag") not in (None, self.policy()["etag"]):
            raise HttpError(412, "conditionNotMet", _UNMET)
        bindings = policy.get("bindings", [])
        conditional = [item for item in bindings if "condition" in item]
        if conditional and policy.get("version") != 3:
            raise HttpError(400, "invalid", "Conditions need version 3.")
        if conditional and not self.has_uniform_access:
            raise HttpError(412, "conditionNotMet", "Conditions need uniform bucket-level access.")
        known = {member for item in self.policy()["bindings"] for member in item["members"]}
        added = {member for item in bindings for member in item["members"]} - known
        if self.prevents_public_access and added & {"allUsers", "allAuthenticatedUsers"}:
            raise HttpError(
                412, "conditionNotMet", "Public members are not allowed: public access prevention is enforced."
            )
        if self.restricts_members and added:
            message = "One or more users named in the policy do not belong to a permitted customer."
            raise HttpError(412, "conditionNotMet", message)
        self.conditional = conditional
        self.bindings = {item["role"]: set(item["members"]) for item in bindings if "condition" not in item}
