"""What `up` would do: the wanted resources against the live ones. Nothing here changes anything."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from trustygen.deploy import versions
from trustygen.deploy.master import LiveMachine, ca_mark, find_master, master_metadata, require_same_ca
from trustygen.errors import InputError
from trustygen.findings import Code, Finding, has_errors
from trustygen.fleet import model, preflight
from trustygen.fleet.changes import Change, Rollout, master_change, pool_rollout, resource_changes
from trustygen.fleet.model import DISK, GROUP, INSTANCE, ROUTER, TEMPLATE, Resource, path_of
from trustygen.fleet.releases import Deployed, ReleaseChange, against_deployed
from trustygen.fleet.resources import master_disk_path, require_manageable, wanted_resources
from trustygen.fleet.survey import Live, group_template, survey, template_of
from trustygen.gce.compute import Compute, metadata_of
from trustygen.gce.machine_metadata import endpoint_for_machines, kube_env_of, machine_metadata, require_room
from trustygen.gce.storage import Storage
from trustygen.layout import SECRETS_KEY, master_instance_name
from trustygen.pipeline import Build
from trustygen.secrets.model import Secrets
from trustygen.secrets.store import check_live_secrets
from trustygen.spec.model import Cluster
from trustygen.targets import Version

NOT_OURS = Code(
    "not-ours",
    cause="A resource that up would make exists, and up did not make it. up touches only its own.",
    cure="Choose another cluster name, name your own network and subnet under gce, or go on with `inject`.",
)
TWO_CHANGES = Code(
    "two-changes",
    cause="The master would be replaced and change its Kubernetes version at once, with no release to go back to.",
    cure="Apply one change, then the other.",
)


@dataclass(frozen=True)
class Proposal:
    wanted: tuple[Resource, ...] = field(repr=False)
    live: Live = field(repr=False)
    changes: tuple[Change, ...]
    rollouts: tuple[Rollout, ...]
    releases: tuple[ReleaseChange, ...]
    warnings: tuple[Finding, ...]

    @property
    def is_empty(self) -> bool:
        return not (self.changes or self.rollouts)


def propose(build: Build, secrets: Secrets, compute: Compute, storage_endpoint: str | None = None) -> Proposal:
    """Raises InputError with everything that stands in the way."""
    cluster = build.cluster
    require_manageable(cluster)
    live = survey(compute, cluster)
    account = preflight.machine_account(compute, cluster)
    findings = [
        *preflight.check_project(compute, cluster),
        *preflight.check_bucket(Storage(cluster.gce.bucket or "", storage_endpoint), account, cluster),
    ]
    instance = live.ours.get(path_of(cluster, INSTANCE, master_instance_name(cluster.name)))
    master = LiveMachine.read(compute, instance.body) if instance else None
    _check_secrets(live, master, secrets)

    wanted = _wanted(build, secrets, master, endpoint_for_machines(storage_endpoint))
    if preflight.has_own_nat(compute, cluster):
        wanted = [resource for resource in wanted if resource.kind != ROUTER]
    findings += _strangers(compute, cluster, wanted, live, master)
    changes, refusals = resource_changes(cluster, wanted, live, account)
    wanted_master = next(resource for resource in wanted if resource.kind == INSTANCE)
    change = master_change(wanted_master, live, account)
    findings += (*refusals, *_check_versions(cluster, live, master, change))
    if has_errors(findings):
        raise InputError(*findings)

    rollouts = (pool_rollout(cluster, group, live) for group in wanted if group.kind == GROUP)
    return Proposal(
        wanted=tuple(wanted),
        live=live,
        changes=tuple(sorted([*changes, *filter(None, [change])], key=Change.order)),
        rollouts=tuple(filter(None, rollouts)),
        releases=tuple(against_deployed(_deployed(build, live, master, change), storage_endpoint)),
        warnings=tuple(findings),
    )


def _wanted(build: Build, secrets: Secrets, master: LiveMachine | None, endpoint: str | None) -> list[Resource]:
    metadata = {}
    node_secrets = secrets.metadata_value("node")
    for bundle in build.bundles:
        if bundle.role == "master":
            metadata[bundle.pool] = master_metadata(bundle, secrets, master, endpoint)
        else:
            metadata[bundle.pool] = machine_metadata(bundle, node_secrets, endpoint)
        require_room(bundle.name, metadata[bundle.pool])
    return [
        replace(item, body={**item.body, "labels": {**item.body["labels"], model.CA_LABEL: ca_mark(secrets)}})
        if item.kind == DISK
        else item
        for item in wanted_resources(build.cluster, metadata)
    ]


def _check_secrets(live: Live, master: LiveMachine | None, secrets: Secrets) -> None:
    for disk in live.of_kind(DISK):
        require_same_ca(f"the {disk}", disk.body.get("labels", {}).get(model.CA_LABEL), secrets)
    if master:
        master.check_secrets(secrets)
    for value in {metadata_of(template.body["properties"]).get(SECRETS_KEY) for template in live.of_kind(TEMPLATE)}:
        if value:
            check_live_secrets(secrets, value)


def _strangers(
    compute: Compute, cluster: Cluster, wanted: list[Resource], live: Live, master: LiveMachine | None
) -> Iterator[Finding]:
    for resource in wanted:
        if resource.path in live.foreign:
            own = {model.NETWORK: "gce.network", model.SUBNET: "gce.subnet"}.get(resource.kind)
            hint = "choose another name for the cluster" + (f", or set {own}: {resource.name} to use it" if own else "")
            yield NOT_OURS.error(f"the {resource} exists, and `up` did not make it", cluster.origin("name"), hint)
    if master is None and (other := find_master(compute, cluster)):
        message = f"{cluster.name} already has a master, {other.instance['name']}, which `up` did not make"
        yield NOT_OURS.error(message, cluster.origin("name"), "update it with `trustygen inject`")


def _check_versions(
    cluster: Cluster, live: Live, master: LiveMachine | None, change: Change | None
) -> Iterator[Finding]:
    running = _version_of_data(cluster, live, master)
    refusals = list(versions.check_master_change(cluster, running))
    yield from refusals
    if running is None or refusals:
        return
    if running != cluster.kubernetes and change and change.action == "replace":
        message = f"the master would be replaced ({'; '.join(change.details)}) and leave {running} in one step"
        yield TWO_CHANGES.error(
            message, cluster.origin("kubernetes"), f'first apply it with kubernetes: "{running.number}"'
        )
    for path, machines in live.machines.items():
        for template in sorted({template_of(machine) for machine in machines} & live.ours.keys()):
            if kube_env := kube_env_of(metadata_of(live.ours[template].body["properties"])):
                node = versions.parse_version(kube_env.kubernetes_version)
                yield from versions.check_nodes_keep_up(cluster, live.ours[path].pool or "", node)


def _version_of_data(cluster: Cluster, live: Live, master: LiveMachine | None) -> Version | None:
    """None for a master that has never come up: any version may be tried on that."""
    disk = live.ours.get(master_disk_path(cluster))
    proven = versions.parse_version(disk.body.get("labels", {}).get(model.VERSION_LABEL, "")) if disk else None
    if master and master.report and master.report.state in ("ready", "healing", "updating"):
        return master.version
    return proven


def _deployed(build: Build, live: Live, master: LiveMachine | None, change: Change | None) -> Iterator[Deployed]:
    bundles = {bundle.pool: bundle for bundle in build.bundles}
    if master and (kube_env := kube_env_of(master.metadata)):
        is_replaced = change is not None and change.action == "replace"
        yield Deployed("master", kube_env, bundles[None], "replaced" if is_replaced else "in-place")
    for group in live.of_kind(GROUP):
        # Halfway through a rollout, the machines run an older template than their group's.
        templates = {template_of(machine) for machine in live.machines[group.path]} or {group_template(group)}
        for template in sorted(templates & live.ours.keys()):
            kube_env = kube_env_of(metadata_of(live.ours[template].body["properties"]))
            if kube_env and group.pool in bundles:
                yield Deployed(bundles[group.pool].name, kube_env, bundles[group.pool], "replaced")
