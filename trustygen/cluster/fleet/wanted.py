"""Every resource that a spec asks for. `up`, `diff` and the exports all start here."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.cluster.fleet.kinds import BALANCER_KINDS, KINDS, OPTIONAL_KINDS
from trustygen.cluster.fleet.model import Inputs, Resource
from trustygen.cluster.gce.compute import location_of
from trustygen.cluster.gce.machine_metadata import machine_metadata
from trustygen.compiler.pipeline import Build
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError
from trustygen.findings import Code, Finding

NOT_MANAGEABLE = Code(
    "not-manageable",
    cause="The spec describes a cluster that up and the exports of its resources cannot make.",
    cure="Create the machines your own way, and use `inject` or `export metadata`.",
)
MISSING_SETTING = Code(
    "missing-setting",
    cause="Machines need a key that a build can do without.",
    cure="Set the key that the message names.",
)


def wanted_resources(inputs: Inputs) -> list[Resource]:
    """The resources that the spec asks for, in an order in which they can be created."""
    require_manageable(inputs.cluster)
    return [resource for kind in (*OPTIONAL_KINDS, *KINDS, *BALANCER_KINDS) for resource in kind.wanted(inputs)]


def resources_without_secrets(build: Build, placeholder: str | None = None) -> list[Resource]:
    """The wanted resources, with `placeholder` as every node's kube-secrets, or without that key."""
    metadata = {bundle.name: machine_metadata(bundle, placeholder if bundle.pool else None) for bundle in build.bundles}
    return wanted_resources(Inputs(build.cluster, metadata))


def require_manageable(cluster: Cluster) -> None:
    findings = list(_obstacles(cluster))
    try:
        location_of(cluster)
    except InputError as error:
        findings += error.findings
    if findings:
        raise InputError(*findings)


def _obstacles(cluster: Cluster) -> Iterator[Finding]:
    gce, instead = cluster.gce, "create the machines your own way, and use `trustygen inject` or `export metadata`"
    if cluster.master.external:
        message = "the master is external, so its network and its nodes' groups are not trustygen's to manage"
        yield NOT_MANAGEABLE.error(message, cluster.origin("master", "external"), instead)
    elif cluster.network.mode == "routes":
        message = "trustygen makes alias ranges for pods, not routes"
        yield NOT_MANAGEABLE.error(message, cluster.origin("network", "mode"), instead)
    if not gce.bucket:
        yield MISSING_SETTING.error("machines need gce.bucket, to fetch releases from", cluster.origin("gce"))
    if not (gce.image or cluster.os.default_image or all(group.options.image for group in cluster.groups)):
        message = f"machines need gce.image: Google offers no image of {cluster.os.name} that runs cloud-init"
        yield MISSING_SETTING.error(message, cluster.origin("gce"), "name your own, or set os: noble")
    if gce.subnet and not gce.network:
        yield MISSING_SETTING.error("gce.subnet needs gce.network, which it is in", cluster.origin("gce", "subnet"))
