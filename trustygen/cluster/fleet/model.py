"""Resources, what every kind of resource must provide, and the ownership mark."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from trustygen.cluster.fleet.forms import Block, Command, Expression, Fields, mismatches
from trustygen.cluster.gce.compute import (
    Compute,
    Scope,
    location_of,
    metadata_items,
    metadata_of,
    region_of,
    relative,
    resource_path,
)
from trustygen.cluster.gce.compute_errors import ComputeError
from trustygen.cluster.gce.machine_metadata import POOL_LABEL
from trustygen.cluster.gce.managed_groups import Member
from trustygen.cluster.gce.transport import Json
from trustygen.cluster.secrets.model import Secrets
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import require_format
from trustygen.findings import Code, Finding

NOT_OURS = Code(
    "not-ours",
    cause="A resource that up would make exists, and up did not make it. up touches only its own.",
    cure="Choose another cluster name, name your own network and subnet under gce, or go on with `inject`.",
)

METADATA_FOLDER = "trustygen-metadata"  # in a Terraform module
_MARK_FORMAT = 1


@dataclass(frozen=True)
class Resource:
    """A cloud resource, as the API spells it. In a wanted one, links are paths; so is an access config's natIP."""

    kind: Kind
    path: str
    body: Mapping[str, Any] = field(repr=False)  # may hold secrets
    made_for: Group | None = None  # None if it serves the whole cluster, or was read from the cloud

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def group(self) -> Group:
        assert self.made_for, f"the {self} belongs to no group"
        return self.made_for

    @property
    def labels(self) -> Mapping[str, str]:
        labels: Mapping[str, str] = self.body.get("labels", {})
        return labels

    @property
    def metadata(self) -> dict[str, str]:
        """The metadata of an instance, or that which a template gives its machines."""
        return metadata_of(self.body.get("properties", self.body))

    @property
    def template(self) -> str:
        """The path of the template from which a managed group makes machines."""
        return relative(self.body["versions"][0]["instanceTemplate"])

    def with_metadata(self, more: Mapping[str, str]) -> Resource:
        return replace(self, body={**self.body, "metadata": {"items": metadata_items({**self.metadata, **more})}})

    def with_labels(self, more: Mapping[str, str]) -> Resource:
        return replace(self, body={**self.body, "labels": {**self.labels, **more}})

    def location(self, cluster: Cluster) -> dict[str, str]:
        """Its project, and its region or zone, as the exports name them."""
        project, zone = location_of(cluster, self.made_for)
        places = {"global": {}, "region": {"region": region_of(zone)}, "zone": {"zone": zone}}
        return {"project": project, **places[self.kind.scope]}

    def __str__(self) -> str:
        return f"{self.kind.title} {self.name}"


@dataclass(frozen=True)
class Inputs:
    """What the wanted resources are made from."""

    cluster: Cluster
    metadata: Mapping[str, Mapping[str, str]] = field(repr=False)  # by the name of the group
    ca_mark: str | None = None  # the exports have no secrets, and so none
    encryption_fingerprint: str | None = None
    secrets_revision: str | None = None


@dataclass(frozen=True)
class Live:
    """What the cloud holds of a cluster, by path. `foreign` have names like ours, without our mark."""

    ours: Mapping[str, Resource]
    foreign: Mapping[str, Resource]
    machines: Mapping[str, list[Member]]  # of each of our managed groups
    hidden: Mapping[OptionalKind, Finding] = field(default_factory=dict)  # kinds that the user may not list, and why

    def pool_of(self, resource: Resource) -> str | None:
        """The pool of a live template or managed group, which may have left the spec."""
        if "versions" in resource.body:
            resource = self.ours.get(resource.template, resource)
        pool: str | None = resource.body.get("properties", {}).get("labels", {}).get(POOL_LABEL)
        return pool

    def of_kind(self, kind: Kind) -> list[Resource]:
        return [resource for resource in self.ours.values() if resource.kind == kind]


@dataclass(frozen=True)
class Comparison:
    """What a kind may consult while it compares."""

    cluster: Cluster
    live: Live
    default_account: str  # what the service account `default` stands for


@dataclass(frozen=True)
class Session:
    """What a kind may use to change the cloud."""

    compute: Compute
    cluster: Cluster
    secrets: Secrets | None = None  # `down` has none


