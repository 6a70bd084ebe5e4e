"""What `upgrade` would do: the steps, each with its build and what stands in its way. Nothing here changes anything."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from trustygen.cluster.deploy.guards import ETCD_UPGRADE
from trustygen.cluster.fleet.access import open_api
from trustygen.cluster.fleet.drain import BARE_POD
from trustygen.cluster.fleet.kinds.instance import INSTANCE
from trustygen.cluster.fleet.kinds.machine import image_path
from trustygen.cluster.fleet.preflight import Preflight
from trustygen.cluster.fleet.proposal import TWO_CHANGES, Proposal, propose
from trustygen.cluster.gce.compute import Compute
from trustygen.cluster.gce.machine_metadata import System
from trustygen.cluster.kube.client import KubeError
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.secrets.rotation import is_unfinished
from trustygen.cluster.upgrade.builds import SETTING_POSTPONED, Builder, BuiltStep, build_steps
from trustygen.cluster.upgrade.obstacles import Inspection
from trustygen.cluster.upgrade.protections import check_protections
from trustygen.cluster.upgrade.route import Step, find_route, system_of
from trustygen.cluster.upgrade.running import CANNOT_UPGRADE, Running, look_at_cluster
from trustygen.compiler.checks.waivers import UPGRADE_CODES, is_waived
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError, TrustygenError
from trustygen.findings import Code, Finding

NO_BACKUP_BEFORE_STEP = Code(
    "no-backup-before-step",
    cause="The spec turns backups off, so no step is backed up to the bucket, or tried on the cluster's data.",
    cure="Remove `backup: false` under master, and run `trustygen up` at the running version.",
)

# What `up` says of a new minor that needs a step at the running one first.
_NEEDS_PREPARING = {TWO_CHANGES.name, ETCD_UPGRADE.name}
_REACH_THE_API = "add this computer's address to gce.api_networks, or give --server a tunnel (docs/how-to/fleet.md)"


@dataclass(frozen=True)
class Target:
    """The cluster that is upgraded. `cluster` says where it is, and `builder` builds variants of `spec` for there."""

    spec: Cluster
    cluster: Cluster
    builder: Builder
    secrets: Secrets
    compute: Compute
    server: str | None = None


@dataclass(frozen=True)
class UpgradePlan:
    running: Running
    steps: tuple[BuiltStep, ...]  # none if the cluster matches the spec
    first: Proposal | None  # what the first step changes; None if something stands in the way
    refusal: TrustygenError | None = None  # of the first step by `up`, or of a look at the API

    @property
    def findings(self) -> list[Finding]:
        return [finding for built in self.steps for finding in built.findings]

    @property
    def losses(self) -> list[Finding]:
        of_drains = (finding for finding in self.findings if finding.code == BARE_POD.name)
        return [*(self.first.losses if self.first else ()), *of_drains]

    @property
    def replaces_masters(self) -> bool:
        changes = self.first.changes if self.first else ()
        return any(change.action == "replace" and change.resource.kind == INSTANCE for change in changes)


def plan_upgrade(target: Target, checks: Preflight) -> UpgradePlan:
    spec, running = target.spec, look_at_cluster(target.compute, target.cluster)
    if is_unfinished(spec, target.secrets):
        hint = f'first finish it with `trustygen up` and kubernetes: "{running.version.number}"'
        raise InputError(CANNOT_UPGRADE.error("a rotation of the secrets is under way", hint=hint))
    attempt = partial(_plan, target, running, checks)
    plan = attempt(find_route(spec, running))
    refused = {finding.code for finding in plan.refusal.findings} if plan.refusal else set()
    if refused & _NEEDS_PREPARING and plan.steps[0].step.changes_minor:
        plan = attempt(find_route(spec, running, prepare=True))
    if len(plan.steps) == 1 and plan.first and plan.first.is_empty and running.is_settled:
        return replace(plan, steps=())
    steps = plan.steps
    added = [[*_postponements(steps, index)] for index in range(len(steps))]
    added[0] += _check_start(target.cluster, plan)
    try:
        for findings, found in zip(added, live_obstacles(target, running, [b.step for b in steps]), strict=True):
            findings += found
    except KubeError as error:
        if error.status is None:
            error.findings = tuple(replace(finding, hint=_REACH_THE_API) for finding in error.findings)
        plan = replace(plan, refusal=plan.refusal or error)
    for built, findings in zip(steps, added, strict=True):
        findings[:] = [finding for finding in (*built.findings, *findings) if not _is_excused(spec, finding)]
    return replace(plan, steps=tuple(replace(b, findings=tuple(f)) for b, f in zip(steps, added, strict=True)))


def live_obstacles(target: Target, running: Running, steps: Sequence[Step]) -> list[list[Finding]]:
    """What the API shows against each of the steps that are to come. A pod or budget is named at its first step."""
    if not running.is_serving:  # the first step is to mend that
        return [[] for _ in steps]
    wanted = system_of(target.spec)
    systems = dict.fromkeys(running.masters, running.systems)
    systems |= {name: pool.systems for pool in running.pools.values() for name in pool.machines}
    found: list[list[Finding]] = []
    with open_api(target.cluster, target.secrets, target.server) as kube:
        look = Inspection(kube, running.version)
        for step in steps:
            drained = {name for pool in step.pools & running.pools.keys() for name in running.pools[pool].machines}
            moved = {name: systems.pop(name) for name in (*running.masters, *drained) if name in systems}
            findings = [
                *(look.removed_apis(step.before, step.version) if step.changes_minor else ()),
                *look.needing_docker(_leaving(moved, "docker", wanted)),
                *look.needing_cgroup_v1(_leaving(moved, "upstart", wanted)),
                *look.against_drains(drained & moved.keys()),
            ]
            found.append([each for each in dict.fromkeys(findings) if not is_waived(target.spec, each)])
    return found


def _plan(target: Target, running: Running, checks: Preflight, route: Sequence[Step]) -> UpgradePlan:
    steps = tuple(build_steps(target.spec, route, running.etcd_image, target.builder))
    if (build := steps[0].build) is None:
        return UpgradePlan(running, steps, None)
    try:
        return UpgradePlan(running, steps, propose(build, target.secrets, target.compute, checks, route[0].selection))
    except TrustygenError as error:
        return UpgradePlan(running, steps, None, error)


def _is_excused(spec: Cluster, finding: Finding) -> bool:
    """The builds have applied the waivers to their own findings, and some of those cannot be waived."""
    return finding.code in UPGRADE_CODES and is_waived(spec, finding)


def _leaving(systems: dict[str, frozenset[System]], part: str, wanted: System) -> set[str]:
    """The machines that have this init system or runtime, and will not."""
    return {name for name, own in systems.items() if part not in wanted and any(part in system for system in own)}


def _postponements(steps: Sequence[BuiltStep], index: int) -> Iterator[Finding]:
    """A warning for each setting that this step is the first to do without."""

    def lacks(built: BuiltStep, name: str) -> bool:
        return any(setting.name == name for setting in built.postponed)

    for setting in steps[index].postponed:
        if not (index and lacks(steps[index - 1], setting.name)):
            until = next(built.step.version for built in steps[index:] if not lacks(built, setting.name))
            yield SETTING_POSTPONED.warning(f"{setting.name} is left out until {until.series}", setting.origin)


def _check_start(cluster: Cluster, plan: UpgradePlan) -> Iterator[Finding]:
    if not cluster.backup:
        yield NO_BACKUP_BEFORE_STEP.warning("the spec takes no backups", cluster.origin("master", "backup"))
    if plan.first is None:
        return
    yield from plan.first.warnings
    yield from check_protections(plan.running.api_flags, plan.steps[0], plan.first)
    former = {system.init for system in plan.running.systems} - {cluster.os.init}
    if former and not plan.replaces_masters:
        message = (
            f"os: {cluster.os.name} needs {cluster.os.init}, and the master's image, which stays, has {min(former)}"
        )
        origin = cluster.origin("master", "image") or cluster.origin("gce", "image")
        yield CANNOT_UPGRADE.error(message, origin, f"name an image of {cluster.os.name}")
    for name, pool in plan.running.pools.items():
        group = cluster.node_groups.get(name)
        if group and image_path(cluster, group) in {pool.images[s] for s in pool.systems if s.init != cluster.os.init}:
            message = f"os: {cluster.os.name} needs {cluster.os.init}, and the pool {name} keeps an image without it"
            origin = cluster.origin("pools", name, "image") or cluster.origin("gce", "image")
            yield CANNOT_UPGRADE.error(message, origin, f"name an image of {cluster.os.name}")
