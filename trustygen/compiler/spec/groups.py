"""Sets of identical machines, and the endpoint at which they reach the API."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from typing import Protocol

from trustygen.compiler.targets import Role


class MachineSelector(Protocol):
    """A spec entry that selects machines by `roles` and `pools`."""

    @property
    def roles(self) -> tuple[Role, ...]: ...

    @property
    def pools(self) -> tuple[str, ...]: ...


@dataclass(frozen=True)
class Hardware:
    machine_type: str
    boot_disk_gb: int


@dataclass(frozen=True)
class InstanceOptions:
    """What the spec asks of Compute Engine for a group's machines. None leaves the choice to the cluster."""

    image: str | None = None
    boot_disk_type: str | None = None
    service_account: str | None = None
    scopes: tuple[str, ...] = ()  # URLs, beside our own
    secure_boot: bool = False
    spot: bool = False
    local_ssds: int = 0
    accelerators: Mapping[str, int] = field(default_factory=dict, hash=False)
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)
    tags: tuple[str, ...] = ()
    metadata: Mapping[str, str] = field(default_factory=dict, hash=False, repr=False)


@dataclass(frozen=True)
class Group:
    """A master, or the nodes of one pool: what a plan, a bundle and a cloud resource are made for."""

    role: Role
    name: str  # in dist/ and in messages
    resource_name: str  # of a master's instance, or what the names of a pool's resources start with
    zone: str | None
    hardware: Hardware
    address: IPv4Address | None = None  # a master's fixed internal address
    pool: str | None = None  # a node group's key under `pools`
    options: InstanceOptions = field(default_factory=InstanceOptions)

    @property
    def is_master(self) -> bool:
        return self.role == "master"

    @property
    def spec_path(self) -> tuple[str, ...]:
        """Where the spec holds this group's settings, for `Cluster.origin`."""
        return ("master",) if self.is_master else ("pools", str(self.pool))

    def gets(self, entry: MachineSelector) -> bool:
        """Whether a pod, file or job of the spec is meant for this group."""
        return self.role in entry.roles and (self.is_master or not entry.pools or self.pool in entry.pools)


@dataclass(frozen=True)
class ApiEndpoint:
    """Where nodes and users reach the API. It need not be any master's own address."""

    url: str
    address: IPv4Address | None  # None: an external master's, known only by its URL
