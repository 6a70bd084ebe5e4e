"""Lists a cluster's live resources. There is no state file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from trustygen.cluster.fleet.kinds import BALANCER_KINDS, KINDS, OPTIONAL_KINDS
from trustygen.cluster.fleet.kinds.account import ACCOUNT
from trustygen.cluster.fleet.kinds.address import balancer_address_path
from trustygen.cluster.fleet.kinds.backend_service import BACKEND_SERVICE
from trustygen.cluster.fleet.kinds.disk import DISK, recorded_zones
from trustygen.cluster.fleet.kinds.grant import GRANT
from trustygen.cluster.fleet.kinds.instance import INSTANCE
from trustygen.cluster.fleet.kinds.managed_group import MANAGED_GROUP
from trustygen.cluster.fleet.kinds.template import TEMPLATE
from trustygen.cluster.fleet.model import Live, OptionalKind, Owner, Resource, Session, owner_of
from trustygen.cluster.gce.compute import NAME, Compute, region_of, zone_in
from trustygen.cluster.gce.compute_errors import ComputeError, zone_unreachable
from trustygen.cluster.gce.google_api import API_DENIED, with_one_command
from trustygen.cluster.gce.managed_groups import Member, members_of
from trustygen.cluster.gce.parallel import each
from trustygen.cluster.gce.transport import ApiError, Json
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError
from trustygen.findings import Code, Finding

OTHER_ZONE = Code(
    "other-zone",
    cause="The project has a cluster of this name in another zone. A cluster cannot move.",
    cure="Set gce.zone back, or give the new cluster another name.",
)


def survey(compute: Compute, cluster: Cluster, *, needs_access: bool = True) -> Live:
    """Without `needs_access`, accounts and grants that the user may not list are recorded in `hidden`."""
    session = Session(compute, cluster)
    compute.unreachable.clear()
    try:
        compute.get(compute.path("zone"), fields="name")  # a wrong project or zone is one error, not one for each list
        lists = each(lambda kind: kind.list_live(compute, cluster), KINDS)
        lists += _of_further_masters(compute, cluster, {item.path for resources in lists for item in resources})
    except ComputeError as error:
        if error.status == 403:
            error.findings = with_one_command(
                (*error.findings, *_find_optional(session, [])[1].values()), compute.project
            )
        raise
    machines = [item.body.get("properties", item.body) for resources in lists for item in resources]
    optional, hidden = _find_optional(session, machines)
    if any(needs_access or kind not in (ACCOUNT, GRANT) for kind in hidden):
        raise refusal_of(hidden, cluster)
    ours, foreign = {}, {}
    for resources in (*lists, optional):
        for resource in resources:
            owner = owner_of(resource.body)
            if owner == Owner(cluster.name, compute.zone):
                ours[resource.path] = resource
            elif owner and owner.cluster == cluster.name:
                message = f"the cluster {cluster.name} is in {owner.zone}, not in {compute.zone}"
                hint = "set the zone back, or choose another name"
                raise InputError(OTHER_ZONE.error(message, cluster.origin("gce", "zone"), hint))
            else:
                foreign[resource.path] = resource
    groups = [resource for resource in ours.values() if resource.kind == MANAGED_GROUP]
    live = Live(ours, foreign, dict(each(lambda group: (group.path, machines_of(compute, group)), groups)), hidden)
    _require_former_zones(compute, live)
    return live


def _require_former_zones(compute: Compute, live: Live) -> None:
    """Raise if an unreachable zone has left the spec, and resources outside it show that the cluster is still there."""
    backends = (backend for service in live.of_kind(BACKEND_SERVICE) for backend in service.body.get("backends", ()))
    used = {zone_in(backend["group"]) for backend in backends}.union(*map(recorded_zones, live.of_kind(DISK)))
    pools = [{live.pool_of(resource) for resource in live.of_kind(kind)} for kind in (TEMPLATE, MANAGED_GROUP)]
    lacks_groups = bool(pools[0] - pools[1])
    for zone in sorted(compute.unreachable):
        if zone in used or (lacks_groups and region_of(zone) == region_of(compute.zone)):
            raise zone_unreachable("list the cluster's resources", zone)


def _of_further_masters(compute: Compute, cluster: Cluster, found: set[str]) -> list[list[Resource]]:
    """What only three masters have, wherever it is. Their disks are made first and deleted last."""
    disks = DISK.list_everywhere(compute, rf"{cluster.name}-master-\d+-pd")
    if not (cluster.has_balancer or disks or balancer_address_path(cluster) in found):
        return []
    instances = INSTANCE.list_everywhere(compute, rf"{cluster.name}-master-\d+")
    return [disks, instances, *each(lambda kind: kind.list_live(compute, cluster), BALANCER_KINDS)]


def _find_optional(session: Session, machines: Sequence[Json]) -> tuple[list[Resource], dict[OptionalKind, Finding]]:
    """The resources outside Compute Engine, and a finding for each kind of the spec's that is closed to the user."""
    found: list[Resource] = []
    hidden = {}
    for kind in OPTIONAL_KINDS:
        is_in_spec = kind.is_in_spec(session.cluster)
        if is_in_spec or any(kind.is_used_by(session.cluster, machine) for machine in machines):
            try:
                found += kind.find_live(session)
            except ApiError as error:
                if error.status not in (403, 404):
                    raise
                if is_in_spec and error.status == 403:  # 404 is a missing bucket, which `up` makes
                    hidden[kind] = error.findings[0]
    return found, hidden


def refusal_of(hidden: Mapping[OptionalKind, Finding], cluster: Cluster) -> ApiError:
    findings = (
        replace(finding, hint=f"{finding.hint}; with gce.iam: existing, `up` makes no accounts and no grants")
        if kind in (ACCOUNT, GRANT) and finding.code == API_DENIED.name
        else finding
        for kind, finding in hidden.items()
    )
    return ApiError(*with_one_command(findings, str(cluster.gce.project)), status=403)


def uses_managed_accounts(cluster: Cluster, live: Live) -> bool:
    return any(ACCOUNT.is_used_by(cluster, item.body.get("properties", item.body)) for item in live.ours.values())


def machines_of(compute: Compute, group: Resource) -> list[Member]:
    """A managed group's machines, without those that it is deleting."""
    return [machine for machine in members_of(compute, group.name, zone_in(group.path)) if not machine.is_leaving]


def is_gone(compute: Compute, name: str) -> bool:
    """Whether no zone of the project has the instance of a Node. The spec may lack zones in which nodes run."""
    if not NAME.fullmatch(name):  # then the Node is not named after an instance
        return False
    return compute.instance_id(name) is None and not compute.in_every_zone("instances", f"name eq '{name}'")
