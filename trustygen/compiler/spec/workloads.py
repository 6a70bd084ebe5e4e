"""Static pods and add-ons as the spec lists them, and the interface of the programs that render some."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from trustygen.compiler.targets import Role, Version
from trustygen.findings import Origin


@dataclass(frozen=True)
class Template:
    """A user's static pod, add-on or file of a chart's values."""

    name: str  # its path, as findings show it
    text: str = field(repr=False)
    roles: tuple[Role, ...]
    pools: tuple[str, ...]  # empty: every pool
    origin: Origin | None
    verbatim: bytes | None = field(default=None, repr=False)  # with `template: false`, what machines get
    folder: Path | None = None  # the folder that the spec lists, if the file was found in one
    namespace: str | None = None  # for an add-on's objects that name none


@dataclass(frozen=True)
class RemoteAddon:
    """An add-on that the master fetches."""

    url: str
    digest: str  # sha256:HEX
    origin: Origin | None
    namespace: str | None = None


class RemoteChart(NamedTuple):
    address: str  # oci://REGISTRY/NAME, the URL of an archive, or a chart's name in `repository`
    repository: str | None
    version: str | None
    digest: str  # sha256:HEX


@dataclass(frozen=True)
class Chart:
    source: Path | RemoteChart
    name: str  # the release's
    values: Template | Mapping[str, Any] = field(repr=False)
    is_template: bool  # whether the values are
    origin: Origin | None
    namespace: str | None


@dataclass(frozen=True)
class Kustomization:
    folder: Path
    origin: Origin | None
    namespace: str | None


@dataclass(frozen=True)
class SecretAddon:
    """A Kubernetes Secret that the master fills from the user's secrets."""

    name: str
    keys: Mapping[str, str]  # for each key, the name given to `secrets add`
    type: str
    origin: Origin | None
    namespace: str | None


AddonEntry = Template | RemoteAddon | Chart | Kustomization | SecretAddon


class Fetched(NamedTuple):
    """A file that rendering took from the network, or from a mirror."""

    pin: str  # sha256:HEX, by which a mirror lists it
    path: Path
    digest: str


class HelmRelease(NamedTuple):
    chart: Path
    name: str
    namespace: str
    values: str  # YAML
    kubernetes: Version
    apis: tuple[str, ...]  # each GROUP/VERSION and GROUP/VERSION/KIND that the cluster serves


class Renderer(Protocol):
    """Helm, kustomize and their downloads, which the compiler is handed. A failure is a TrustygenError."""

    def fetch(self, chart: RemoteChart, mirrored: Sequence[Fetched]) -> Fetched: ...

    def helm(self, release: HelmRelease, *, again: bool = False) -> str:
        """Run `helm template`. With `again` it runs afresh, so that chance and the clock show in the output."""

    def kustomize(self, folder: Path, mirrored: Sequence[Fetched]) -> tuple[str, Fetched | None]: ...