# Brings part of a live resource in line with the wanted one. It is safe to repeat.
Update = Callable[[Session, Resource], None]
Remedy = Update | Literal["replace", "refuse"]


class Difference(NamedTuple):
    text: str
    remedy: Remedy
    spec_path: tuple[str, ...] = ()  # the key to blame for a refusal


def difference(name: str, live: Any, wanted: Any, remedy: Remedy) -> list[Difference]:
    """Compare one value, and show it as `name`."""
    return [Difference(text, remedy) for text in mismatches(wanted, live, name)]


def differences(wanted: Mapping[str, Any], live: Json, remedy: Remedy, *keys: str) -> list[Difference]:
    """Compare `keys`, or all wanted fields."""
    return [item for key in keys or wanted for item in difference(key, live.get(key), wanted[key], remedy)]


class Kind(ABC):
    """One kind of cloud resource. `compare`, `gcloud` and `terraform` must each handle every field of the body."""

    collection: str
    title: str
    scope: Scope
    rank: int  # it names only resources of a lower rank
    terraform_type: str
    quota_metric: str | None = None  # the quota that counts resources of this kind
    update_method: str = ""  # the HTTP method that sets a whole body; without one, a live resource cannot change
    name_suffix = "(-.*)?"  # ours are named after the cluster, followed by a match of this

    @abstractmethod
    def wanted(self, inputs: Inputs) -> Iterable[Resource]:
        """The resources of this kind that the spec asks for."""

    def compare(self, resource: Resource, body: Fields, found: Json, context: Comparison) -> Iterable[Difference]:
        """How the live body differs, each time with the update that mends it."""
        return differences(body, found, self.update if self.update_method else "refuse")

    @abstractmethod
    def gcloud(self, resource: Resource, body: Fields) -> Iterable[Command]:
        """The commands that create it. The first is given the description."""

    @abstractmethod
    def terraform(self, resource: Resource, body: Fields, module: Module) -> Iterable[Block]:
        """The blocks that declare it."""

    def terraform_name(self, resource: Resource) -> str:
        """The name from which the resource's label in a module is made."""
        return resource.name

    def creation_details(self, resource: Resource, context: Comparison) -> Iterable[str]:
        """The details that `diff` shows for a resource that will be created."""
        return ()

    def permissions(self, resource: Resource, action: str) -> Iterable[str]:
        """Permissions without which it cannot be created, updated or deleted."""
        return [f"compute.{self.collection}.{action}"]

    def quota_use(self, body: Mapping[str, Any]) -> Mapping[str, int]:
        """What it uses of each quota, apart from its machines."""
        return {self.quota_metric: 1} if self.quota_metric else {}

    def list_live(self, compute: Compute, cluster: Cluster) -> list[Resource]:
        """The live resources of this kind that are named after the cluster, in each of its zones."""
        collections = dict.fromkeys(self.path(cluster, group=group) for group in (None, *cluster.groups))
        return [
            Resource(self, f"{collection}/{body['name']}", body)
            for collection in collections
            for body in compute.list_all(collection, filter=f"name eq '{cluster.name}{self.name_suffix}'")
        ]

    def list_everywhere(self, compute: Compute, names: str) -> list[Resource]:
        """The live resources of a zonal kind whose names match, also in zones that have left the spec."""
        found = compute.in_every_zone(self.collection, f"name eq '{names}'")
        return [Resource(self, relative(body["selfLink"]), body) for body in found]

    def create(self, session: Session, resource: Resource) -> None:
        try:
            session.compute.insert(resource.path.rpartition("/")[0], resource.body)
        except ComputeError as error:
            # An interrupted run's operation may have ended after we looked.
            if error.status != 409 or session.compute.get(resource.path).get("description") != mark(session.cluster):
                raise

    def update(self, session: Session, resource: Resource) -> None:
        session.compute.change(self.update_method, resource.path, resource.body)

    def delete(self, session: Session, resource: Resource) -> None:
        session.compute.delete(resource.path)

    def replace(self, session: Session, resource: Resource) -> None:
        self.delete(session, resource)
        self.create(session, resource)

    def path(self, cluster: Cluster, *name: str, group: Group | None = None) -> str:
        return resource_path(*location_of(cluster, group), self.scope, self.collection, *name)

    def new(self, cluster: Cluster, name: str, group: Group | None = None, **fields: Any) -> Resource:
        body = {"name": name, "description": mark(cluster), **fields}
        return Resource(self, self.path(cluster, name, group=group), body, group)


