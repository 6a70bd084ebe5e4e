"""Builds each step, and tells the settings that a step removes from those that it does not know yet."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from trustygen.cluster.deploy.guards import ETCD_UPGRADE, etcd_image_in
from trustygen.cluster.upgrade.route import Step
from trustygen.cluster.upgrade.running import CANNOT_UPGRADE
from trustygen.cluster.upgrade.variants import Postponed, at_step, blamed_by
from trustygen.compiler.checks.flags.names import UNKNOWN_CONFIG_KEY, UNKNOWN_FLAG, UNKNOWN_GATE, UNKNOWN_PLUGIN
from trustygen.compiler.checks.pods.check import REMOVED_API
from trustygen.compiler.known_bad import etcd_upgrades_from, etcd_version, ordinal
from trustygen.compiler.pipeline import Build
from trustygen.compiler.plan.apis import served_kinds
from trustygen.compiler.plan.artifacts import NOT_MIRRORED
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.targets import Version
from trustygen.errors import InputError
from trustygen.findings import Code, Finding, Origin

SETTING_POSTPONED = Code(
    "setting-postponed",
    cause="A setting or add-on of the spec suits only later versions, so an upgrade's earlier steps do without it.",
    cure="If the cluster must not run without it or its predecessor, upgrade in parts, with a spec for each.",
)
STEP_NEEDS_DOWNLOAD = Code(
    "step-needs-download",
    cause="Machines have no route out, and a mirror or a local file holds only the version that the spec names.",
    cure="Upgrade one minor at a time, with a mirror for each. Waive the finding if machines can download after all.",
)

Builder = Callable[[Cluster], Build]
# These are warnings where a table is in doubt. A step does not gamble on them.
_DOUBTS = {code.name for code in (UNKNOWN_FLAG, UNKNOWN_GATE, UNKNOWN_PLUGIN, UNKNOWN_CONFIG_KEY)}


@dataclass(frozen=True)
class BuiltStep:
    step: Step
    variant: Cluster  # the spec, as it was handed to the builder
    build: Build | None  # None if `findings` has errors
    postponed: tuple[Postponed, ...] = ()
    findings: tuple[Finding, ...] = ()

    @property
    def etcd(self) -> str | None:
        image = etcd_image_in(self.build.bundles[0].cloud_config.decode()) if self.build else None
        return etcd_version(image or "")


def build_steps(spec: Cluster, steps: Sequence[Step], running_etcd: str | None, builder: Builder) -> list[BuiltStep]:
    """Build the steps, the last one first. A finding that lasts to the end is given to the step at which it begins."""
    build, findings = _attempt(builder, spec)
    built = [BuiltStep(steps[-1], spec, build, findings=findings)]
    for step in reversed(steps[:-1]):
        later = built[0]
        lasting = {_identity(finding) for finding in later.findings}
        current = _build_step(step, at_step(spec, step, running_etcd), spec.kubernetes, lasting, builder)
        earlier = {_identity(finding) for finding in current.findings}
        built[:1] = [current, replace(later, findings=tuple(f for f in later.findings if _identity(f) not in earlier))]
    for index, (before, after) in enumerate(pairwise(list(built)), 1):
        built[index] = replace(after, findings=(*after.findings, *_check_etcd(spec, before, after)))
    return built


def without(built: BuiltStep, settings: Sequence[Postponed], builder: Builder) -> BuiltStep:
    """The step, built again without these settings too."""
    variant = _leaving_out(built.variant, settings)
    return replace(built, variant=variant, build=builder(variant), postponed=(*built.postponed, *settings))


def _build_step(
    step: Step, variant: Cluster, goal: Version, lasting: Collection[object], builder: Builder
) -> BuiltStep:
    postponed: list[Postponed] = []
    while True:
        build, findings = _attempt(builder, variant)
        own = [finding for finding in findings if _identity(finding) not in lasting]
        refusals = [finding for finding in own if finding.severity == "error" or finding.code in _DOUBTS]
        known = {(setting.name, setting.origin) for setting in postponed}
        blamed = blamed_by(variant, [*refusals, *(_not_served_yet(build, goal) if build else ())])
        if not (settings := [setting for setting in blamed if (setting.name, setting.origin) not in known]):
            break
        postponed += settings
        variant = _leaving_out(variant, settings)
    kept = [finding for finding in findings if _identity(finding) in lasting]
    kept += (_no_way(step, finding) for finding in own if finding.severity == "error")
    kept += _check_downloads(step, build) if build else ()
    return BuiltStep(step, variant, build, tuple(postponed), tuple(kept))


def _attempt(builder: Builder, cluster: Cluster) -> tuple[Build | None, tuple[Finding, ...]]:
    try:
        build = builder(cluster)
    except InputError as error:
        return None, error.findings
    return build, build.warnings


def _identity(finding: Finding) -> tuple[str, str, Origin | str]:
    """What stays the same from one version to the next. Messages name the version."""
    return finding.severity, finding.code, finding.origin or finding.message


def _leaving_out(cluster: Cluster, settings: Iterable[Postponed]) -> Cluster:
    for setting in settings:
        cluster = setting.leave_out(cluster)
    return cluster


def _not_served_yet(build: Build, goal: Version) -> Iterator[Finding]:
    coming = served_kinds(goal) - served_kinds(build.cluster.kubernetes)
    for addon in build.plans[0].addon_files:
        for document, path, data in addon.objects() if addon.user else ():
            if (data["apiVersion"], data["kind"]) in coming:
                yield REMOVED_API.error(f"{data['kind']} is not served yet", document.origin(*path, "apiVersion"))


def _no_way(step: Step, finding: Finding) -> Finding:
    message = f"the spec does not build at {step.version}, which is on the way: {finding.message}"
    hint = f"first upgrade with a spec for {step.version.series} or a later minor that your machines can run"
    return CANNOT_UPGRADE.error(message, finding.origin, hint)


def _check_downloads(step: Step, build: Build) -> Iterator[Finding]:
    cluster = build.cluster
    is_downloaded = any(item.kind == "kubernetes" and not item.local_path for item in build.plans[0].artifacts)
    if is_downloaded and cluster.gce.egress == "none" and not cluster.master.host.proxy:
        message = f"machines would download Kubernetes {step.version}, and gce.egress is none"
        yield STEP_NEEDS_DOWNLOAD.error(message, cluster.origin("gce", "egress"), STEP_NEEDS_DOWNLOAD.cure)
    elif is_downloaded and cluster.artifacts.prepared:
        message = f"the mirror lacks Kubernetes {step.version}, so machines download it"
        yield NOT_MIRRORED.warning(message, cluster.origin("artifacts", "prepared"))


def _check_etcd(spec: Cluster, before: BuiltStep, after: BuiltStep) -> Iterator[Finding]:
    """`up` holds the same rule at each step, but would stop only once the earlier ones are done."""
    old, new = before.etcd, after.etcd
    if not (old and new):
        return
    origin, least = spec.origin("components", "etcd", "image") or spec.origin("kubernetes"), etcd_upgrades_from(new)
    if ordinal(new)[:2] < ordinal(old)[:2]:
        yield ETCD_UPGRADE.error(f"etcd {new} cannot follow {old}", origin, "name the running etcd, or a later one")
    elif ordinal(new)[:2] > ordinal(old)[:2] and least and ordinal(old) < ordinal(least):
        hint = "upgrade with the pinned etcd, and name yours afterwards"
        yield ETCD_UPGRADE.error(f"etcd {new} may only follow {least} or later, not {old}", origin, hint)
