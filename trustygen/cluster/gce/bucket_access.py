"""A bucket's IAM policy, and whether it lets a service account read or write objects, as far as the user can see.

Google's default policies name no account. With uniform access they grant object roles to the project's viewers, editors
and owners. Without it they grant none, and those get access from each new object's ACL. Either way the answer is in the
project's policy.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property

from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.google_api import GoogleApi
from trustygen.cluster.gce.iam import change_policy
from trustygen.cluster.gce.replies import items_of, require_fields
from trustygen.cluster.gce.storage import Storage
from trustygen.cluster.gce.transport import Json, ignoring
from trustygen.errors import OperationError

Verdict = bool | None  # None: it cannot be told

_FULL_ROLES = ("objectUser", "objectAdmin", "admin")
_READING = {
    f"roles/storage.{name}" for name in (*_FULL_ROLES, "objectViewer", "legacyObjectReader", "legacyObjectOwner")
}
_WRITING = {f"roles/storage.{name}" for name in (*_FULL_ROLES, "legacyBucketWriter", "legacyBucketOwner")}
# Roles that are known to hold no more than the two sets say. Many of other services include access to objects.
_KNOWN_ROLES = re.compile(
    r"roles/(owner|editor|viewer|browser|storage\.(object|legacy)\w+"
    r"|(artifactregistry|compute|iam|iap|logging|monitoring|secretmanager|stackdriver)\.(?!.*[sS]erviceAgent).*)"
)
_PUBLIC = {"allUsers", "allAuthenticatedUsers"}
_TEAM = re.compile(r"project(Owner|Editor|Viewer):(.+)")
_ONE_WRITER = threading.Lock()  # our own threads would only refuse each other's etags


class BucketPolicy(GoogleApi):
    """A bucket's policy, of which trustygen changes only its own bindings."""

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

    def is_in_project(self) -> bool:
        """Whether the cluster's project lists the bucket among its own."""
        doing = f"list the buckets of {self.project}"
        pages = self.pages(doing, "GET", "b", project=self.project, prefix=self._bucket)
        return any(bucket["name"] == self._bucket for page in pages for bucket in items_of(doing, page, "items"))

    def edit(self, edit: Callable[[list[Json]], list[Json]]) -> None:
        def read_and_write() -> Json:
            policy = self._read()
            body = {"version": 3, "etag": policy["etag"], "bindings": edit(policy.get("bindings", []))}
            return self.call(f"change the policy of gs://{self._bucket}", "PUT", f"b/{self._bucket}/iam", body)

        with _ONE_WRITER:
            change_policy(read_and_write)

    def _read(self) -> Json:
        doing = f"read the policy of gs://{self._bucket}"
        policy = self.call(doing, "GET", f"b/{self._bucket}/iam", optionsRequestedPolicyVersion=3)
        return require_fields(doing, policy, "etag")


class BucketAccess:
    """Judges access from policies. A grant on a folder or an organisation is not seen, nor a policy that denies."""

    def __init__(self, compute: Compute, storage: Storage) -> None:
        self._resource_manager = GoogleApi(compute, "cloudresourcemanager")
        self.policy = BucketPolicy(compute, storage)
        self._projects: dict[str, list[Json] | None] = {}
        self.url = f"gs://{storage.bucket_name}"

    def how_to_grant(self, account: str, role: str) -> str:
        flags = f"--member serviceAccount:{account} --role {role}"
        return f"run `gcloud storage buckets add-iam-policy-binding {self.url} {flags}`"

    def may_read(self, account: str) -> Verdict:
        return _any_of(self._grants(account, _READING, by_acl=True))

    def may_write(self, account: str) -> Verdict:
        """Whether it may create and delete objects."""
        return _any_of(self._grants(account, _WRITING, by_acl=False))

    def is_open_to_all(self) -> bool:
        """Whether its policy is seen to let anybody write."""
        return any(item["role"] in _WRITING and _PUBLIC.intersection(item["members"]) for item in self._bindings or ())

    def _grants(self, account: str, roles: Collection[str], *, by_acl: bool) -> Iterator[Verdict]:
        yield self._granted(self._bindings, account, roles)
        yield self._granted(self._project_bindings(self._project), account, roles)
        if by_acl and self._bucket is None:
            # Without uniform access, which cannot be seen, the default policy has no role on objects.
            yield False if any("legacyObject" in binding["role"] for binding in self._bindings or ()) else None
        elif by_acl and self._bucket:
            yield from (
                self._is(_as_member(entry["entity"]), account) for entry in self._bucket.get("defaultObjectAcl", ())
            )

    def _granted(self, bindings: list[Json] | None, account: str, roles: Collection[str]) -> Verdict:
        if bindings is None:
            return None
        return _any_of(self._granted_by(binding, account, roles) for binding in bindings)

    def _granted_by(self, binding: Json, account: str, roles: Collection[str]) -> Verdict:
        role = binding["role"]
        if role not in roles and _KNOWN_ROLES.fullmatch(role):
            return False
        if role not in roles and role.startswith("roles/"):
            return None if f"serviceAccount:{account}" in binding["members"] else False
        is_member = _any_of(self._is(member, account) for member in binding["members"])
        return is_member if role in roles and "condition" not in binding else is_member and None

    def _is(self, member: str, account: str) -> Verdict:
        if team := _TEAM.fullmatch(member):
            role, bindings = f"roles/{team[1].lower()}", self._project_bindings(team[2])
            return self._granted(bindings and [item for item in bindings if item["role"] == role], account, [role])
        if member.startswith(("group:", "principalSet:")):
            return None
        return member in (f"serviceAccount:{account}", *_PUBLIC)

    @cached_property
    def _bindings(self) -> list[Json] | None:
        with ignoring(403):
            return self.policy.bindings()
        return None

    @cached_property
    def _bucket(self) -> Json | None:
        return self.policy.bucket(projection="full")

    @cached_property
    def _project(self) -> str | None:
        """The bucket's, which need not be the cluster's."""
        teams = (_TEAM.fullmatch(member) for binding in self._bindings or () for member in binding["members"])
        return (self._bucket or {}).get("projectNumber") or next((team[2] for team in teams if team), None)

    def _project_bindings(self, project: str | None) -> list[Json] | None:
        """The project's bindings.

        None if they are hidden, or Resource Manager's API is off: nothing else needs either.
        """
        if project and project not in self._projects:
            path, body = f"projects/{project}:getIamPolicy", {"options": {"requestedPolicyVersion": 3}}
            try:
                self._projects[project] = self._resource_manager.send("read its policy", "POST", path, body)["bindings"]
            except OperationError:
                self._projects[project] = None
        return self._projects.get(project or "")


def _as_member(entity: str) -> str:
    """An ACL's entity, as a policy would name it."""
    if team := re.fullmatch(r"project-(owner|editor|viewer)s-(.+)", entity):
        return f"project{team[1].title()}:{team[2]}"
    return re.sub("^user-", "serviceAccount:", re.sub("^group-", "group:", entity))


def _any_of(verdicts: Iterable[Verdict]) -> Verdict:
    result: Verdict = False
    for verdict in verdicts:
        if verdict:
            return True
        result = None if verdict is None else result
    return result
