"""Checks that kubectl could apply each object of an add-on to this version's API server."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from trustygen.compiler.checks.credentials import holds_private_key
from trustygen.compiler.nested import KeyPath, value_at
from trustygen.compiler.plan.document import Document
from trustygen.compiler.spec.credentials import USE_A_SECRET
from trustygen.compiler.targets import Version
from trustygen.findings import Code, Finding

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
SECRET_IN_ADDON = Code(
    "secret-in-addon",
    cause="An add-on is a Secret with data, which would be readable in dist/, the bucket and the master's metadata.",
    cure="Make the Secret with kubectl once the cluster is up. Waive the finding if its data is not secret.",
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


def check_object(document: Document, kubernetes: Version, data: object, path: KeyPath = ()) -> Iterator[Finding]:
    if not isinstance(data, dict):
        yield INVALID_ADDON.error("an add-on must be a mapping with apiVersion and kind", document.origin(*path))
        return
    version, kind, metadata = data.get("apiVersion"), data.get("kind"), data.get("metadata")
    wanted = {"apiVersion": version, "kind": kind}
    if str(kind).endswith("List") and isinstance(data.get("items"), list):
        for number, item in enumerate(data["items"]):
            yield from check_object(document, kubernetes, item, (*path, "items", number))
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
    if (removal := _REMOVED.get(f"{version} {kind}") or _REMOVED.get(str(version))) and kubernetes.minor >= removal[0]:
        message = f"Kubernetes {kubernetes.series} has no {kind} in {version}"
        hint = f"it was removed in 1.{removal[0]}; use {removal[1]}"
        yield REMOVED_API.error(message, document.origin(*path, "apiVersion"), hint)
    has_secret = (version, kind) == ("v1", "Secret") and any(
        _has_values(data.get(key)) for key in ("data", "stringData")
    )
    if has_secret and not holds_private_key(document.rendered.text.encode()):  # that is an error of its own
        message = f"the Secret {wanted['metadata.name']} would be readable in dist/, the bucket and metadata"
        hint = f"make it with kubectl instead; or, for a file on the machines, {USE_A_SECRET}"
        origin = replace(document.origin(*path, "kind"), excerpt=None)
        yield SECRET_IN_ADDON.warning(message, origin, hint)


def _has_values(data: object) -> bool:
    return any(data.values()) if isinstance(data, dict) else bool(data)
