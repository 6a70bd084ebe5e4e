"""The resources of `up` as a Terraform module. It holds no secret, and its state none of the master's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from trustygen.atomic import write_files
from trustygen.cluster.fleet.fields import every_field_of
from trustygen.cluster.fleet.hcl import Block, Expression
from trustygen.cluster.fleet.model import METADATA_FOLDER, Module, Resource, secrets_variable
from trustygen.cluster.fleet.wanted import resources_without_secrets
from trustygen.compiler.emit.dist import FOREIGN_OUTPUT
from trustygen.compiler.pipeline import Build
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError

MAIN = "main.tf"
_HEADER = "# Written by `trustygen export terraform`. Export again rather than edit."


def terraform_files(build: Build) -> dict[str, bytes]:
    blocks = _blocks(build.cluster, resources_without_secrets(build))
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


def _blocks(cluster: Cluster, resources: Sequence[Resource]) -> Iterator[Block]:
    oldest = "7.32" if cluster.has_balancer else "6.0"  # 7.32 brought connection_tracking_policy
    provider = Block("required_providers", google={"source": "hashicorp/google", "version": f">= {oldest}"})
    yield Block("terraform", provider, required_version=">= 1.6")
    for name, group in secrets_variables(cluster).items():
        export = f"trustygen export metadata --role node --pool {group.pool}"
        about = f"The file kube-secrets of `{export}`. It is kept in the state."
        yield Block(f'variable "{name}"', description=about, type=Expression("string"), sensitive=True)
        # A shell's $(cat FILE) drops the last newline, and machines read whole lines.
        yield Block("locals", **{name: Expression(f'"${{chomp(var.{name})}}\\n"')})
    module = Module(cluster, resources)
    for resource in resources:
        with every_field_of(resource.body, f"the Terraform form of the {resource}") as body:
            body.ignore("name", "description")  # without its mark, `up` leaves a resource alone
            yield from resource.kind.terraform(resource, body, module)


def secrets_variables(cluster: Cluster) -> dict[str, Group]:
    """The module's variables, each with a node group whose kube-secrets is its value."""
    variables: dict[str, Group] = {}
    for group in cluster.node_groups.values():
        variables.setdefault(secrets_variable(cluster, group), group)
    return variables
