"""Applies add-ons over the stored objects, with the code that does it on a master."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any, cast
from urllib.parse import quote

from trustygen.agent.addons.applier import FOUNDATIONS
from trustygen.agent.addons.inventory import Inventory
from trustygen.agent.addons.keeper import Keeper
from trustygen.agent.addons.objects import FIELD_MANAGER, Objects, Problem, label_of
from trustygen.agent.addons.sources import Addon
from trustygen.agent.addons.webhooks import GATEKEEPERS
from trustygen.agent.base.machine import Machine
from trustygen.agent.base.system import Failure
from trustygen.agent.clients.kube import Api, ApiError
from trustygen.compiler import layout
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.nested import KeyPath, value_at
from trustygen.compiler.plan.document import Document, objects_in
from trustygen.compiler.plan.hooks import hook_events
from trustygen.compiler.plan.model import Plan
from trustygen.findings import Code, Finding, Origin
from trustygen.lab.deep.failure import tidy
from trustygen.lab.deep.stored.control_plane import ControlPlane, NotJudgedError
from trustygen.lab.deep.stored.fields import field_named_in, refused_field
from trustygen.lab.deep.stored.setup import documents_in
from trustygen.lab.deep.web import Client

CHANGE_REFUSED = Code(
    "change-refused",
    cause="The API server would take this object in a new cluster, but refuses it over what the cluster has stored: "
    "usually for a field that cannot change.",
    cure="Take the change back, or give the object another name. Or delete it with kubectl just before `up`, and waive "
    "the finding for that run.",
)

_PATIENCE = 2.0  # for a definition to be served, or a webhook to be forgotten
_NEEDS_MORE = re.compile(r"only dynamically provisioned|typed (patch|live) object")


@dataclass(frozen=True)
class Wanted:
    """One object of an add-on."""

    addon: str
    data: dict[str, Any]  # as the master reads it, with a namespace whatever its kind
    document: Document
    path: KeyPath  # within the document
    is_users: bool

    def origin(self, *path: str | int) -> Origin:
        return self.document.origin(*self.path, *path)


def wanted_by_plan(plan: Plan) -> list[Wanted]:
    addons = (addon for addon in plan.addon_files if not addon.secret_keys)
    return [each for addon in addons for each in _wanted(addon.name, addon.documents, addon.namespace, addon.user)]


def wanted_by_release(bundle: Bundle) -> list[Wanted]:
    contents = {file.path: file.content for file in bundle.files}
    rows = json.loads(contents.get(layout.ADDON_TABLE, b"{}")).get("addons", ())
    return [
        each
        for row in rows
        if row.get("path") in contents and "secret_keys" not in row
        for each in _wanted(row["name"], documents_in(contents[row["path"]]), row.get("namespace"), row["user"])
    ]


def _wanted(addon: str, documents: Iterable[Document], namespace: str | None, is_users: bool) -> Iterator[Wanted]:
    """Hooks are made anew each time, and a webhook would wait for a pod, so both are left out."""
    for document in documents:
        for path, data in objects_in(document.data):
            names = (value_at(data, "apiVersion"), value_at(data, "kind"), value_at(data, "metadata", "name"))
            if (
                all(isinstance(name, str) for name in names)
                and data["kind"] not in GATEKEEPERS
                and not hook_events(data)
            ):
                plain = json.loads(json.dumps(data, default=str))
                plain["metadata"]["namespace"] = str(data["metadata"].get("namespace") or namespace or "default")
                yield Wanted(addon, plain, document, path, is_users)


class _SandboxApi(Api):
    def __init__(self, client: Client) -> None:
        self._sandboxed = client

    def _request(self, method: str, path: str, data: bytes | None, kind: str, seconds: int) -> Any:
        reply = self._sandboxed.request(path, method, data, headers={"Content-Type": kind})
        if not reply.ok:
            raise ApiError(reply.status or 503, reply.message)
        return reply.data


class Applier:
    """It remembers what it has applied, as a master does, so an unchanged object is not sent again."""

    def __init__(self, plane: ControlPlane) -> None:
        self._plane, self._api = plane, _SandboxApi(plane.api)
        # Only for an older minor does Objects need a machine, to fall back on kubectl.
        self._objects = Objects(cast(Machine, SimpleNamespace(minor=20)), self._api)

    @cached_property
    def _keeper(self) -> Keeper:
        try:
            return Keeper(self._objects, Inventory(self._objects, self._plane.cluster.kubernetes.minor))
        except (ApiError, Failure, ValueError) as error:
            raise NotJudgedError(f"the list of applied add-ons cannot be read: {tidy(str(error))}") from error

    def store(self, wanted: list[Wanted]) -> None:
        """Apply an earlier build's add-ons. What is refused, its cluster does not hold either."""
        self._apply_all(wanted)
        for claim in (each.data for each in wanted if each.data["kind"] == "PersistentVolumeClaim"):
            # Only a claim that has its volume may grow.
            status = {"phase": "Bound", "capacity": value_at(claim, "spec", "resources", "requests")}
            with suppress(ApiError):
                self._api.send("PATCH", f"{self._path(claim)}/status", {"status": status})

    def remove_gatekeepers(self) -> None:
        """Delete the stored webhooks, which no pod serves here, and with them the policies' bindings."""
        for kind in GATEKEEPERS:
            with suppress(ApiError):
                path = self._objects.collection("admissionregistration.k8s.io/v1", kind)
                if path and self._api.send("DELETE", path).get("items"):
                    self._plane.notes.skip("what the stored admission webhooks and policies would say", "no pod runs")

    def judge(self, wanted: list[Wanted]) -> Iterator[Finding]:
        for each, error in self._apply_all(wanted):
            words = tidy(str(error).partition(": ")[2])
            if Problem("", error).may_pass or _NEEDS_MORE.search(words):
                self._plane.notes.skip(f"{label_of(each.data)} of {each.addon} over the stored objects", words)
                continue
            live = None
            with suppress(ApiError):
                live = self._objects.get(each.data)
            message = f"the API server refuses {'to update' if live else 'to add'} {label_of(each.data)}: {words}"
            hint = "take it back, or give the object another name" if each.is_users else "take the change back"
            yield CHANGE_REFUSED.error(message, self._origin(each, live, words), hint if live else None)

    def _apply_all(self, wanted: list[Wanted]) -> list[tuple[Wanted, ApiError]]:
        """Apply in the master's order, and go on as long as waiting helps. Returns what is refused."""
        last = {(each.data["apiVersion"].rpartition("/")[0], each.data["kind"], *_name(each)): each for each in wanted}
        pending = sorted(last.values(), key=lambda each: each.data["kind"] not in FOUNDATIONS)
        declared = {each.data["metadata"]["name"] for each in pending if each.data["kind"] == "Namespace"}
        for name in {_name(each)[0] for each in pending} - declared:
            self._plane.api.request("/api/v1/namespaces", "POST", {"metadata": {"name": name}})
        refused: list[tuple[Wanted, ApiError]] = []
        while True:
            for _ in self._plane.polls(_PATIENCE):
                refused = [(each, error) for each in pending if (error := self._apply(each))]
                if len(refused) < len(pending) or not any(Problem("", error).may_pass for _, error in refused):
                    break
            if len(refused) in (0, len(pending)):
                return refused
            pending = [each for each, _ in refused]

    def _apply(self, wanted: Wanted) -> ApiError | None:
        if wanted.data["kind"] == "Pod":  # no controller makes it
            accounts = f"/api/v1/namespaces/{quote(_name(wanted)[0], '')}/serviceaccounts"
            self._plane.api.request(accounts, "POST", {"metadata": {"name": "default"}})
        try:
            self._keeper.keep(Addon({"name": wanted.addon, "user": wanted.is_users}), wanted.data)
        except ApiError as error:
            return error
        return None

    def _origin(self, wanted: Wanted, live: Any, words: str) -> Origin | None:
        cluster, field = self._plane.cluster, field_named_in(words)
        if not (wanted.is_users or cluster.manifests):  # nobody edits our templates
            keys = (("network", "dns"), ("network", "services")) if wanted.data["kind"] == "Service" else ()
            return next(filter(None, (cluster.origin(*key) for key in keys)), None)

        def is_refused(data: Any) -> bool:
            path = f"{self._path(data)}?dryRun=All&force=true&fieldManager={FIELD_MANAGER}"
            reply = self._plane.api.request(path, "PATCH", data)
            return not reply.ok and (f"{field}: " in reply.message or not field)

        return wanted.origin(*(refused_field(wanted.data, live, field, is_refused) or ("kind",)))

    def _path(self, data: Any) -> str:
        collection = self._objects.collection(data["apiVersion"], data["kind"], data["metadata"]["namespace"])
        return f"{collection}/{quote(data['metadata']['name'], '')}"


def _name(wanted: Wanted) -> tuple[str, str]:
    return wanted.data["metadata"]["namespace"], wanted.data["metadata"]["name"]
