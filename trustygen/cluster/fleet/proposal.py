"""What `up` would do: the wanted resources against the live ones. Nothing here changes anything."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from trustygen.agent.base.keyring import ISSUE, TRUST
from trustygen.cluster.deploy import versions
from trustygen.cluster.deploy.guards import check_master_updates, require_same_key, require_same_secrets
from trustygen.cluster.deploy.losses import refuse_losses
from trustygen.cluster.deploy.master import (
    LiveMachine,
    ca_marks,
    check_live_secrets,
    find_master,
    metadata_for,
    require_same_ca,
)
from trustygen.cluster.deploy.stage import Staged
from trustygen.cluster.fleet import preflight
from trustygen.cluster.fleet.access import open_drainer
from trustygen.cluster.fleet.bucket_state import BucketState, look_at_bucket
from trustygen.cluster.fleet.changes import Change, Rollout, resource_changes, rollouts
from trustygen.cluster.fleet.data_safety import (
    check_awaited_restore,
    check_data_disks,
    check_master_changes,
    check_quorum_of_disks,
    check_unused_backups,
)
from trustygen.cluster.fleet.deployed import Lag, lags, managed_machines
from trustygen.cluster.fleet.drain import Drainer
from trustygen.cluster.fleet.hidden_access import without_hidden
from trustygen.cluster.fleet.kinds.bucket import BUCKET
from trustygen.cluster.fleet.kinds.disk import CA_LABEL, DISK, ENCRYPTION_LABEL, VERSION_LABEL
from trustygen.cluster.fleet.kinds.instance import INSTANCE, live_master
from trustygen.cluster.fleet.kinds.managed_group import MANAGED_GROUP, pool_of, size_after
from trustygen.cluster.fleet.kinds.network import NETWORK
from trustygen.cluster.fleet.kinds.router import ROUTER
from trustygen.cluster.fleet.kinds.subnet import SUBNET
from trustygen.cluster.fleet.kinds.template import TEMPLATE
from trustygen.cluster.fleet.losses import (
    blind_pruning,
    check_capacity,
    deletion_losses,
    lost_audit_logs,
    lost_backups,
    lost_pods,
)
from trustygen.cluster.fleet.model import NOT_OURS, Comparison, Inputs, Live, Resource
from trustygen.cluster.fleet.permissions import check_bucket_permissions, check_grant_permissions, check_permissions
from trustygen.cluster.fleet.preflight import Preflight
from trustygen.cluster.fleet.quotas import check_quotas
from trustygen.cluster.fleet.registry_images import check_images
from trustygen.cluster.fleet.releases import ReleaseChange, against_deployed, unstaged
from trustygen.cluster.fleet.secret_records import check_revision
from trustygen.cluster.fleet.selection import Selection, check_in_place, check_pool_alone
from trustygen.cluster.fleet.survey import survey
from trustygen.cluster.fleet.wanted import require_manageable, resources_without_secrets, wanted_resources
from trustygen.cluster.fleet.without_secrets import inputs_without_secrets
from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.credentials import is_emulator
from trustygen.cluster.gce.machine_metadata import endpoint_for_machines, kube_env_of
from trustygen.cluster.gce.managed_groups import in_retiring_order
from trustygen.cluster.gce.storage import Storage
from trustygen.cluster.gce.transport import ApiError
from trustygen.cluster.kube.client import KubeError
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.secrets.projects import check_unshared
from trustygen.cluster.secrets.rotation import describe, is_unfinished
from trustygen.compiler.layout import SECRETS_KEY
from trustygen.compiler.pipeline import Build
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.targets import Version
from trustygen.errors import InputError, OperationError
from trustygen.findings import Code, Finding, has_errors
from trustygen.progress import SILENT

TWO_CHANGES = Code(
    "two-changes",
    cause="The master would be replaced and change its minor of Kubernetes at once, with no release to go back to.",
    cure="Run `trustygen upgrade`, or apply one change and then the other.",
)

Masters = dict[str, LiveMachine]  # those that exist, by the name of their group


@dataclass(frozen=True, order=True)
class SettingChange:
    """A key of the spec that differs between two builds."""

    key: str
    old: str
    new: str


@dataclass(frozen=True)
class Rotation:
    """The secrets have further phases, through which this run of `up` goes on."""

    summary: str
    drains: bool  # a later phase replaces every node


@dataclass(frozen=True, kw_only=True)
class Proposal:
    """Everything that `diff` and a plan show. One between two builds has no resources."""

    wanted: tuple[Resource, ...] = field(default=(), repr=False)
    live: Live = field(default_factory=lambda: Live({}, {}, {}), repr=False)
    changes: tuple[Change, ...] = ()
    rollouts: tuple[Rollout, ...] = ()
    releases: tuple[ReleaseChange, ...] = ()
    lags: tuple[Lag, ...] = ()
    unstaged: tuple[Staged, ...] = ()
    settings: tuple[SettingChange, ...] = ()
    bare_pods: tuple[str, ...] | None = ()  # those without a controller that drains will end; None if not known
    rotation: Rotation | None = None
    losses: tuple[Finding, ...] = ()
    warnings: tuple[Finding, ...] = ()

    @property
    def is_empty(self) -> bool:
        parts = self.changes, self.rollouts, self.releases, self.lags, self.unstaged, self.settings, self.rotation
        return not any(parts)


def approve_unless_lossy(proposal: Proposal, accepted: Collection[Finding] = ()) -> None:
    """Refuse a proposal with other losses than the `accepted` ones. For callers that ask nobody."""
    refuse_losses([loss for loss in proposal.losses if loss not in accepted])


def propose(
    build: Build,
    secrets: Secrets | None,
    compute: Compute,
    checks: Preflight | None = None,
    selection: Selection | None = None,
) -> Proposal:
    """Compare the build with the cloud.

    Raises with every obstacle: InputError, or OperationError if all are Google's.
    """
    cluster, checks, selection = build.cluster, checks or Preflight(), selection or Selection()
    require_manageable(cluster)
    storage = Storage(cluster.gce.bucket or "")
    bucket, access = _check_bucket_access(compute, storage, cluster, checks)
    try:
        live = survey(compute, cluster, needs_access=not checks.read_only)
        account = preflight.machine_account(compute, cluster)
        findings = list(preflight.check_project(compute, cluster))
    except ApiError as error:
        if error.status == 403 and checks.permissions:
            access += _check_permissions_to_create(compute, build)
        error.findings = (*error.findings, *access)
        raise
    if bucket.exists and not access:
        findings += preflight.check_uniform_access(cluster, bucket)
        findings += preflight.check_bucket(compute, storage, account, cluster)
        findings += check_unused_backups(storage, cluster, live) if checks.lost_data else ()
    instances = {group.name: live_master(cluster, live, group) for group in cluster.masters}
    masters = {name: LiveMachine(compute, instance.body) for name, instance in instances.items() if instance}
    inputs = _inputs(build, secrets, live, masters)
    wanted, unseen = without_hidden(cluster, live, wanted_resources(inputs))
    findings += unseen
    if preflight.has_own_nat(compute, cluster):
        wanted = [resource for resource in wanted if resource.kind != ROUTER]
    context = Comparison(cluster, live, account)
    changes, refusals = resource_changes([*wanted, *(() if bucket.exists else BUCKET.wanted(inputs))], context)
    changes = [change for change in changes if selection.includes(change, live)]
    if selection.pool is not None:
        findings += check_pool_alone(cluster, selection.pool, live, masters, secrets)
    if selection.in_place:
        findings += check_in_place(selection, wanted, context)
    chosen = [item for item in wanted if item.kind != MANAGED_GROUP or selection.takes(item.group.pool)]
    replacements = [change for change in changes if change.action == "replace" and change.resource.kind == INSTANCE]
    updates = [(bundle, masters[bundle.name]) for bundle in build.bundles if bundle.name in masters and not refusals]
    running = _version_of_data(live, masters)
    refusals += check_master_updates(cluster, running, updates)
    findings += (
        *_check_ownership(compute, cluster, wanted, live, masters),
        *refusals,
        *check_data_disks(cluster, live, may_be_lost=not checks.lost_data),
        *(check_quorum_of_disks(cluster, live, masters) if checks.lost_data else ()),
        *(check_awaited_restore(live, masters.values(), changes) if checks.lost_data else ()),
        *check_master_changes(cluster, live, masters, changes),
        *(_check_upgrade(cluster, live, running, replacements) if running else ()),
    )
    if secrets and checks.lost_data and not live.of_kind(DISK):
        findings += check_unshared(cluster, secrets)
    if checks.images:
        findings += check_images(build, is_emulated=is_emulator(compute.endpoint))
    if checks.permissions:
        access += check_permissions(compute, cluster, changes, account)
        access += check_grant_permissions(storage, changes) if bucket.exists else ()
    if checks.quotas:
        access += check_quotas(compute, context, chosen, changes, with_surge=not selection.in_place)
    if has_errors(findings) or access:
        raise (InputError if has_errors(findings) else OperationError)(*findings, *access)

    planned = rollouts(cluster, wanted, live, in_place=selection.in_place)
    deployed = managed_machines(compute, build, live, masters, replacements, selection)
    releases = against_deployed(deployed)
    losses = (
        *deletion_losses(cluster, changes),
        *(lost_backups(cluster, live, masters) if selection.pool is None else ()),
        *lost_audit_logs(live.ours[change.resource.path] for change in replacements),
        *blind_pruning(cluster, releases),
        *check_capacity(cluster, wanted, live, selection),
    )
    return Proposal(
        wanted=tuple(chosen),
        live=live,
        changes=tuple(changes),
        rollouts=tuple(rollout for rollout in planned if selection.takes(rollout.pool)),
        releases=tuple(releases),
        lags=lags(deployed),
        unstaged=unstaged(deployed) if bucket.exists else (),
        rotation=_rotation(cluster, secrets, selection),
        losses=losses,
        warnings=tuple(findings),
    )


def _rotation(cluster: Cluster, secrets: Secrets | None, selection: Selection) -> Rotation | None:
    if not secrets or selection.pool is not None or not is_unfinished(cluster, secrets):
        return None
    summary = describe(secrets) if secrets.phase else "the join token of trustygen 0.2 is withdrawn at the end"
    return Rotation(summary, secrets.phase in (TRUST, ISSUE) and not selection.in_place)


def with_bare_pods(
    proposal: Proposal, cluster: Cluster, secrets: Secrets | None, server: str | None = None
) -> Proposal:
    """Ask the API which pods the proposal's drains would end for good. They are a loss."""
    if proposal.rotation and proposal.rotation.drains:
        nodes = [machine.name for machines in proposal.live.machines.values() for machine in machines]
        pods = find_bare_pods(cluster, secrets, server, lambda _: nodes)
    elif any(rollout.drains for rollout in proposal.rollouts):
        pods = find_bare_pods(cluster, secrets, server, partial(_drained, proposal, cluster))
    else:
        return proposal
    return replace(proposal, bare_pods=pods, losses=(*proposal.losses, *lost_pods(cluster, pods)))


