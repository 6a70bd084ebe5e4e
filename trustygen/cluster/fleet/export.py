"""The resources of `up` as a gcloud script, or as a Terraform module.

Neither holds a secret, nor does the module's state: masters get theirs from `inject`, sealed.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from trustygen.atomic import write_files
from trustygen.cluster.fleet.forms import Block, Expression, every_field_of, shell_words
from trustygen.cluster.fleet.kinds.account import ACCOUNT
from trustygen.cluster.fleet.kinds.bucket import create_unless_there
from trustygen.cluster.fleet.model import METADATA_FOLDER, Module, Resource, secrets_variable
from trustygen.cluster.fleet.wanted import resources_without_secrets
from trustygen.compiler.emit.dist import FOREIGN_OUTPUT
from trustygen.compiler.pipeline import Build
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError

MAIN = "main.tf"
BUCKET_CHECK = ("up", "--dry-run", "--no-preflight", "--no-deep")  # the command that judges the bucket
_HEADER = "# Written by `trustygen export terraform`. Export again rather than edit."
_PREAMBLE = """\
#!/bin/sh
# Written by `trustygen export gcloud`: it creates what `trustygen up` would. Run it where you ran that.
set -eu
metadata=$(mktemp -d)
trap 'rm -rf "$metadata"' EXIT
"""


def gcloud_script(build: Build, spec_options: Sequence[str] = ()) -> str:
    """Write the script. `spec_options` are the -c, --set and --secrets with which it calls trustygen."""
    resources = resources_without_secrets(build, "")
    options = [shlex.quote(option) for option in spec_options]
    lines = [
        create_unless_there(build.cluster),
        "# This changes nothing. It stops the script if machines could not read the bucket, which they need to boot.",
        " ".join(["trustygen", *BUCKET_CHECK, *options, ">/dev/null"]),
        " ".join(["trustygen stage", *options]),
    ]
    cluster = build.cluster
    for group in cluster.groups:
        role = f"--role {group.role}" + ("" if group.is_master else f" --pool {group.pool}")
        role += f" --master {cluster.masters.index(group) + 1}" if group in cluster.masters[1:] else ""
        lines.append(" ".join([f'trustygen export metadata {role} -o "$metadata/{group.name}" >/dev/null', *options]))
    for kind, alike in groupby(resources, key=lambda resource: resource.kind):
        lines += (f"\n{command}" for resource in alike for command in _commands(build.cluster, resource))
        if kind == ACCOUNT:
            lines.append("\nsleep 90 # other services take a while to know a new account")
    lines.append("\n# Each waits until the master has booted and published its key, and seals the secrets to that.")
    for master in cluster.masters:
        lines.append(
            " ".join([f"trustygen inject --role master --instance {master.resource_name} --no-deep", *options])
        )
    return _PREAMBLE + "\n" + "\n".join(lines) + "\n"


def _commands(cluster: Cluster, resource: Resource) -> Iterator[str]:
    with every_field_of(resource.body, f"the gcloud form of the {resource}") as body:
        body.ignore("name")
        for number, command in enumerate(resource.kind.gcloud(resource, body)):
            description = None if number else body["description"]
            flags = {**resource.location(cluster), "description": description, **command.flags}
            yield " \\\n  ".join([f"gcloud {command.verb} {shlex.quote(command.name)}", *shell_words(flags)])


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
        about = f"The file kube-secrets of `{export}`. It holds no key."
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
