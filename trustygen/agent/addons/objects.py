"""Finds, applies and deletes objects of any kind, by the API server's discovery."""

import contextlib
import json
import re
from urllib.parse import quote

from ..base.machine import Machine
from ..clients.kube import Api, ApiError
from ..clients.kubectl import Kubectl
from ..clients.web import Unreachable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FIELD_MANAGER = "trustygen"
DIGEST = "trustygen.io/digest"  # on what runs once: of the manifest that it ran for

_FIRST_MINOR_WITH_SOUND_SERVER_SIDE = 21  # before, it refuses a port that names no protocol
# What another add-on, a controller, or a pod that has not started yet may still cure.
_MAY_PASS = re.compile(
    'failed calling (admission )?webhook|conversion webhook|no matches for kind|" not found|no \\w+ with name'
    "|could not find the requested resource|unable to handle the request|being (deleted|terminated)|not yet ready"
    "|connection (to the server .* was )?refused|Unable to connect|[Tt]imeout:|timed out|deadline exceeded|etcdserver"
)


class Problem(Exception):
    """Why an object is not as its add-on has it. `may_pass` says whether waiting can help."""

    def __init__(self, subject: str, reason: object, may_pass: "bool | None" = None) -> None:
        super().__init__("{}: {}".format(subject, reason) if subject else str(reason))
        if may_pass is None:
            status = getattr(reason, "status", 503) if isinstance(reason, Unreachable) else 0
            may_pass = status in (404, 409, 429, 503) or (status != 422 and bool(_MAY_PASS.search(str(reason))))
        self.subject, self.may_pass = subject, may_pass


def field(value: "Any", *keys: str) -> "Any":
    """The value under these keys, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def annotated(item: "Any", name: str, value: str) -> "Any":
    annotations = dict(field(item, "metadata", "annotations") or {}, **{name: value})
    return dict(item, metadata=dict(item["metadata"], annotations=annotations))


def label_of(item: "Any") -> str:
    return "{} {}".format(item["kind"], item["metadata"]["name"])


def identity(api_version: str, kind: str, namespace: str, name: str) -> str:
    """What tells an object from all others, in whichever version it is read."""
    return "/".join([api_version.rpartition("/")[0], kind, namespace, name])


class Objects:
    """Each method raises Unreachable. An object names a namespace even if its kind has none."""

    def __init__(self, machine: Machine, api: Api) -> None:
        self._machine, self.api = machine, api
        self._resources = {}  # type: dict[tuple[str, str], Any]

    def identity(self, item: "Any") -> str:
        resource = None
        with contextlib.suppress(ApiError):  # an API that an add-on's pod serves
            resource = self._resource(item["apiVersion"], item["kind"])
        namespace = item["metadata"]["namespace"] if not resource or resource["namespaced"] else ""
        return identity(item["apiVersion"], item["kind"], namespace, item["metadata"]["name"])

    def collection(self, api_version: str, kind: str, namespace: str = "") -> "str | None":
        """None if the server has no such kind."""
        resource = self._resource(api_version, kind)
        if not resource:
            return None
        scope = "/namespaces/" + quote(namespace, "") if resource["namespaced"] else ""
        return "{}{}/{}".format(_base(api_version), scope, resource["name"])

    def get(self, item: "Any") -> "Any":
        return self.api.attempt("GET", self._path(item))

    def apply(self, item: "Any") -> "Any":
        """Server-side, so that a large object need not fit into an annotation, and a Secret has no copy there."""
        path = self._path(item)
        if "/namespaces/{}/".format(item["metadata"]["namespace"]) not in path:
            item = dict(item, metadata={key: value for key, value in item["metadata"].items() if key != "namespace"})
        try:
            return self.api.apply(path, item, FIELD_MANAGER)
        except ApiError as error:
            is_sound = self._machine.minor >= _FIRST_MINOR_WITH_SOUND_SERVER_SIDE or item["kind"] == "Secret"
            if is_sound or "typed" not in str(error):
                raise
        result = Kubectl(self._machine).apply(json.dumps(item).encode(), validate=True)
        if not result.ok:
            raise ApiError(400, result.last_lines)
        return self.api.send("GET", path)

    def delete(self, live: "Any") -> None:
        body = {"preconditions": {"uid": live["metadata"]["uid"]}, "propagationPolicy": "Background"}
        self.api.attempt("DELETE", self._path(live), body)

    def replace(self, live: "Any", item: "Any") -> "Any":
        """Delete an object and make it anew, unless the server would refuse the new one."""
        self.api.attempt("POST", self._path(item).rpartition("/")[0] + "?dryRun=All&fieldValidation=Strict", item)
        self.delete(live)
        if self.get(item):
            raise ApiError(409, "the earlier one is being deleted")
        return self.apply(item)

    def _path(self, item: "Any") -> str:
        version, kind, metadata = item["apiVersion"], item["kind"], item["metadata"]
        collection = self.collection(version, kind, metadata.get("namespace", ""))
        if collection is None:
            raise ApiError(404, 'no matches for kind "{}" in version "{}"'.format(kind, version))
        return collection + "/" + quote(metadata["name"], "")

    def _resource(self, api_version: str, kind: str) -> "Any":
        """A kind that is missing is asked for again, as its definition may have come since."""
        if (api_version, kind) not in self._resources:
            listed = field(self.api.attempt("GET", _base(api_version)), "resources") or []
            self._resources.update(((api_version, each["kind"]), each) for each in listed if "/" not in each["name"])
        return self._resources.get((api_version, kind))


def _base(api_version: str) -> str:
    return ("/apis/" if "/" in api_version else "/api/") + quote(api_version)