class OptionalKind(Kind):
    """A kind outside Compute Engine. A cluster that does not use one never calls its API."""

    scope = "global"

    def path(self, cluster: Cluster, *name: str, group: Group | None = None) -> str:
        return "/".join(("projects", str(cluster.gce.project), self.collection, *name))

    @abstractmethod
    def is_in_spec(self, cluster: Cluster) -> bool:
        """Whether the spec asks for resources of this kind."""

    @abstractmethod
    def is_used_by(self, cluster: Cluster, machine: Json) -> bool:
        """Whether a live instance, or a template's properties, suggest that an earlier spec did."""

    @abstractmethod
    def find_live(self, session: Session) -> Iterable[Resource]:
        """The live resources that may be the cluster's. Each body has its mark as `description`."""


class Module:
    """A Terraform module. It names the resources, so that each kind's form can refer to the others."""

    def __init__(self, cluster: Cluster, resources: Sequence[Resource]) -> None:
        self.cluster, self._resources = cluster, resources
        self._addresses = {r.path: f"{r.kind.terraform_type}.{self.label(r)}" for r in resources}

    def label(self, resource: Resource) -> str:
        """The resource's name in the module. States hold these, so they must never change."""
        name = resource.kind.terraform_name(resource)
        return name.removeprefix(self.cluster.name).lstrip("-").replace("-", "_") or "cluster"

    def block(self, resource: Resource, *children: Block, **attributes: Any) -> Block:
        """A resource block, with its name, project and location."""
        header = f'resource "{resource.kind.terraform_type}" "{self.label(resource)}"'
        return Block(header, *children, **{"name": resource.name, **resource.location(self.cluster), **attributes})

    def attributes(self, body: Fields, *keys: str) -> dict[str, Any]:
        """The fields that Terraform names as the API does, with references in place of the module's own paths."""
        return {name: self.link(v) if isinstance(v, str) else v for name, v in body.respelled("_", *keys).items()}

    def address(self, path: str) -> str:
        return self._addresses[path]

    def link(self, path: str, attribute: str = "self_link") -> Expression | str:
        """A reference to a resource of the module; the path itself for one of the user's."""
        return Expression(f"{self._addresses[path]}.{attribute}") if path in self._addresses else path

    def account(self, address: str, attribute: str = "email") -> Expression | str:
        """A service account's `email` or `member`, by reference if the module makes it."""
        if path := next((r.path for r in self._resources if r.body.get("email") == address), None):
            return self.link(path, attribute)
        return f"serviceAccount:{address}" if attribute == "member" else address

    def reserved_address(self, address: str) -> Expression | str:
        return self.link(next(r.path for r in self._resources if r.body.get("address") == address), "address")

    def all_of(self, kind: Kind) -> list[Expression]:
        return [Expression(self._addresses[resource.path]) for resource in self._resources if resource.kind == kind]

    def metadata_file(self, group: Group, key: str) -> Expression:
        return Expression(f'file("${{path.module}}/{METADATA_FOLDER}/{group.name}/{key}")')

    def node_secrets(self, group: Group) -> Expression:
        return Expression(f"local.{secrets_variable(self.cluster, group)}")


def secrets_variable(cluster: Cluster, group: Group) -> str:
    """The Terraform variable that holds a pool's kube-secrets. Pools that get none of the user's secrets share one."""
    return f"node_secrets_{str(group.pool).replace('-', '_')}" if cluster.secret_files(group) else "node_secrets"


class Owner(NamedTuple):
    cluster: str
    zone: str


def mark(cluster: Cluster) -> str:
    """The ownership mark. It is a description, because not every kind of resource has labels."""
    zone = location_of(cluster)[1]
    return f"Managed by trustygen (format {_MARK_FORMAT}) for the cluster {cluster.name} in {zone}."


def owner_of(body: Mapping[str, Any]) -> Owner | None:
    description = body.get("description", "")
    if written := re.match(r"Managed by trustygen \(format (\d+)\)", description):
        require_format(body["name"], int(written[1]), _MARK_FORMAT)
    owner = re.fullmatch(r"Managed by trustygen \(format \d+\) for the cluster (\S+) in (\S+)\.", description)
    return Owner(owner[1], owner[2]) if owner else None
