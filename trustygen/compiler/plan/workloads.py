"""Renders and parses static pods and add-ons, the tree's and the user's."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass, field, replace

from trustygen.compiler import layout
from trustygen.compiler.nested import value_at
from trustygen.compiler.plan.addons import plan_addons
from trustygen.compiler.plan.document import MALFORMED_MANIFEST, cached_documents
from trustygen.compiler.plan.inputs import UserFiles
from trustygen.compiler.plan.model import Addon, File, Pod, Recipe
from trustygen.compiler.plan.state_requests import with_requests
from trustygen.compiler.plan.templates import file_name, render_template
from trustygen.compiler.saltbase.rendered import Rendered
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError, collecting
from trustygen.findings import Finding, Origin

_ADDON_SUFFIXES = (".yaml", ".yml", ".json")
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
        documents = cached_documents(rendered)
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

    def add_tree_addon(self, name: str, rendered: Rendered, file: File) -> None:
        if file.path.endswith(_ADDON_SUFFIXES) and (documents := cached_documents(rendered)):
            self.addons.append(Addon(self.unused_name(name), False, file.path, documents))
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
                workloads.add_tree_addon(re.sub(r"^[0-9]+-(?=.)", "", stem), managed.rendered, file)

    variables = {**cluster.pillar, "pillar": recipe.pillar, "grains": recipe.grains}
    for template in filter(group.gets, cluster.pods):
        with collecting(problems):
            rendered = render_template(template, variables)
            content = rendered.text.encode() if template.verbatim is None else template.verbatim
            path = f"{layout.MANIFESTS}/{file_name(template.name)}"
            workloads.add_pod(rendered, File(path, content, origin=template.origin or Origin(template.name)))
    for addon, own in plan_addons(cluster, variables, problems) if group.is_master else ():
        workloads.addons.append(replace(addon, name=workloads.unused_name(addon.name)))
        workloads.files += [own] if own else []
    workloads.pods = [_with_probe_and_inputs(pod, recipe, files) for pod in workloads.pods]
    return workloads


def _with_probe_and_inputs(pod: Pod, recipe: Recipe, files: UserFiles) -> Pod:
    spec = value_at(pod.document.data, "spec")
    own = recipe.inputs.get(pod.component or "", ())
    return replace(
        pod,
        probe=recipe.health.get(pod.component or ""),
        needs=_NEEDS.get(pod.component or "", ()),
        inputs=tuple(sorted({*pod.inputs, *own, *files.named_by(spec)})),
    )
