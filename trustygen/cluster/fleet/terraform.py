"""The resources of `up` as a Terraform module. It holds no secret, and its state none of the master's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from trustygen.atomic import write_files
from trustygen.cluster.fleet.fields import every_field_of
from trustygen.cluster.fleet.hcl import Block, Expression
from trustygen.cluster.fleet.kinds.template import TEMPLATE
from trustygen.cluster.fleet.model import Inputs, Kind, Resource
from trustygen.cluster.fleet.wanted import wanted_resources
from trustygen.cluster.gce.compute import location_of, region_of
from trustygen.cluster.gce.machine_metadata import machine_metadata
from trustygen.compiler.emit.dist import FOREIGN_OUTPUT
from trustygen.compiler.pipeline import Build
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError

MAIN, METADATA_FOLDER = "main.tf", "trustygen-metadata"
_HEADER = "# Written by `trustygen export terraform`. Export again rather than edit."


def terraform_files(build: Build) -> dict[str, bytes]:
    resources = wanted_resources(Inputs(build.cluster, {b.name: machine_metadata(b, None) for b in build.bundles}))
    blocks = Module(build.cluster, resources).blocks()
    files = {MAIN: "\n\n".join([_HEADER, *("\n".join(block.lines()) for block in blocks)]) + "\n"}
    # In files of their own, which file() reads as they are: nothing in them is ever a template.
    files |= {f"{METADATA_FOLDER}/{b.name}/{key}": value for b in build.bundles for key, value in b.metadata().items()}
    return {name: text.encode() for name, text in files.items()}


def write_terraform(folder: Path, build: Build) -> list[str]:
    files, main = terraform_files(build), folder / MAIN
    if main.exists() and not main.read_bytes().startswith(_HEADER.encode()):
        message = f"trustygen did not write {main}, and will not replace it"
        raise InputError(FOREIGN_OUTPUT.error(message, hint="give the module a folder of its own"))
    write_files(folder, files)
    return list(files)


class Module:
    """Names the resources, so that each kind's Terraform form can refer to the others."""

    def __init__(self, cluster: Cluster, resources: Sequence[Resource]) -> None:
        self.cluster, self._resources = cluster, resources
        self._addresses = {r.path: f"{r.kind.terraform_type}.{self.label(r)}" for r in resources}

    def blocks(self) -> Iterator[Block]:
        oldest = "7.32" if self.cluster.has_balancer else "6.0"  # 7.32 brought connection_tracking_policy
        provider = Block("required_providers", google={"source": "hashicorp/google", "version": f">= {oldest}"})
        yield Block("terraform", provider, required_version=">= 1.6")
        for name, group in secrets_variables(self.cluster).items():
            export = f"trustygen export metadata --role node --pool {group.pool}"
            about = f"The file kube-secrets of `{export}`. It is kept in the state."
            yield Block(f'variable "{name}"', description=about, type=Expression("string"), sensitive=True)
            # A shell's $(cat FILE) drops the last newline, and machines read whole lines.
            yield Block("locals", **{name: Expression(f'"${{chomp(var.{name})}}\\n"')})
        for resource in self._resources:
            with every_field_of(resource.body, f"the Terraform form of the {resource}") as body:
                body.ignore("name", "description")  # without its mark, `up` leaves a resource alone
                yield from resource.kind.terraform(resource, body, self)

    def label(self, resource: Resource) -> str:
        """Its name in the module. States hold these, so they must never change."""
        name = resource.name
        if resource.made_for and resource.kind == TEMPLATE:
            name = resource.made_for.resource_name  # without a template's digest
        return name.removeprefix(self.cluster.name).lstrip("-").replace("-", "_") or "cluster"

    def block(self, resource: Resource, *children: Block, **attributes: Any) -> Block:
        """A resource block, with its name, project and location."""
        project, zone = location_of(self.cluster, resource.made_for)
        place = {"global": {}, "region": {"region": region_of(zone)}, "zone": {"zone": zone}}[resource.kind.scope]
        header = f'resource "{resource.kind.terraform_type}" "{self.label(resource)}"'
        return Block(header, *children, **{"name": resource.name, "project": project, **place, **attributes})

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
        return Expression(f"local.{_secrets_variable(self.cluster, group)}")


def secrets_variables(cluster: Cluster) -> dict[str, Group]:
    """The module's variables, each with a node group whose kube-secrets is its value."""
    variables: dict[str, Group] = {}
    for group in cluster.node_groups.values():
        variables.setdefault(_secrets_variable(cluster, group), group)
    return variables


def _secrets_variable(cluster: Cluster, group: Group) -> str:
    """Pools that get none of the user's secrets share one variable."""
    return f"node_secrets_{str(group.pool).replace('-', '_')}" if cluster.secret_files(group) else "node_secrets"
