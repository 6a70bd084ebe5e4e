"""A cluster as typed values, with every default applied. schemas/cluster.schema.json documents each field."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import Any, Literal

from trustygen.compiler.layout import API_PORT, master_group_name, master_instance_name, node_group_name, pool_base_name
from trustygen.compiler.nested import KeyPath
from trustygen.compiler.spec.groups import ApiEndpoint, Group, Hardware, InstanceOptions
from trustygen.compiler.spec.workloads import AddonEntry, Renderer, SecretAddon, Template
from trustygen.compiler.targets import OperatingSystem, Role, Runtime, Version
from trustygen.findings import Origin


@dataclass(frozen=True)
class Gce:
    project: str | None
    zone: str | None  # the master's
    zones: tuple[str, ...]  # the pools' default; empty: `zone` alone
    bucket: str | None  # gs://BUCKET or gs://BUCKET/PREFIX, with no slash at the end
    image: str | None
    service_account: str | None
    network: str | None  # the user's own; None: `up` makes one
    subnet: str | None
    pod_range_name: str
    api_networks: tuple[IPv4Network, ...]
    egress: Literal["nat", "external-address", "none"]
    iam: Literal["existing", "managed"]
    secrets: Literal["metadata", "secret-manager"]


@dataclass(frozen=True)
class Network:
    nodes: IPv4Network
    pods: IPv4Network
    services: IPv4Network
    dns: IPv4Address
    domain: str
    pod_prefix: int  # the size of each machine's pod range
    pod_metadata_access: bool
    mode: Literal["alias", "routes"]
    cni: Literal["builtin", "none"]

    @property
    def api_service(self) -> IPv4Address:
        return self.services.network_address + 1


@dataclass(frozen=True)
class Proxy:
    url: str
    exceptions: tuple[str, ...]  # the user's alone


@dataclass(frozen=True)
class Host:
    sysctls: Mapping[str, str]
    modules: tuple[str, ...]
    ca_certificates: tuple[bytes, ...] = field(repr=False)  # one PEM certificate each
    proxy: Proxy | None


@dataclass(frozen=True)
class Backup:
    every: int  # seconds
    keep: int


@dataclass(frozen=True)
class Master:
    machine_type: str
    count: int
    address: IPv4Address
    second_address: IPv4Address
    third_address: IPv4Address
    balancer_address: IPv4Address
    names: tuple[str, ...]
    disk_gb: int
    boot_disk_gb: int
    external: str | None  # the URL of a master that trustygen does not manage
    backup: Backup | None  # as the spec has it; Cluster.backup is what applies
    host: Host  # with the cluster's beneath it
    options: InstanceOptions


@dataclass(frozen=True)
class Pool:
    name: str
    machine_type: str
    size: int | None  # None: left to an autoscaler
    max_size: int | None  # what an autoscaler may grow it to
    labels: Mapping[str, str]
    taints: tuple[str, ...]
    boot_disk_gb: int
    update_batch: int
    min_size: int | None
    surge: int
    zones: tuple[str, ...]  # empty: the cluster's
    kubernetes: Version | None  # None: the cluster's
    options: InstanceOptions
    components: Mapping[str, Component]  # those that the pool changes, with the cluster's settings beneath
    host: Host  # with the cluster's beneath it

    @property
    def initial_size(self) -> int:
        if self.size is not None:
            return self.size
        return 1 if self.min_size is None else self.min_size


@dataclass(frozen=True)
class Component:
    cpurequest: str | None
    memoryrequest: str | None
    log_level: int  # the component's, else the cluster's, else 2
    debug: bool  # docker, containerd and etcd, which have no numbered levels
    image: str | None
    # Names have no leading dashes, and `-` for `_`. A value is the text as typed, once per repeat of the
    # flag. No value at all (null in the spec) drops one of our defaults.
    flags: Mapping[str, tuple[str, ...]]
    feature_gates: Mapping[str, bool]
    config: Mapping[str, Any]  # merged into the configuration file of kubelet, kube-proxy or the runtime


@dataclass(frozen=True)
class CoreDns:
    """What `components.coredns` takes beside its requests and image."""

    replicas: int
    upstreams: tuple[str, ...]  # empty: the machine's own resolvers
    stub_domains: Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class UserJob:
    name: str
    kind: Literal["task", "service"]
    run: tuple[str, ...]
    env: Mapping[str, str]
    after: tuple[str, ...]
    before: tuple[str, ...]
    roles: tuple[Role, ...]
    pools: tuple[str, ...]
    origin: Origin | None


@dataclass(frozen=True)
class UserFile:
    path: str
    content: bytes = field(repr=False)
    mode: int
    roles: tuple[Role, ...]
    pools: tuple[str, ...]
    origin: Origin | None
    secret: str | None = None  # the name given to `secrets add`; `content` is then empty
    source: Path | None = field(default=None, compare=False)  # where `content` was read


@dataclass(frozen=True)
class ArtifactSource:
    """A local file, or addresses to try in order with their digest."""

    path: Path | None
    urls: tuple[str, ...]
    digest: str | None  # sha256:HEX or sha512:HEX; None only with a path
    origin: Origin | None
    roles: tuple[Role, ...] = ("master", "node")  # fewer only for an image archive


@dataclass(frozen=True)
class PreparedFile:
    """A file of a mirror, which stands in for a download, for a part of one, or for an image of a registry."""

    kind: Literal["kubernetes", "runtime", "runc", "cni", "image", "addon"]
    source: str  # the download's digest, or the image's name
    path: Path
    digest: str
    roles: tuple[Role, ...] = ("master", "node")
    pools: tuple[str, ...] = ()
    images: tuple[str, ...] = ()
    manifest: str | None = None  # the digest that the registry gave for `source`

    @property
    def is_from_registry(self) -> bool:
        return not self.source.startswith(("sha256:", "sha512:"))


@dataclass(frozen=True)
class Artifacts:
    kubernetes: ArtifactSource | None
    runtime: ArtifactSource | None
    runc: ArtifactSource | None
    cni: ArtifactSource | None
    images: tuple[ArtifactSource, ...]
    prepared: tuple[PreparedFile, ...] = ()
    # No key of the spec: in a rehearsal, the root filesystem's runtime stands in for the pin, whatever its faults.
    runtime_stands_in: bool = False


@dataclass(frozen=True)
class Monitor:
    """The health monitor's settings, with times in seconds. Machines read each field as MONITOR_NAME."""

    interval: int
    timeout: int
    failures: int
    startup_allowance: int
    kill_after: int
    max_backoff: int
    flap_restarts: int
    flap_window: int
    heartbeat: int
    disk_warning_percent: int
    certificate_warning_days: int
    metrics: bool