def find_bare_pods(
    cluster: Cluster, secrets: Secrets | None, server: str | None, choose_nodes: Callable[[Drainer], Iterable[str]]
) -> tuple[str, ...] | None:
    """List the nodes' pods that have no controller.

    None without secrets or an answer: the plan may be what mends that.
    """
    if secrets is None:
        return None
    try:
        with open_drainer(cluster, secrets, server, 0, SILENT) as drainer:
            return tuple(drainer.bare_pods(choose_nodes(drainer)))
    except KubeError:
        return None


def _check_bucket_access(
    compute: Compute, storage: Storage, cluster: Cluster, checks: Preflight
) -> tuple[BucketState, list[Finding]]:
    try:
        bucket = look_at_bucket(compute, storage, cluster)
        return bucket, list(check_bucket_permissions(storage)) if checks.bucket_permissions else []
    except OperationError as error:
        return BucketState(storage.url(""), exists=True), list(error.findings)


def _check_permissions_to_create(compute: Compute, build: Build) -> Iterator[Finding]:
    """Check the permissions for a new cluster, as what exists cannot be listed."""
    account = build.cluster.gce.service_account
    creations = (Change("create", resource) for resource in resources_without_secrets(build))
    return check_permissions(compute, build.cluster, creations, None if account == "default" else account)


