"""The part of a plan that depends on the manifest tree and on the generation of Kubernetes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from trustygen.compiler.plan.model import Daemon, File
from trustygen.compiler.saltbase.states import ManagedFile


@dataclass(frozen=True)
class Recipe:
    kubelet: Daemon  # with an empty config, no configuration file is written
    managed: tuple[ManagedFile, ...]  # the tree's files under layout.MANIFESTS and layout.ADDONS
    images: Mapping[str, str]  # NAME of each NAME.tar to load from the Kubernetes tarball, and the tag to give it
    health: Mapping[str, str]  # the health URL of each of layout.POD_COMPONENTS
    pillar: Mapping[str, Any]  # for the user's own templates too
    grains: Mapping[str, Any]
    files: tuple[File, ...] = ()  # the tree's other files that those pods read
    configs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # kubeconfigs and the like, by path
    inputs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # what a component reads beside its manifest
    settings: Mapping[str, str] = field(default_factory=dict)  # laid over release.env