@dataclass(frozen=True)
class Deadlines:
    """Seconds until a machine reports failure. Machines read each field as DEADLINE_NAME."""

    metadata: int
    download: int
    stall: int
    disk: int
    runtime: int
    kubelet: int
    pods: int


@dataclass(frozen=True)
class Waiver:
    code: str
    match: str | None  # only findings whose message holds this text
    origin: Origin | None


@dataclass(frozen=True)
class Cluster:
    name: str
    os: OperatingSystem
    runtime: Runtime
    kubernetes: Version
    log_level: int
    requires: str | None  # the versions of trustygen that may apply this spec, as a PEP 440 specifier
    secrets_folder: Path
    certificate_lifetime: int  # seconds
    encrypt_secrets: bool
    prune_addons: bool
    cloud_provider: Literal["none", "external"]
    gce: Gce
    network: Network
    master: Master
    pools: Mapping[str, Pool]
    components: Mapping[str, Component]  # all of layout.COMPONENTS, coredns, and any named state of the user's tree
    coredns: CoreDns
    host: Host
    jobs: tuple[UserJob, ...]
    pods: tuple[Template, ...]
    files: tuple[UserFile, ...]
    addons: tuple[AddonEntry, ...]
    manifests: Path | None
    pillar: Mapping[str, Any]
    grains: Mapping[str, Any]
    artifacts: Artifacts
    monitor: Monitor
    deadlines: Deadlines
    waivers: tuple[Waiver, ...]
    folder: Path  # of the first spec file, else the current one: the CA's fingerprint lives here
    locate: Callable[[KeyPath], Origin | None] = field(repr=False, compare=False)
    renderer: Renderer | None = field(default=None, repr=False, compare=False)  # for charts and kustomizations

    def origin(self, *path: str | int) -> Origin | None:
        """Where the user wrote this key or list item, in its canonical spelling; None if it is a default."""
        return self.locate(path)

    @property
    def api_server(self) -> str:
        """The URL at which machines reach the API."""
        return self.endpoint.url

    @property
    def endpoint(self) -> ApiEndpoint:
        if self.master.external:
            return ApiEndpoint(self.master.external, None)
        address = self.master.balancer_address if self.has_balancer else self.master.address
        return ApiEndpoint(f"https://{address}:{API_PORT}", address)

    @property
    def has_balancer(self) -> bool:
        return len(self.masters) > 1

    @property
    def can_back_up(self) -> bool:
        return not self.master.external and not self.kubernetes.has_saltbase

    @property
    def backup(self) -> Backup | None:
        return self.master.backup if self.can_back_up else None

    @cached_property
    def masters(self) -> tuple[Group, ...]:
        """A group for each master. An external master has none."""
        master = self.master
        if master.external:
            return ()
        hardware = Hardware(master.machine_type, master.boot_disk_gb)
        zones = tuple(dict.fromkeys((self.gce.zone, *self.gce.zones)))
        addresses = (master.address, master.second_address, master.third_address)[: master.count]
        return tuple(
            Group(
                "master",
                master_group_name(index + 1),
                master_instance_name(self.name, index + 1),
                zones[index % len(zones)],
                hardware,
                address,
                options=master.options,
            )
            for index, address in enumerate(addresses)
        )

    @cached_property
    def node_groups(self) -> Mapping[str, Group]:
        """The groups of nodes, by pool name."""
        return {
            name: Group(
                "node",
                node_group_name(name),
                pool_base_name(self.name, name),
                self.gce.zone,
                Hardware(pool.machine_type, pool.boot_disk_gb),
                pool=name,
                options=pool.options,
            )
            for name, pool in self.pools.items()
        }

    @property
    def groups(self) -> tuple[Group, ...]:
        return (*self.masters, *self.node_groups.values())

    @property
    def uses_secret_manager(self) -> bool:
        return self.gce.secrets == "secret-manager"

    def pool_of(self, group: Group) -> Pool:
        """The pool of a group of nodes."""
        return self.pools[str(group.pool)]

    def zones_of(self, group: Group) -> tuple[str, ...]:
        """Where the group's machines are. Empty if the spec names no zone."""
        spread = () if group.is_master else self.pool_of(group).zones or self.gce.zones
        return spread or ((group.zone,) if group.zone else ())

    def secret_names(self, group: Group) -> list[str]:
        """The user's secrets that this group's machines use."""
        return sorted({name for name, _, _ in self.secret_uses(group)})

    def secret_uses(self, group: Group) -> list[tuple[str, str, Origin | None]]:
        """For each use of a secret on this group's machines: its name, what needs it, and where the spec says so."""
        uses = [(str(file.secret), file.path, file.origin) for file in self.secret_files(group)]
        addons = self.addon_secrets() if group.is_master else {}
        return uses + [(name, f"the Secret {entry.name}", entry.origin) for name, entry in addons.items()]

    def secret_files(self, group: Group) -> tuple[UserFile, ...]:
        """The entries of `files` that bring a secret to this group."""
        return tuple(file for file in self.files if file.secret and group.gets(file))

    def addon_secrets(self) -> dict[str, SecretAddon]:
        """The names of the user's secrets that masters need for add-ons, each with an entry that needs it."""
        entries = (entry for entry in self.addons if isinstance(entry, SecretAddon) and self.masters)
        return {name: entry for entry in entries for name in entry.keys.values()}

    def as_seen_by(self, group: Group) -> Cluster:
        """The cluster with the group's own `components`, `host` and `kubernetes` in force, also for `origin`."""
        own = self.master if group.is_master else self.pool_of(group)
        components = own.components if isinstance(own, Pool) else {}
        version = (own.kubernetes if isinstance(own, Pool) else None) or self.kubernetes
        if not components and own.host == self.host and version == self.kubernetes:
            return self

        def locate(path: KeyPath) -> Origin | None:
            may_differ = path[:1] in (("components",), ("host",), ("kubernetes",))
            return (self.locate((*group.spec_path, *path)) if may_differ else None) or self.locate(path)

        return replace(
            self, components={**self.components, **components}, host=own.host, kubernetes=version, locate=locate
        )