def _inputs(build: Build, secrets: Secrets | None, live: Live, masters: Masters) -> Inputs:
    cluster, endpoint = build.cluster, endpoint_for_machines()
    if secrets is None:
        return inputs_without_secrets(build, live, masters, endpoint)
    _check_secrets(cluster, live, masters, secrets)
    metadata = {b.name: metadata_for(cluster, b, secrets, endpoint) for b in build.bundles}
    fingerprint = secrets.encryption_fingerprint(cluster)
    return Inputs(cluster, metadata, ca_marks(secrets)[0], fingerprint, secrets.revision)


def _check_secrets(cluster: Cluster, live: Live, masters: Masters, secrets: Secrets) -> None:
    for disk in live.of_kind(DISK):
        require_same_ca(f"the {disk}", disk.labels.get(CA_LABEL), secrets)
        require_same_key(cluster, secrets, f"the {disk}", disk.labels.get(ENCRYPTION_LABEL))
    for master in masters.values():
        require_same_secrets(cluster, secrets, master)
    check_revision(live, secrets)
    for value in {template.metadata.get(SECRETS_KEY) for template in live.of_kind(TEMPLATE)}:
        check_live_secrets(secrets, value)


def _check_ownership(
    compute: Compute, cluster: Cluster, wanted: list[Resource], live: Live, masters: Masters
) -> Iterator[Finding]:
    for resource in wanted:
        if resource.path in live.foreign:
            own = {NETWORK: "gce.network", SUBNET: "gce.subnet"}.get(resource.kind)
            hint = "choose another name for the cluster" + (f", or set {own}: {resource.name} to use it" if own else "")
            yield NOT_OURS.error(f"the {resource} exists, and `up` did not make it", cluster.origin("name"), hint)
    if not masters and (other := find_master(compute, cluster)):
        message = f"{cluster.name} already has a master, {other.name}, which `up` did not make"
        yield NOT_OURS.error(message, cluster.origin("name"), "update it with `trustygen inject`")


