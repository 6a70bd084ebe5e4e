"""Renders and parses static pods and add-ons, the tree's and the user's."""

from __future__ import annotations

import hashlib
import posixpath
import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

from trustygen.compiler import layout
from trustygen.compiler.nested import value_at
from trustygen.compiler.plan.document import MALFORMED_MANIFEST, read_documents
from trustygen.compiler.plan.inputs import UserFiles
from trustygen.compiler.plan.model import Addon, File, Pod, Recipe
from trustygen.compiler.plan.state_requests import with_requests
from trustygen.compiler.saltbase.rendered import Rendered
from trustygen.compiler.saltbase.template import render_text
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster, RemoteAddon, Template
from trustygen.errors import InputError, collecting
from trustygen.findings import Code, Finding, Origin

EMPTY_ADDON = Code(
    "empty-addon",
    cause="An add-on's source holds no object, as after a failed download. Pruning would delete all that it held.",
    cure="Put its content back, or take it out of `addons`. A template may leave objects out with {% if %}.",
)

_documents = lru_cache(maxsize=256)(read_documents)
_ADDON_SUFFIXES = (".yaml", ".yml", ".json")
_DIGEST_OF_NOTHING = f"sha256:{hashlib.sha256().hexdigest()}"
_NEEDS = {
    "kube-apiserver": ("etcd",),
    **dict.fromkeys(("kube-controller-manager", "kube-scheduler", "kube-proxy"), ("kube-apiserver",)),
}


@dataclass
class Workloads:
    pods: list[Pod] = field(default_factory=list)
    addons: list[Addon] = field(default_factory=list)
    files: list[File] = field(default_factory=list)
    # Where the release has the manifests that the machine installs later, by component.
    held: dict[str, str] = field(default_factory=lambda: {"kube-proxy": layout.HELD_KUBE_PROXY})

    def add_pod(self, rendered: Rendered, file: File) -> None:
        documents = _documents(rendered)
        if len(documents) > 1:
            message = "kubelet reads only the first document of a static pod's file"
            raise InputError(MALFORMED_MANIFEST.error(message, documents[1].origin(), "give each pod its own file"))
        if not documents:
            return  # the template chose to have no pod here
        name = posixpath.basename(file.path).partition(".")[0]
        component = name if file.origin is None and name in layout.POD_COMPONENTS else None
        place = self.held.get(component or "", file.path)
        self.pods.append(Pod(file.path, documents[0], component, file.origin, inputs=(place,)))
        self.files.append(replace(file, path=place))

    def add_addon(self, name: str, rendered: Rendered, file: File) -> None:
        if file.path.endswith(_ADDON_SUFFIXES) and (documents := _documents(rendered)):
            self.addons.append(Addon(self.unused_name(name), file.origin is not None, file.path, documents))
            self.files.append(file)

    def unused_name(self, wanted: str) -> str:
        """An add-on's name in reports, which must tell it from the others and hold no space."""
        name = base = re.sub(r"[^A-Za-z0-9._/-]", "_", wanted)
        taken, number = {addon.name for addon in self.addons}, 1
        while name in taken:
            number += 1
            name = f"{base}-{number}"
        return name


def plan_workloads(
    cluster: Cluster, group: Group, recipe: Recipe, files: UserFiles, problems: list[Finding]
) -> Workloads:
    """Render the group's pods and add-ons. Failures are added to `problems`, so that one run reports them all."""
    workloads = Workloads()
    if cluster.has_balancer:
        workloads.held["etcd"] = layout.HELD_ETCD
    for written in recipe.managed:
        with collecting(problems):
            managed = with_requests(cluster, written, problems)
            file = File(managed.path, managed.rendered.text.encode())
            if managed.path.startswith(layout.MANIFESTS):
                workloads.add_pod(managed.rendered, file)
            else:
                stem = posixpath.splitext(posixpath.relpath(managed.path, layout.ADDONS))[0]
                workloads.add_addon(re.sub(r"^[0-9]+-(?=.)", "", stem), managed.rendered, file)

    variables = {**cluster.pillar, "pillar": recipe.pillar, "grains": recipe.grains}
    for template in filter(group.gets, cluster.pods):
        with collecting(problems):
            workloads.add_pod(*_render(template, f"{layout.MANIFESTS}/{_file_name(template)}", variables))
    for number, addon in enumerate(cluster.addons if group.is_master else (), 1):
        if isinstance(addon, RemoteAddon):
            name = workloads.unused_name(posixpath.basename(urlsplit(addon.url).path.rstrip("/")) or "addon")
            workloads.addons.append(Addon(name, user=True, url=addon.url, digest=addon.digest))
            if addon.digest == _DIGEST_OF_NOTHING:
                problems.append(EMPTY_ADDON.error("this sha256 is that of an empty file", addon.origin))
            continue
        path = f"{layout.ADDONS}/user-{number:03}-{_file_name(addon).rpartition('.')[0]}.yaml"
        with collecting(problems):
            rendered, file = _render(addon, path, variables)
            if not any(_is_object(document.data) for document in _documents(rendered)) and not _has_jinja_code(addon):
                message = f"the add-on {addon.name} holds no object"
                raise InputError(EMPTY_ADDON.error(message, addon.origin, EMPTY_ADDON.cure))
            workloads.add_addon(_addon_name(addon), rendered, file)
    workloads.pods = [_with_probe_and_inputs(pod, recipe, files) for pod in workloads.pods]
    return workloads


def _render(template: Template, path: str, variables: dict[str, Any]) -> tuple[Rendered, File]:
    origin = template.origin or Origin(template.name)
    if template.verbatim is not None:
        return Rendered(template.name, template.text, template.text), File(path, template.verbatim, origin=origin)
    rendered = render_text(template.name, template.text, variables)
    return rendered, File(path, rendered.text.encode(), origin=origin)


def _is_object(data: Any) -> bool:
    """Whether this is anything but a List without objects, which `kubectl get` prints when it finds nothing."""
    if isinstance(data, dict) and str(data.get("kind")).endswith("List") and isinstance(data.get("items"), list):
        return any(map(_is_object, data["items"]))
    return True


def _has_jinja_code(template: Template) -> bool:
    """Whether it has Jinja code, outside comments, that could yield objects with other values."""
    code = re.sub(r"(?s:\{#.*?#\})|(?m:^[ \t]*#.*)", "", template.text)
    return template.verbatim is None and ("{%" in code or "{{" in code)


def _addon_name(addon: Template) -> str:
    path = PurePath(addon.name)
    return (PurePath(addon.folder.name) / path.relative_to(addon.folder)).as_posix() if addon.folder else path.name


def _with_probe_and_inputs(pod: Pod, recipe: Recipe, files: UserFiles) -> Pod:
    spec = value_at(pod.document.data, "spec")
    own = recipe.inputs.get(pod.component or "", ())
    return replace(
        pod,
        probe=recipe.health.get(pod.component or ""),
        needs=_NEEDS.get(pod.component or "", ()),
        inputs=tuple(sorted({*pod.inputs, *own, *files.named_by(spec)})),
    )


def _file_name(template: Template) -> str:
    """A safe file name for the template. It never starts with a dot, since kubelet skips such files."""
    name = re.sub(r"[^A-Za-z0-9._-]|^\.", "_", PurePath(template.name).name)
    return name if "." in name else f"{name}.yaml"
