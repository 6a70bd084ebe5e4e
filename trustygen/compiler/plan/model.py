"""Everything that the machines of one group will hold and run, before it becomes bytes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from trustygen.compiler.nested import KeyPath, value_at
from trustygen.compiler.plan.document import Document, objects_in
from trustygen.compiler.saltbase.states import ManagedFile
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Host
from trustygen.compiler.spec.workloads import Fetched
from trustygen.compiler.targets import Role
from trustygen.findings import Origin

# An address that starts so is relative to the bucket that kube-env names, which keeps the bucket out of the release.
STAGED = "staged:"

Flags = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class File:
    path: str
    content: bytes = field(repr=False)
    mode: int = 0o644
    origin: Origin | None = field(default=None, compare=False)  # None: one of ours
    restarts: tuple[str, ...] = field(default=(), compare=False)  # in a bundle: the jobs and pods that read it


@dataclass(frozen=True)
class SecretFile:
    """A file that the machine writes from its secrets, so that no release holds its bytes."""

    secret: str
    path: str
    mode: int
    origin: Origin | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Artifact:
    """Something that a machine downloads."""

    kind: Literal["kubernetes", "runtime", "runc", "cni", "image", "addon"]
    digest: str  # sha256:HEX or sha512:HEX
    urls: tuple[str, ...]
    local_path: Path | None = field(default=None, compare=False)
    prepared_from: str | None = field(default=None, compare=False)  # in a mirror: the download's digest, or an image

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
    environment: Mapping[str, str] = field(default_factory=dict)

    def setting(self, flag: str | None, key: tuple[str, ...], default: str) -> str:
        """The value in force: the flag's, else that at `key` of the configuration file, else the program's default."""
        if flag and self.flags.get(flag):
            return self.flags[flag][-1] or default
        value = value_at(self.config, *key) if key else None
        return default if value is None or value == "" else str(value)

    def switch(self, flag: str, key: str, *, default: bool) -> bool:
        """Like `setting`, for a boolean in any of Go's spellings."""
        return self.setting(flag, (key,), str(default)).lower() in ("true", "t", "1")

    def pairs(self, flag: str, key: str, sign: str = "=") -> dict[str, str] | None:
        """A map from the flag if it is set, else from the configuration file. None if neither sets it."""
        if values := self.flags.get(flag):
            parted = (item.partition(sign) for item in ",".join(values).split(",") if item.strip())
            return {name.strip(): value.strip() for name, _, value in parted}
        configured = self.config.get(key)
        return {str(name): str(value) for name, value in configured.items()} if isinstance(configured, dict) else None


@dataclass(frozen=True)
class Pod:
    """A static pod."""

    path: str  # in kubelet's manifest folder
    document: Document
    component: str | None  # which of layout.POD_COMPONENTS it is; None for any other pod
    origin: Origin | None  # the spec's entry, for a user's pod
    probe: str | None = None  # its health URL
    needs: tuple[str, ...] = ()  # the components without which it cannot work
    inputs: tuple[str, ...] = ()  # the files whose change restarts it

    @property
    def name(self) -> str:
        return self._metadata("name")

    @property
    def namespace(self) -> str:
        return self._metadata("namespace") or "default"

    def _metadata(self, key: str) -> str:
        """A field of the pod's metadata. It is empty in a malformed pod, which the checks refuse."""
        return str(value_at(self.document.data, "metadata", key) or "")


@dataclass(frozen=True)
class Addon:
    """A file of objects that the master applies: in the release at `path`, or fetched from `url`."""

    name: str
    user: bool  # listed under `addons`, and not a part of the manifest tree
    path: str | None = None
    documents: tuple[Document, ...] = field(default=(), repr=False)
    url: str | None = None
    digest: str | None = None
    # The entry's. `documents` then carry it, and hold the Namespace if only the master makes it; the file does neither.
    namespace: str | None = None
    origin: Origin | None = field(default=None, compare=False)  # the spec's entry
    is_chart: bool = False
    secret_keys: Mapping[str, str] = field(default_factory=dict, hash=False)  # see SecretAddon; the file has stand-ins
    fetched: Fetched | None = field(default=None, compare=False)  # what a mirror must hold to render it

    def objects(self) -> Iterator[tuple[Document, KeyPath, Any]]:
        """Each object, also inside a List, with its document and its path there."""
        return ((each, path, data) for each in self.documents for path, data in objects_in(each.data))


@dataclass(frozen=True)
class Job:
    """A row of the job table. A task runs to its end once per boot; a service is kept running."""

    name: str
    kind: Literal["task", "service"]
    description: str
    after: tuple[str, ...]  # tasks that must have succeeded and services that must have started; none: at boot
    inputs: tuple[str, ...] = ()  # the files whose change restarts or reruns it
    probe: str | None = None  # a health URL, or "runtime"
    phase: Literal["install", "run"] = "run"  # install: a task that the runtime or kubelet waits for
    command: tuple[str, ...] = ()  # only a user's job has one: ours run the agent, a script of machine/ or a daemon
    environment: tuple[tuple[str, str], ...] = ()
    origin: Origin | None = field(default=None, compare=False)

    @property
    def log(self) -> str:
        return f"/var/log/{self.name}.log"

    @property
    def user(self) -> bool:
        return bool(self.command)


@dataclass(frozen=True)
class Plan:
    group: Group
    labels: Mapping[str, str]  # those that we give kubelet, not those that it adds itself
    daemons: Mapping[str, Daemon]
    pods: tuple[Pod, ...]
    addon_files: tuple[Addon, ...]  # in the order in which the master applies them
    jobs: tuple[Job, ...]  # each follows those that it waits for
    artifacts: tuple[Artifact, ...]
    images: Mapping[str, str]  # NAME of each NAME.tar to load from the Kubernetes tarball, and the tag to give it
    settings: Mapping[str, object]  # the variables of release.env
    cni: Mapping[str, Any] | None  # the CNI configuration, with placeholders; None if machines write none
    configs: Mapping[str, Mapping[str, Any]]  # kubeconfigs and kube-proxy's configuration, by path
    files: tuple[File, ...]  # what goes out as it is: the user's files, and rendered manifests
    secret_files: tuple[SecretFile, ...]
    host: Host

    @property
    def role(self) -> Role:
        return self.group.role

    @property
    def name(self) -> str:
        return self.group.name

    @property
    def pool(self) -> str | None:
        return self.group.pool

    @property
    def addons(self) -> tuple[Document, ...]:
        """Every object of every add-on that the release holds."""
        return tuple(document for addon in self.addon_files for document in addon.documents)

    def readers(self) -> dict[str, tuple[str, ...]]:
        """For each input file, the names of the jobs and pods that read it."""
        names: dict[str, set[str]] = {}
        readers: tuple[Job | Pod, ...] = (*self.jobs, *self.pods)
        for reader in readers:
            for path in reader.inputs:
                names.setdefault(path, set()).add(reader.name)
        return {path: tuple(sorted(found)) for path, found in names.items()}


@dataclass(frozen=True)
class Recipe:
    """The part of a plan that depends on the manifest tree and on the generation of Kubernetes."""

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
