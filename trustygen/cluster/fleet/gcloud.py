"""The resources of `up` as a script of gcloud commands."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from itertools import groupby

from trustygen.cluster.fleet.fields import every_field_of
from trustygen.cluster.fleet.gcloud_words import shell_words
from trustygen.cluster.fleet.kinds.account import ACCOUNT
from trustygen.cluster.fleet.kinds.secret import MACHINE_SECRET
from trustygen.cluster.fleet.model import Kind, Resource
from trustygen.cluster.fleet.wanted import resources_without_secrets
from trustygen.compiler.pipeline import Build
from trustygen.compiler.spec.model import Cluster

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
        " ".join(["trustygen stage", *options]),
        "# This changes nothing. It stops the script if machines could not read the bucket, which they need to boot.",
        " ".join(["trustygen up --dry-run --no-preflight --no-deep >/dev/null", *options]),
    ]
    cluster = build.cluster
    for group in cluster.groups:
        role = f"--role {group.role}" + ("" if group.is_master else f" --pool {group.pool}")
        role += f" --master {cluster.masters.index(group) + 1}" if group in cluster.masters[1:] else ""
        lines.append(" ".join([f'trustygen export metadata {role} -o "$metadata/{group.name}" >/dev/null', *options]))
    afterwards: dict[Kind, str] = {
        ACCOUNT: "sleep 90 # other services take a while to know a new account",
        MACHINE_SECRET: " ".join(["trustygen secrets push", *options]),
    }
    for kind, alike in groupby(resources, key=lambda resource: resource.kind):
        lines += (f"\n{command}" for resource in alike for command in _commands(build.cluster, resource))
        lines += [f"\n{afterwards[kind]}"] if kind in afterwards else []
    return _PREAMBLE + "\n" + "\n".join(lines) + "\n"


def _commands(cluster: Cluster, resource: Resource) -> Iterator[str]:
    with every_field_of(resource.body, f"the gcloud form of the {resource}") as body:
        body.ignore("name")
        for number, command in enumerate(resource.kind.gcloud(resource, body)):
            description = None if number else body["description"]
            flags = {**resource.location(cluster), "description": description, **command.flags}
            yield " \\\n  ".join([f"gcloud {command.verb} {shlex.quote(command.name)}", *shell_words(flags)])
