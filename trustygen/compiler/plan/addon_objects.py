"""The objects of a plan's add-ons, each with the line that declares it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from trustygen.compiler.nested import KeyPath, list_at, value_at
from trustygen.compiler.plan.document import Document
from trustygen.compiler.plan.model import Addon, Plan
from trustygen.findings import Origin

_TEMPLATE = ("spec", "template")
# Where each built-in kind describes its pods, by API group and kind.
_POD_TEMPLATES: dict[tuple[str, str], tuple[str, ...]] = {
    ("", "Pod"): (),
    ("", "ReplicationController"): _TEMPLATE,
    **{("apps", kind): _TEMPLATE for kind in ("DaemonSet", "Deployment", "ReplicaSet", "StatefulSet")},
    ("batch", "Job"): _TEMPLATE,
    ("batch", "CronJob"): ("spec", "jobTemplate", *_TEMPLATE),
}


@dataclass(frozen=True, eq=False)
class AddonObject:
    addon: Addon = field(repr=False)
    document: Document = field(repr=False)
    path: KeyPath  # in the document, which may be a List
    data: Any = field(repr=False)  # as written, so perhaps malformed

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def api_version(self) -> str:
        return str(value_at(self.data, "apiVersion") or "")

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def kind(self) -> str:
        return str(value_at(self.data, "kind") or "")

    @property
    def name(self) -> str:
        return str(value_at(self.data, "metadata", "name") or "")

    @property
    def namespace(self) -> str:
        """Where it lands, if its kind has namespaces."""
        return str(value_at(self.data, "metadata", "namespace") or "default")

    @property
    def pod_template(self) -> tuple[str, ...] | None:
        """The path of its pods' metadata and spec. None if it makes no pods."""
        return _POD_TEMPLATES.get((self.group, self.kind))

    def origin(self, *path: str | int) -> Origin:
        """The line of a field, or with no path that of the kind."""
        return self.document.origin(*self.path, *(path or ("kind",)))


def addon_objects(plan: Plan) -> list[AddonObject]:
    """In the order of the files."""
    return [AddonObject(addon, *each) for addon in plan.addon_files for each in addon.objects()]


def containers_at(pod_spec: Any) -> list[tuple[KeyPath, Any]]:
    """Each container and init container, with its path in the pod's spec."""
    groups = ("containers", "initContainers")
    return [((group, index), each) for group in groups for index, each in enumerate(list_at(pod_spec, group))]


def tolerates(pod_spec: Any, key: str, value: str = "") -> bool:
    """Whether a pod tolerates this taint with the effect NoSchedule."""
    return any(
        (each.get("effect") or "NoSchedule") == "NoSchedule"
        and (each.get("key") or key) == key
        and (each.get("operator") == "Exists" or (each.get("value") or "") == value)
        for each in list_at(pod_spec, "tolerations")
        if isinstance(each, dict)
    )
