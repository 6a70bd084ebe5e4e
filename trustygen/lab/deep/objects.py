"""Has the real API server judge static pods and add-ons."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from trustygen.agent.addons.applier import FOUNDATIONS
from trustygen.compiler.nested import value_at
from trustygen.compiler.plan.document import Document
from trustygen.compiler.plan.model import Addon, Plan, Pod
from trustygen.findings import Code, Origin
from trustygen.lab.deep import kubectl
from trustygen.lab.deep.failure import tidy
from trustygen.lab.deep.machine import Machine
from trustygen.lab.deep.verdict import Notes
from trustygen.lab.deep.web import Client, Reply
from trustygen.waiting import pause, polls

OBJECT_REFUSED = Code(
    "object-refused",
    cause="The real API server refuses a static pod, or an object of an add-on.",
    cure="The message has its words. Mend the object.",
)
MISSING_PREREQUISITE = Code(
    "missing-prerequisite",
    cause="An object needs a namespace, a definition or another object that nothing in the spec makes.",
    cure="Add that to `addons`. If someone else makes it, waive the finding.",
)

MIRROR = "kubernetes.io/config.mirror"
WEBHOOK_PATHS = {
    kind: f"/apis/admissionregistration.k8s.io/v1/{kind.lower()}s"
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
}

_NO_NAMESPACE = re.compile(r'namespaces "([^"]+)" not found')
_NO_KIND = re.compile(r'no matches for kind "([^"]*)" in version "([^"]*)"')
_NO_OBJECT = re.compile(r"not found|no \w+ with name \S+ was found")
_NEEDS_A_POD = re.compile(r"failed calling (admission )?webhook|conversion webhook|unable to handle the request")
_FIELD = re.compile(
    r"(?<![\w/=-])\.?((?:[a-z]\w*)(?:\.\w+|\[\d+\])*)(?:\[[^\]]*\])?(?:: (?:[A-Z]|field |expected)|\"$)"
)
_MOST_SINGLE_TRIES = 40
_DEFINITION_SECONDS = 180


def judge_pods(api: Client, plans: Sequence[Plan], notes: Notes) -> None:
    """Submit the static pods in a dry run, as the mirror pods that kubelet makes of them."""
    seen: set[str] = set()
    for pod in (pod for plan in plans for pod in plan.pods):
        if pod.document.rendered.text not in seen:
            seen.add(pod.document.rendered.text)
            _judge_pod(api, pod, notes)


def mirror_pod(pod: Pod, namespace: str, node: str) -> dict[str, Any]:
    data = pod.document.data
    metadata = data.get("metadata") or {}
    annotations = {**(metadata.get("annotations") or {}), MIRROR: "stand-in"}
    ours = {"name": f"{pod.name}-{node}", "namespace": namespace, "annotations": annotations}
    return {**data, "metadata": {**metadata, **ours}, "spec": {**(data.get("spec") or {}), "nodeName": node}}


def _judge_pod(api: Client, pod: Pod, notes: Notes) -> None:
    subject = f"the static pod {pod.name}"

    def create(namespace: str) -> Reply:
        body = mirror_pod(pod, namespace, "mirror")
        return api.request(f"/api/v1/namespaces/{namespace}/pods?dryRun=All&fieldValidation=Strict", "POST", body)

    reply = create(pod.namespace)
    if reply.status == 500:  # a webhook that has only just been removed
        pause(1)
        reply = create(pod.namespace)
    if reply.status in (403, 404):  # kubelet runs it all the same
        message = f"the API server will not show {subject}: {tidy(reply.message)}"
        code, path = (MISSING_PREREQUISITE, ("metadata", "namespace")) if reply.status == 404 else (OBJECT_REFUSED, ())
        notes.add(code.warning(message.replace("-mirror", ""), pod.document.origin(*path)))
        reply = create("kube-system")
    if reply.status in (400, 422):
        words = tidy(reply.message).replace(f"{pod.name}-mirror", pod.name)
        notes.add(OBJECT_REFUSED.error(f"the API server refuses {subject}: {words}", _origin(pod.document, words)))
    elif not reply.ok and reply.status != 403:
        notes.skip(subject, tidy(reply.message))


class AddonJudge:
    """Applies add-ons in the master's order: namespaces and definitions, each file, then again what failed."""

    def __init__(self, master: Machine, api: Client, notes: Notes) -> None:
        self._master, self._api, self._notes = master, api, notes
        own_tree = master.cluster.manifests is not None
        self._addons = [addon for addon in master.plan.addon_files if addon.user or own_tree]
        self._remote = [addon for addon in self._addons if not addon.path]
        self._built_in_groups = {group["name"] for group in api.request("/apis").data.get("groups", ())}
        self._unknown_kinds: set[tuple[str, str]] = set()
        self.webhooks: dict[tuple[str, str], dict[str, Any]] = {}  # as the server had them, by kind and name

    def apply_prerequisites(self) -> None:
        first = [each for addon in self._addons for each in addon.documents if _field(each, "kind") in FOUNDATIONS]
        # An error comes again with the whole add-on.
        if not kubectl.apply(self._master, kubectl.manifest_of(first), validate=False).ok and len(first) > 1:
            for addon in self._addons:
                own = [document for document in addon.documents if document in first]
                kubectl.apply(self._master, kubectl.manifest_of(own), validate=False)
        for document in first:
            if _field(document, "kind") == "CustomResourceDefinition":
                self._await_definition(document)

    def judge(self) -> None:
        for addon in self._remote:
            self._notes.skip(f"the add-on {addon.name}", "the master fetches it, and the sandbox has no network")
        failed = [(addon, self._apply_whole(addon)) for addon in self._addons if addon.path]
        for addon, documents in failed:
            tries = 0
            for document in documents:
                if (_field(document, "kind"), _field(document, "apiVersion")) in self._unknown_kinds:
                    continue
                if (tries := tries + 1) > _MOST_SINGLE_TRIES:
                    self._notes.skip(f"the rest of {addon.name}", f"over {_MOST_SINGLE_TRIES} of its objects fail")
                    break
                self._judge_object(addon, document)
                if _field(document, "kind") in WEBHOOK_PATHS:
                    self._remove_webhooks()

    def _apply_whole(self, addon: Addon) -> list[Document]:
        """Apply an add-on's file, and return the objects that may have failed."""
        content = next(file.content for file in self._master.plan.files if file.path == addon.path)
        outcome = self._apply(kubectl.manifest_of(addon.documents) if addon.namespace else content, addon)
        if any(str(value_at(data, "kind")) in WEBHOOK_PATHS for _, _, data in addon.objects()):
            self._remove_webhooks()
        if outcome.ok:
            return []
        wanted = [(_field(each, "kind").lower(), _field(each, "metadata", "name")) for each in addon.documents]
        missing = Counter(wanted) - Counter(outcome.applied)
        return [each for each, key in zip(addon.documents, wanted, strict=True) if key in missing]

    def _apply(self, manifest: bytes, addon: Addon) -> kubectl.Outcome:
        """Apply a manifest, and once more after a timeout or without the webhooks that no pod serves here."""
        outcome = kubectl.apply(self._master, manifest, validate=addon.user)
        if "failed calling" in outcome.errors:
            self._remove_webhooks()
        elif not outcome.timed_out:
            return outcome
        return kubectl.apply(self._master, manifest, validate=addon.user)

    def _remove_webhooks(self) -> None:
        """Set them aside, which is as if their pods ran and allowed everything."""
        self._notes.skip("what the add-ons' admission webhooks would say", "no pod runs in the sandbox")
        for kind, path in WEBHOOK_PATHS.items():
            for removed in self._api.request(path, "DELETE").data.get("items") or ():
                self.webhooks[kind, removed["metadata"]["name"]] = removed

    def _judge_object(self, addon: Addon, document: Document) -> None:
        subject = f"{_field(document, 'kind')} {_field(document, 'metadata', 'name')}".strip()
        outcome = self._apply(kubectl.manifest_of([document]), addon)
        if namespace := _NO_NAMESPACE.search(outcome.errors):
            self._lacks(subject, f"the namespace {namespace[1]}", document.origin("metadata", "namespace"))
            self._api.request("/api/v1/namespaces", "POST", {"metadata": {"name": namespace[1]}})
            outcome = self._apply(kubectl.manifest_of([document]), addon)
        if account := re.search(r"service account ([^/ ]+)/default\b", outcome.errors):  # its controller is late
            self._api.request(
                f"/api/v1/namespaces/{account[1]}/serviceaccounts", "POST", {"metadata": {"name": "default"}}
            )
            outcome = self._apply(kubectl.manifest_of([document]), addon)
        if outcome.ok:
            return
        words, kind = outcome.errors, _NO_KIND.search(outcome.errors)
        if outcome.timed_out or _NEEDS_A_POD.search(words):
            self._notes.skip(f"{subject} of {addon.name}", words)
        elif kind and "." in (group := kind[2].rpartition("/")[0]) and group not in self._built_in_groups:
            self._unknown_kinds.add((kind[1], kind[2]))
            self._lacks(subject, f"a definition of {kind[1]} in {kind[2]}", document.origin("apiVersion"))
        elif not kind and "Forbidden" in words and _NO_OBJECT.search(words):
            self._lacks(subject, f"another object ({words})", document.origin("kind"))
        else:
            origin = document.origin("apiVersion") if kind else _origin(document, words)
            self._notes.add(
                OBJECT_REFUSED.error(f"the API server refuses {subject}: {kind[0] if kind else words}", origin)
            )

    def _lacks(self, subject: str, what: str, origin: Origin) -> None:
        if self._remote:
            self._notes.skip(subject, f"it needs {what}, which an add-on at a URL may make")
        else:
            message = f"{subject} needs {what}, which nothing in the spec makes"
            self._notes.add(MISSING_PREREQUISITE.warning(message, origin, "the add-on fails until someone makes it"))

    def _await_definition(self, document: Document) -> None:
        """Wait until API discovery, which kubectl reads, lists a CustomResourceDefinition."""
        name = _field(document, "metadata", "name")
        for _ in polls(_DEFINITION_SECONDS, 0.1):
            live = self._api.request(f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}")
            conditions = (live.data.get("status") or {}).get("conditions") or ()
            if not live.ok or any(each["type"] == "NamesAccepted" and each["status"] == "False" for each in conditions):
                return
            spec = live.data["spec"]
            served = [version["name"] for version in spec["versions"] if version["served"]]
            listed = (self._api.request(f"/apis/{spec['group']}/{version}").text for version in served)
            if all(f'"{spec["names"]["plural"]}"' in text for text in listed):
                return


def _field(document: Document, *path: str) -> str:
    value = value_at(document.data, *path)
    return "" if value is None else str(value)


def _origin(document: Document, words: str) -> Origin:
    """The origin of the first field that the server's message names, or else of the object's kind."""
    for match in _FIELD.finditer(words):
        path: list[str | int] = [int(step) if step.isdigit() else step for step in re.findall(r"\w+", match[1])]
        if _field(document, str(path[0])):
            return document.origin(*path)
    return document.origin("kind")
