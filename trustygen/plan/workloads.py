"""Static pods and add-ons: the tree's and the user's, rendered and read."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import PurePath

from trustygen import layout
from trustygen.errors import InputError
from trustygen.findings import Finding, Origin
from trustygen.plan.document import MALFORMED_MANIFEST, Document, read_documents
from trustygen.plan.model import File, Pod
from trustygen.plan.recipe import Recipe
from trustygen.saltbase.rendered import Rendered
from trustygen.saltbase.template import render_text
from trustygen.spec.model import Cluster, Template, UserFile

_documents = lru_cache(maxsize=256)(read_documents)
_ADDON_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass
class Workloads:
    pods: list[Pod] = field(default_factory=list)
    addons: list[Document] = field(default_factory=list)
    files: list[File] = field(default_factory=list)

    def add_pod(self, path: str, rendered: Rendered, origin: Origin | None) -> None:
        documents = _documents(rendered)
        if len(documents) > 1:
            message = "kubelet reads only the first document of a static pod's file"
            raise InputError(MALFORMED_MANIFEST.error(message, documents[1].origin(), "give each pod its own file"))
        if not documents:
            return  # the template chose to have no pod here
        name = posixpath.basename(path).partition(".")[0]
        component = name if origin is None and name in layout.POD_COMPONENTS else None
        self.pods.append(Pod(path, documents[0], component, origin))
        place = layout.HELD_KUBE_PROXY if component == "kube-proxy" else path
        self.files.append(File(place, rendered.text.encode(), origin=origin))

    def add_addon(self, path: str, rendered: Rendered, origin: Origin | None) -> None:
        if path.endswith(_ADDON_SUFFIXES) and (documents := _documents(rendered)):
            self.addons += documents
            self.files.append(File(path, rendered.text.encode(), origin=origin))


def applies_to(item: Template | UserFile, pool: str | None) -> bool:
    if pool is None:
        return "master" in item.roles
    return "node" in item.roles and (not item.pools or pool in item.pools)


def plan_workloads(cluster: Cluster, pool: str | None, recipe: Recipe, problems: list[Finding]) -> Workloads:
    """Whatever renders. What does not is added to `problems`, so that one run reports it all."""
    workloads = Workloads()
    for managed in recipe.managed:
        add = workloads.add_pod if managed.path.startswith(layout.MANIFESTS) else workloads.add_addon
        try:
            add(managed.path, managed.rendered, None)
        except InputError as error:
            problems += error.findings

    variables = {**cluster.pillar, "pillar": recipe.pillar, "grains": recipe.grains}
    own = [(workloads.add_pod, f"{layout.MANIFESTS}/{_file_name(t)}", t) for t in cluster.pods if applies_to(t, pool)]
    if pool is None:
        # Numbered, because kubectl applies a folder in the order of its names.
        own += [
            (workloads.add_addon, f"{layout.ADDONS}/user-{number:03}-{_file_name(t).rpartition('.')[0]}.yaml", t)
            for number, t in enumerate(cluster.addons, 1)
        ]
    for add, path, template in own:
        try:
            add(path, render_text(template.name, template.text, variables), template.origin or Origin(template.name))
        except InputError as error:
            problems += error.findings
    return workloads


def _file_name(template: Template) -> str:
    """kubelet passes over a name that starts with a dot."""
    name = re.sub(r"[^A-Za-z0-9._-]|^\.", "_", PurePath(template.name).name)
    return name if "." in name else f"{name}.yaml"
