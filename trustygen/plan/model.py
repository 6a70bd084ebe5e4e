"""Everything that the master, or each machine of one pool, will hold and run, before it becomes bytes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from trustygen.findings import Origin
from trustygen.layout import group_name
from trustygen.plan.document import Document
from trustygen.targets import Role

# An address that starts so is relative to the bucket that kube-env names, which keeps the bucket out of the release.
STAGED = "staged:"

Flags = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class File:
    path: str
    content: bytes = field(repr=False)
    mode: int = 0o644
    origin: Origin | None = field(default=None, compare=False)  # None: one of ours


@dataclass(frozen=True)
class Artifact:
    """Something that a machine downloads."""

    kind: Literal["kubernetes", "runtime", "runc", "cni", "image"]
    digest: str  # sha256:HEX or sha512:HEX
    urls: tuple[str, ...]
    local_path: Path | None = field(default=None, compare=False)

    @property
    def object_name(self) -> str | None:
        """Its name under the bucket's prefix, if `stage` is to put it there."""
        return self.urls[0].removeprefix(STAGED) if self.urls[0].startswith(STAGED) else None


@dataclass(frozen=True)
class Daemon:
    """kubelet or the runtime: our defaults with the user's settings laid over them."""

    component: str
    flags: Flags
    config: Mapping[str, Any]
    # Flags whose values only the machine knows: the flag's name, and the variable of facts.env that holds it.
    fact_flags: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Pod:
    path: str  # in kubelet's manifest folder
    document: Document
    component: str | None  # which of layout.POD_COMPONENTS it is; None for any other pod
    origin: Origin | None  # the spec's entry, for a user's pod


@dataclass(frozen=True)
class Job:
    """A task runs to its end once per boot; a service is kept running."""

    name: str
    kind: Literal["task", "service"]
    description: str
    after: tuple[str, ...]  # tasks that must have succeeded and services that must have started; none: at boot
    log: str


@dataclass(frozen=True)
class Plan:
    pool: str | None  # None: the master
    machine_type: str
    labels: Mapping[str, str]  # those that we give kubelet, not those that it adds itself
    taints: tuple[str, ...]
    daemons: Mapping[str, Daemon]
    pods: tuple[Pod, ...]
    addons: tuple[Document, ...]
    jobs: tuple[Job, ...]
    artifacts: tuple[Artifact, ...]
    files: tuple[File, ...]  # all of the above as emitted, and the user's; two may collide until the checks pass

    @property
    def role(self) -> Role:
        return "master" if self.pool is None else "node"

    @property
    def name(self) -> str:
        return group_name(self.pool)