def _check_upgrade(cluster: Cluster, live: Live, running: Version, replacements: list[Change]) -> Iterator[Finding]:
    if any(versions.check_master_change(cluster, running)):
        return  # that refusal says it all
    origin = cluster.origin("kubernetes")
    # Patches of one minor read each other's data, so a new master can always be given the former one.
    if running.minor != cluster.kubernetes.minor and replacements:
        message = f"the master would be replaced ({'; '.join(replacements[0].details)}) and leave {running} in one step"
        yield TWO_CHANGES.error(message, origin, f'first apply it with kubernetes: "{running.number}"')
    for path, machines in live.machines.items():
        for template in sorted({machine.template for machine in machines} & live.ours.keys()):
            if kube_env := kube_env_of(live.ours[template].metadata):
                node = versions.parse_version(kube_env.kubernetes_version)
                pool = pool_of(cluster, live, live.ours[path])
                yield from versions.check_nodes_keep_up(pool, node, cluster.kubernetes, origin)


def _version_of_data(live: Live, masters: Masters) -> Version | None:
    """The newest Kubernetes version on which a master has passed its gate; None if no master has."""
    running = [m.version for m in masters.values() if m.is_serving]
    labels = (disk.labels.get(VERSION_LABEL, "") for disk in live.of_kind(DISK))
    return max(filter(None, running or map(versions.parse_version, labels)), default=None)


def _drained(proposal: Proposal, cluster: Cluster, drainer: Drainer) -> Iterator[str]:
    live, rollouts = proposal.live, {rollout.pool: rollout for rollout in proposal.rollouts if rollout.drains}
    wanted = {resource.path: resource for resource in proposal.wanted}
    for found in live.of_kind(MANAGED_GROUP):
        if not (rollout := rollouts.get(pool_of(cluster, live, found))):
            continue
        if not (group := wanted.get(found.path)):
            yield from (machine.name for machine in live.machines[found.path])
            continue
        order = in_retiring_order(live.machines[found.path], drainer.ready_nodes(rollout.pool), group.template)
        surplus = len(order) - size_after(cluster, live, group)
        for index, machine in enumerate(order):
            if index < surplus or (rollout.replaced and machine.template != group.template):
                yield machine.name
