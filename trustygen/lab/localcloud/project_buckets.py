"""Cloud Storage's calls on a project: making a bucket, and listing its buckets."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from trustygen.lab.localcloud.buckets import Bucket, default_bindings
from trustygen.lab.localcloud.iam import PROJECT_NUMBER, Json
from trustygen.lab.localcloud.messages import HttpError, Request

_PART = r"[a-z0-9]([-_a-z0-9]{0,61}[a-z0-9])?"
_LOCATION = re.compile(r"US|EU|ASIA|[A-Z]+-[A-Z]+[0-9]+")


@dataclass
class ProjectBuckets:
    buckets: dict[str, Bucket]  # of every project, as all share one space of names
    denied: set[str] = field(default_factory=set)  # permissions that the user lacks on the project
    allowed_locations: Collection[str] = ()  # an organisation's policy; empty: any

    def handle(self, request: Request, project: str) -> Json:
        if not (asked := request.query.get("project")):
            raise HttpError(400, "required", "Required parameter: project")
        if asked not in (project, PROJECT_NUMBER):
            raise HttpError(400, "invalid", f"Unknown project id: {asked}")
        if not (verb := {"GET": "list", "POST": "create"}.get(request.method)):
            raise HttpError(405, "methodNotAllowed", "Buckets can only be listed and made here.")
        if f"storage.buckets.{verb}" in self.denied:
            raise HttpError(403, "forbidden", f"The caller does not have storage.buckets.{verb} access to the project.")
        if verb == "create":
            return self._create(request.json()).resource(full=False)
        items = [
            bucket.resource(full=False)
            for name, bucket in sorted(self.buckets.items())
            if bucket.project_number == PROJECT_NUMBER and name.startswith(request.query.get("prefix", ""))
        ]
        return {"kind": "storage#buckets", **({"items": items} if items else {})}

    def _create(self, body: Mapping[str, Any]) -> Bucket:
        name, location = body.get("name", ""), body.get("location", "US").upper()
        access = body.get("iamConfiguration", {})
        prevention = access.get("publicAccessPrevention", "inherited")
        _check_name(name)
        if not _LOCATION.fullmatch(location):
            raise HttpError(400, "invalid", "The specified location constraint is not valid.")
        if prevention not in ("inherited", "enforced"):
            raise HttpError(400, "invalid", "Public access prevention is inherited or enforced.")
        if self.allowed_locations and location not in self.allowed_locations:
            message = f"'{location.lower()}' violates constraint 'constraints/gcp.resourceLocations'"
            raise HttpError(412, "conditionNotMet", message)
        if found := self.buckets.get(name):
            is_own = found.project_number == PROJECT_NUMBER
            raise HttpError(409, "conflict", "You already own it." if is_own else "The bucket name is not available.")
        is_uniform = access.get("uniformBucketLevelAccess", {}).get("enabled", False)
        self.buckets[name] = Bucket(
            name,
            bindings=default_bindings(uniform_access=is_uniform),
            has_uniform_access=is_uniform,
            prevents_public_access=prevention == "enforced",
            location=location,
        )
        return self.buckets[name]


def _check_name(name: str) -> None:
    if not re.fullmatch(rf"{_PART}(\.{_PART})*", name) or not 3 <= len(name) <= 222:
        raise HttpError(400, "invalid", f"Invalid bucket name: '{name}'")
    if name.startswith("goog") or "google" in name:
        raise HttpError(400, "invalid", f"Use of this bucket name is restricted: '{name}'")
    if "." in name:
        raise HttpError(403, "forbidden", "You must verify site or domain ownership to create a bucket with this name.")
