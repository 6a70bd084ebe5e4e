"""Values of any size in Secret Manager, each found by its digest.

A version holds 64 KiB, so a value is a row of versions with the aliases `sDIGEST-1`, `sDIGEST-2` and so on.
"""

from __future__ import annotations

import base64
import hashlib
import os
from collections.abc import Callable, Collection, Mapping
from itertools import count, takewhile

import google_crc32c

from trustygen.cluster.gce.compute import Compute, last_part
from trustygen.cluster.gce.google_api import API_FAILED, GoogleApi
from trustygen.cluster.gce.replies import require_fields
from trustygen.cluster.gce.transport import ATTEMPTS, ApiError, Json, ignoring
from trustygen.waiting import retry

ENDPOINT_VARIABLE = "TRUSTYGEN_SECRET_MANAGER_ENDPOINT"
_PART_BYTES = 64 * 1024
_MOST_ALIASES = 50
_CONFLICTS = ("FAILED_PRECONDITION", "ABORTED")


def parts_of(secret: Mapping[str, Json], digest: str) -> list[str]:
    """The numbers of the versions that hold this value; none if the secret lacks it."""
    aliases = secret.get("versionAliases", {})
    return [aliases[name] for name in takewhile(aliases.__contains__, (_alias(digest, n) for n in count(1)))]


class SecretManager(GoogleApi):
    def __init__(self, compute: Compute) -> None:
        super().__init__(compute, "secretmanager", os.environ.get(ENDPOINT_VARIABLE))
        self._secrets = f"projects/{compute.project}/secrets"

    def secrets(self) -> list[Json]:
        return self.list_all("list the secrets", self._secrets, "secrets")

    def find(self, name: str) -> Json | None:
        doing = f"read the secret {name}"
        with ignoring(404):
            return require_fields(doing, self.call(doing, "GET", f"{self._secrets}/{name}"), "name")
        return None

    def create(self, name: str, body: Json) -> bool:
        """Create the secret. Returns False if it exists."""
        with ignoring(409):
            self.call(f"create the secret {name}", "POST", self._secrets, body, secretId=name)
            return True
        return False

    def delete(self, name: str) -> None:
        with ignoring(404):
            self.call(f"delete the secret {name}", "DELETE", f"{self._secrets}/{name}")

    def read(self, secret: Json, digest: str) -> bytes:
        name, content = last_part(secret["name"]), b""
        for version in parts_of(secret, digest):
            answer = self.call(f"read the secret {name}", "GET", f"{self._secrets}/{name}/versions/{version}:access")
            content += base64.b64decode(answer["payload"].get("data", ""))
        if hashlib.sha256(content).hexdigest() != digest:
            raise ApiError(API_FAILED.error(f"the secret {name} does not hold the value that it should"))
        return content

    def store(
        self, name: str, content: bytes, annotations: Mapping[str, str], may_replace: Callable[[Json], None]
    ) -> None:
        """Put a value in place of the secret's, unless `may_replace` raises for the live secret."""
        digest = hashlib.sha256(content).hexdigest()
        pieces = [content[start : start + _PART_BYTES] for start in range(0, len(content), _PART_BYTES)]
        if len(pieces) > _MOST_ALIASES:
            message = f"the secret {name} would take {len(content):,} bytes, and {_MOST_ALIASES * _PART_BYTES:,} fit"
            raise ApiError(API_FAILED.error(message, hint="remove secrets of your own that no machine needs"))
        added: list[str] = []

        def edit(secret: Json) -> Json:
            may_replace(secret)
            if not (versions := parts_of(secret, digest) or added):
                added.extend(self._add_version(name, piece) for piece in pieces)
                versions = added
            aliases = {_alias(digest, number): version for number, version in enumerate(versions, 1)}
            return {"versionAliases": aliases, "annotations": {**secret.get("annotations", {}), **annotations}}

        try:
            self._edit(name, edit)
        finally:
            # Versions that lost to another writer hold secrets that nothing would ever remove.
            if added:
                kept = (self.find(name) or {}).get("versionAliases", {}).values()
                self._destroy(name, set(added) - set(kept))

    def destroy_orphans(self, name: str) -> None:
        """Destroy the versions that an interrupted `store` left without an alias."""
        aliased = set((self.find(name) or {}).get("versionAliases", {}).values())
        versions = self.list_all(
            f"list the versions of the secret {name}", f"{self._secrets}/{name}/versions", "versions"
        )
        unaliased = {last_part(version["name"]) for version in versions if version["state"] == "ENABLED"} - aliased
        newest = max(map(int, aliased), default=0)  # a later one may be a colleague's, about to get its alias
        self._destroy(name, [version for version in unaliased if int(version) < newest])

    def _edit(self, name: str, edit: Callable[[Json], Json]) -> None:
        """Set fields under the secret's etag, and destroy the versions that thereby lose their alias."""
        path, doing = f"{self._secrets}/{name}", f"change the secret {name}"
        dropped: set[str] = set()

        def read_and_write() -> Json:
            secret = require_fields(doing, self.call(doing, "GET", path), "etag")
            fields = edit(secret)
            dropped.update(secret.get("versionAliases", {}).values())
            if any(value != secret.get(key, {}) for key, value in fields.items()):
                self.call(doing, "PATCH", path, fields | {"etag": secret["etag"]}, updateMask=",".join(fields))
            return fields

        written = retry(read_and_write, ApiError, lambda error: error.reason in _CONFLICTS, attempts=ATTEMPTS)
        self._destroy(name, dropped - set(written["versionAliases"].values()))

    def _add_version(self, name: str, content: bytes) -> str:
        payload = {"data": base64.b64encode(content).decode(), "dataCrc32c": str(google_crc32c.value(content))}
        path = f"{self._secrets}/{name}:addVersion"
        return last_part(self.call(f"add to the secret {name}", "POST", path, {"payload": payload})["name"])

    def _destroy(self, name: str, versions: Collection[str]) -> None:
        for version in sorted(versions):
            path = f"{self._secrets}/{name}/versions/{version}:destroy"
            with ignoring(400):  # it is destroyed already
                self.call(f"destroy an old version of the secret {name}", "POST", path, {})


def _alias(digest: str, number: int) -> str:
    return f"s{digest[:32]}-{number}"
