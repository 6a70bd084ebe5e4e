"""The part of a plan that depends on the manifest tree and on the generation of Kubernetes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from trustygen.plan.model import Daemon, File
from trustygen.saltbase.states import ManagedFile


@dataclass(frozen=True)
class Recipe:
    kubelet: Daemon  # with an empty config, no configuration file is written
    managed: tuple[ManagedFile, ...]  # the tree's files under layout.MANIFESTS and layout.ADDONS
    files: tuple[File, ...]  # what kubelet and those pods read, such as kubeconfigs
    images: Mapping[str, str]  # NAME of each NAME.tar to load from the Kubernetes tarball, and the tag to give it
    health: Mapping[str, str]  # the health URL of each of layout.POD_COMPONENTS
    pillar: Mapping[str, Any]  # for the user's own templates too
    grains: Mapping[str, Any]
    settings: Mapping[str, str] = field(default_factory=dict)  # laid over release.env
    scripts: tuple[str, ...] = ()  # names of machine/legacy*.sh to send along
