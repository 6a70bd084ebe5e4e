"""Checks that static pods and add-ons are well formed, that kubelet would run the pods, and kubectl apply the rest."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import product

from trustygen.compiler.checks.credentials import check_document, holds_private_key
from trustygen.compiler.checks.files import NOT_JSON, NOT_JSON_HINT, json_error
from trustygen.compiler.checks.pods.admission import Candidate, check_admission
from trustygen.compiler.checks.pods.fields import REPEATED_POD_FIELD, FieldReader, dotted
from trustygen.compiler.checks.pods.resources import check_resources
from trustygen.compiler.checks.pods.rules import DUPLICATE_NAME, INVALID_POD, Object, violations
from trustygen.compiler.nested import KeyPath, list_at, value_at
from trustygen.compiler.plan.apis import withdrawal
from trustygen.compiler.plan.document import Document
from trustygen.compiler.plan.model import Addon, Plan
from trustygen.compiler.saltbase.rendered import Rendered
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.targets import Version
from trustygen.findings import Code, Finding, has_errors

EMPTY_ARGUMENT = Code(
    "empty-argument",
    cause="An item of a static pod's command or args is blank, as when a variable is empty. The program gets an "
    "empty argument, which most refuse.",
    cure='Put the item inside {% if %}, or write "" if it is meant.',
)
INVALID_ADDON = Code(
    "invalid-addon",
    cause="An add-on is not a Kubernetes object with apiVersion, kind and a name, so kubectl cannot apply it.",
    cure="Add what is missing, and part objects with a line of three dashes.",
)
REMOVED_API = Code(
    "removed-api",
    cause="An add-on has an apiVersion that this Kubernetes no longer serves, so the master cannot apply it.",
    cure="Take a newer release of the add-on, or move the object to the version that the hint names.",
)
API_REMOVED_NEXT = Code(
    "api-removed-next",
    cause="An add-on has an apiVersion that the next minor of Kubernetes no longer serves.",
    cure="Before you upgrade, take a newer release of the add-on, or move the object to the version in the hint.",
)
OTHER_NAMESPACE = Code(
    "other-namespace",
    cause="An object names another namespace than its entry of `addons` does. `kubectl -n` refuses that too.",
    cure="Take `namespace` out of the entry or of the object. If you waive this, the object keeps its own.",
)
SECRET_IN_ADDON = Code(
    "secret-in-addon",
    cause="An add-on is a Secret with data, which would be readable in dist/, the bucket and the master's metadata.",
    cure="Store the data with `secrets add`, and list {secret: NAME, keys: {KEY: NAME}} under addons. "
    "Waive the finding if its data is not secret.",
)

# apiVersion, or apiVersion and kind -> (the first minor without it, its successor)
_REMOVED = {
    **dict.fromkeys(("extensions/v1beta1", "apps/v1beta1", "apps/v1beta2"), (16, "apps/v1")),
    "extensions/v1beta1 Ingress": (22, "networking.k8s.io/v1"),
    "extensions/v1beta1 NetworkPolicy": (16, "networking.k8s.io/v1"),
    "extensions/v1beta1 PodSecurityPolicy": (16, "policy/v1beta1 up to 1.24, then Pod Security admission"),
    **{
        f"{group}.k8s.io/v1beta1": (22, f"{group}.k8s.io/v1")
        for group in ("apiextensions", "apiregistration", "rbac.authorization")
    },
    # These groups have had newer kinds in v1beta1 since.
    **{
        f"{group}.k8s.io/v1beta1 {kind}": (22, f"{group}.k8s.io/v1")
        for group, kinds in {
            "admissionregistration": ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"),
            "networking": ("Ingress", "IngressClass"),
            "scheduling": ("PriorityClass",),
            "storage": ("CSIDriver", "StorageClass"),
        }.items()
        for kind in kinds
    },
    "batch/v1beta1": (25, "batch/v1"),
    "policy/v1beta1": (25, "policy/v1"),
    "policy/v1beta1 PodSecurityPolicy": (25, "Pod Security admission"),
    "node.k8s.io/v1beta1": (25, "node.k8s.io/v1"),
    "autoscaling/v2beta1": (25, "autoscaling/v2"),
    "autoscaling/v2beta2": (26, "autoscaling/v2"),
    "flowcontrol.apiserver.k8s.io/v1beta1": (26, "a later version of that group"),
    "flowcontrol.apiserver.k8s.io/v1beta2": (29, "flowcontrol.apiserver.k8s.io/v1"),
}


def check_plan(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    kubernetes = cluster.kubernetes
    candidates: dict[str, Candidate] = {}
    for pod in plan.pods:
        # Released saltbase trees hold stray fields, and a DaemonSet, which their kubelets ignored.
        data, findings = _read(pod.document, kubernetes, pod.origin is None and kubernetes.has_saltbase)
        yield from findings
        if pod.origin:
            yield from check_document(pod.document)
        if data is None:
            continue
        candidate = Candidate(pod, data)
        if (first := candidates.setdefault(candidate.name, candidate)) is not candidate:
            message = f"{first.pod.document.origin().file} also has the pod {candidate.name}; kubelet runs only one"
            yield DUPLICATE_NAME.error(message, pod.document.origin("metadata", "name"))
    yield from check_admission(cluster, plan, list(candidates.values()))
    yield from check_resources(cluster, plan, list(candidates.values()))
    for addon in plan.addon_files:
        yield from _check_addon(addon, kubernetes)


def _check_addon(addon: Addon, kubernetes: Version) -> Iterator[Finding]:
    if addon.secret_keys:
        return  # we wrote it
    for document in addon.documents:
        yield from _check_object(document, kubernetes, addon.user, document.data)
        yield from check_document(document) if addon.user else ()
    if addon.user and not kubernetes.kubectl_retries_json_as_yaml:
        for rendered in {document.rendered: None for document in addon.documents}:
            yield from _check_json(rendered, "kubectl")
    for document, path, data in addon.objects() if addon.namespace and not addon.is_chart else ():
        if (own := value_at(data, "metadata", "namespace")) and own != addon.namespace:
            subject = f"{data.get('kind')} {value_at(data, 'metadata', 'name')}"
            message = f"{subject} names the namespace {own}, but its entry names {addon.namespace}"
            yield OTHER_NAMESPACE.error(message, document.origin(*path, "metadata", "namespace"), OTHER_NAMESPACE.cure)


def _check_json(rendered: Rendered, reader: str) -> Iterator[Finding]:
    if error := json_error(rendered.text):
        message = f"{reader} reads a file that starts with {{ as JSON, and this is not JSON: {error.msg.lower()}"
        yield NOT_JSON.error(message, rendered.origin(error.lineno, error.colno), NOT_JSON_HINT)


@lru_cache(maxsize=256)
def _read(document: Document, kubernetes: Version, lenient: bool) -> tuple[Object | None, tuple[Finding, ...]]:
    """The pod as kubelet sees it, or None if it would skip the file; and what is wrong with it."""
    kind = value_at(document.data, "kind")
    if isinstance(kind, str) and kind != "Pod":
        report = INVALID_POD.warning if lenient else INVALID_POD.error
        message = f"kubelet skips this file: a static pod's kind must be Pod, not {kind}"
        return None, (report(message, document.origin("kind"), "list other objects under `addons`"),)
    reader = FieldReader(document, kubernetes.minor, lenient)
    data = reader.read()
    broken = list(violations(data, kubernetes))
    findings = reader.findings + [
        violation.code.error(violation.message, document.origin(*violation.path), violation.hint)
        for violation in broken
        if not (violation.lacking and violation.path in reader.damaged and has_errors(reader.findings))
    ]
    if not lenient:
        findings += _check_json(document.rendered, "kubelet")
        findings += _empty_arguments(document)
        findings += [
            REPEATED_POD_FIELD.warning(f"{key} is given twice; only the last counts", document.rendered.origin_of(span))
            for span, key in document.repeated_keys
        ]
    return None if broken else data, tuple(findings)


def _empty_arguments(document: Document) -> Iterator[Finding]:
    """Warn of null items in command and args. It reads the raw document: FieldReader makes them ""."""
    for group, key in product(("initContainers", "containers"), ("command", "args")):
        for index, container in enumerate(list_at(document.data, "spec", group)):
            for number, item in enumerate(list_at(container, key)):
                if item is None:
                    path = ("spec", group, index, key, number)
                    message = f"{dotted(path)} is blank, so the program gets an empty argument"
                    yield EMPTY_ARGUMENT.warning(message, document.origin(*path), 'leave the item out, or write ""')


def _check_object(
    document: Document, kubernetes: Version, is_users: bool, data: object, path: KeyPath = ()
) -> Iterator[Finding]:
    if not isinstance(data, dict):
        yield INVALID_ADDON.error("an add-on must be a mapping with apiVersion and kind", document.origin(*path))
        return
    version, kind, metadata = data.get("apiVersion"), data.get("kind"), data.get("metadata")
    wanted = {"apiVersion": version, "kind": kind}
    if str(kind).endswith("List") and isinstance(data.get("items"), list):
        for number, item in enumerate(data["items"]):
            yield from _check_object(document, kubernetes, is_users, item, (*path, "items", number))
    else:
        wanted["metadata.name"] = value_at(metadata, "name")
    for key, value in wanted.items():
        if not (value and isinstance(value, str)):
            hint = "put it in quotes" if isinstance(value, int | float) else None
            if key == "metadata.name" and isinstance(metadata, dict) and "generateName" in metadata:
                hint = "kubectl apply cannot use generateName: give the object a fixed name"
            yield INVALID_ADDON.error(f"an add-on needs {key}, as text", document.origin(*path, *key.split(".")), hint)
    if not kubernetes.is_modern:
        return
    removal = _REMOVED.get(f"{version} {kind}") or _REMOVED.get(str(version)) or withdrawal(str(version), str(kind))
    if removal and is_users and kubernetes.minor + 1 == removal[0]:
        message = f"the next minor, 1.{removal[0]}, has no {kind} in {version}"
        yield API_REMOVED_NEXT.warning(message, document.origin(*path, "apiVersion"), f"use {removal[1]}")
    elif removal and kubernetes.minor >= removal[0]:
        message = f"Kubernetes {kubernetes.series} has no {kind} in {version}"
        hint = f"it was removed in 1.{removal[0]}; use {removal[1]}"
        yield REMOVED_API.error(message, document.origin(*path, "apiVersion"), hint)
    has_secret = (version, kind) == ("v1", "Secret") and any(
        _has_values(data.get(key)) for key in ("data", "stringData")
    )
    if has_secret and not holds_private_key(document.rendered.text.encode()):  # that is an error of its own
        message = f"the Secret {wanted['metadata.name']} would be readable in dist/, the bucket and metadata"
        hint = "store its data with `trustygen secrets add`, and list {secret: NAME, keys: {KEY: NAME}} under addons"
        origin = replace(document.origin(*path, "kind"), excerpt=None)
        yield SECRET_IN_ADDON.warning(message, origin, hint)


def _has_values(data: object) -> bool:
    return any(data.values()) if isinstance(data, dict) else bool(data)
