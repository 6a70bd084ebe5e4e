"""The release that each machine runs, by its report. Its metadata only names the one that it should run.

A master's disk records its release too, so that a plan knows it after a rollback, or once the master is gone.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from trustygen.cluster.deploy.master import LiveMachine, master_at
from trustygen.cluster.fleet.changes import Change
from trustygen.cluster.fleet.kinds.disk import DISK, add_labels, data_disk_path, has_passed_gate
from trustygen.cluster.fleet.kinds.instance import INSTANCE, live_master
from trustygen.cluster.fleet.kinds.managed_group import MANAGED_GROUP, pool_of
from trustygen.cluster.fleet.kinds.template import TEMPLATE
from trustygen.cluster.fleet.model import Live, Resource
from trustygen.cluster.fleet.selection import Selection
from trustygen.cluster.gce.compute import Compute, metadata_of
from trustygen.cluster.gce.compute_errors import ComputeError
from trustygen.cluster.gce.machine_metadata import kube_env_of
from trustygen.cluster.gce.parallel import each
from trustygen.cluster.status.machine import read_report
from trustygen.cluster.status.machine_codes import UPDATE_ROLLED_BACK
from trustygen.cluster.status.report import Report
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.emit.kube_env import KubeEnv
from trustygen.compiler.layout import USER_DATA_KEY
from trustygen.compiler.pipeline import Build
from trustygen.compiler.spec.groups import Group
from trustygen.errors import MachineError

Effect = Literal["in-place", "replaced", "added", "removed"]
Cause = Literal["rolled-back", "refused", "unfinished"]
# These differ until the master has passed its gate.
_RUNNING_LABEL, _NEXT_LABEL = "trustygen-release", "trustygen-next-release"
_BACKUPS = "trustygen-backups"  # how many the master keeps
_LABEL_LENGTH = 63


class ReleaseName(NamedTuple):
    id: str
    sha256: str  # of the tarball. A label has room only for its start.
    bucket: str

    @classmethod
    def of(cls, kube_env: KubeEnv) -> ReleaseName:
        return cls(kube_env.release_id, kube_env.release_sha256, kube_env.bucket_url)


def recorded_releases(disk: Resource, bucket: str) -> list[ReleaseName]:
    """The last release that its master ran, and any that it was given since."""
    labels = disk.labels
    values = dict.fromkeys(labels[key].partition("-") for key in (_RUNNING_LABEL, _NEXT_LABEL) if key in labels)
    return [ReleaseName(release_id, sha256, bucket) for release_id, _, sha256 in values]


def recorded_backups(disk: Resource) -> int:
    kept = disk.labels.get(_BACKUPS, "")
    return int(kept) if kept.isdecimal() else 0


def record_update(compute: Compute, build: Build, live: Live, masters: Sequence[Group]) -> None:
    """Record the build before the masters get it. Only the first one is sure to have its turn."""
    if not masters or (disk := data_disk_path(build.cluster, first := masters[0])) not in live.ours:
        return
    labels = _labels(build, first)
    if instance := live_master(build.cluster, live, first):
        machine = LiveMachine(compute, instance.body)
        kube_env, report = machine.kube_env, machine.report
        if kube_env and report and report.release_id == kube_env.release_id:
            labels[_RUNNING_LABEL] = _label(kube_env.release_id, kube_env.release_sha256)
    add_labels(compute, disk, labels)


def record_running(compute: Compute, build: Build, master: Group) -> None:
    """Record that the master has passed its gate on the build."""
    labels = _labels(build, master)
    add_labels(compute, data_disk_path(build.cluster, master), labels | {_RUNNING_LABEL: labels[_NEXT_LABEL]})


def _labels(build: Build, master: Group) -> dict[str, str]:
    bundle, backup = next(bundle for bundle in build.bundles if bundle.name == master.name), build.cluster.backup
    return {_NEXT_LABEL: _label(bundle.release_id, bundle.sha256), _BACKUPS: str(backup.keep if backup else 0)}


def _label(release_id: str, sha256: str) -> str:
    return f"{release_id}-{sha256}"[:_LABEL_LENGTH]


@dataclass(frozen=True)
class Lag:
    """Machines that have not taken up what their metadata names: a release, or with the same release their secrets."""

    machines: tuple[str, ...]
    running: str
    wanted: str
    cause: Cause
    retried: bool  # the spec still wants that release


@dataclass(frozen=True)
class Deployed:
    """A machine or a pool, with the release that it runs and the one that it is to get."""

    name: str
    running: ReleaseName  # with no sha256 if nothing records where that release is
    bundle: Bundle | None
    effect: Effect
    user_data: str = field(default="", repr=False)  # of the running release, if the metadata still holds it
    lag: Lag | None = None


def managed_machines(
    compute: Compute,
    build: Build,
    live: Live,
    masters: Mapping[str, LiveMachine],
    replacements: Sequence[Change],
    selection: Selection,
) -> list[Deployed]:
    """The masters and pools that `up` made."""
    found = list(_masters(build, live, masters, replacements)) if selection.pool is None else []
    return _located([*found, *_pools(compute, build, live, selection)], build, live)


def injected_machines(compute: Compute, build: Build, live: Live) -> list[Deployed]:
    """The cluster's machines that `up` did not make."""
    cluster, bundles = build.cluster, {bundle.name: bundle for bundle in build.bundles}

    def deployed(name: str) -> Deployed | None:
        instance = compute.find_instance(name) or {}
        kube_env = kube_env_of(metadata := metadata_of(instance))
        if not (kube_env and kube_env.cluster_name == cluster.name):
            return None
        group = master_at(cluster, instance) if kube_env.role == "master" else cluster.node_groups.get(kube_env.pool)
        report = _report(compute, name) if instance.get("status") == "RUNNING" else None
        return deployed_on(name, metadata, report, bundles.get(group.name) if group else None)

    ours = {machine.name for machines in live.machines.values() for machine in machines}
    ours |= {instance.name for instance in live.of_kind(INSTANCE)}
    names = [summary["name"] for summary in compute.instances(fields="name") if summary["name"] not in ours]
    return _located(filter(None, each(deployed, names)), build, live)


def deployed_on(
    name: str, metadata: Mapping[str, str], report: Report | None, bundle: Bundle | None
) -> Deployed | None:
    """The machine's release: by its report, or else by its metadata. None if the metadata is not ours."""
    if not (kube_env := kube_env_of(metadata)):
        return None
    given = kube_env.release_id
    running = (report and report.release_id) or given
    cause: Cause | None = None
    if report and (update := report.failed_update(given)):
        cause = "rolled-back" if update.code == UPDATE_ROLLED_BACK.name else "refused"
    elif running != given:
        cause = "unfinished"
    lag = Lag((name,), running, given, cause, bundle is not None and bundle.release_id == given) if cause else None
    if running != given:
        return Deployed(name, ReleaseName(running, "", kube_env.bucket_url), bundle, "in-place", lag=lag)
    return Deployed(name, ReleaseName.of(kube_env), bundle, "in-place", metadata.get(USER_DATA_KEY, ""), lag)


def lags(deployed: Iterable[Deployed]) -> tuple[Lag, ...]:
    """The machines' lags, with equal ones merged."""
    machines: dict[Lag, list[str]] = {}
    for lag in filter(None, (item.lag for item in deployed)):
        machines.setdefault(replace(lag, machines=()), []).extend(lag.machines)
    return tuple(replace(lag, machines=tuple(sorted(names))) for lag, names in machines.items())


def _masters(
    build: Build, live: Live, masters: Mapping[str, LiveMachine], replacements: Sequence[Change]
) -> Iterator[Deployed]:
    cluster, bundles = build.cluster, {bundle.name: bundle for bundle in build.bundles}
    replaced = {change.resource.group.name for change in replacements}
    for name, master in masters.items():
        if found := deployed_on(name, master.metadata, master.report, bundles[name]):
            yield replace(found, effect="replaced" if name in replaced else "in-place")
    for group in () if masters else cluster.masters:  # new masters will find the former ones' data
        disk, bucket = live.ours.get(data_disk_path(cluster, group)), cluster.gce.bucket or ""
        if disk and has_passed_gate(disk):
            for release in recorded_releases(disk, bucket) or [ReleaseName("", "", bucket)]:
                yield Deployed(group.name, release, bundles[group.name], "replaced")


def _pools(compute: Compute, build: Build, live: Live, selection: Selection) -> Iterator[Deployed]:
    cluster, bundles = build.cluster, {bundle.name: bundle for bundle in build.bundles}
    names = {pool: group.name for pool, group in cluster.node_groups.items() if selection.takes(pool)}
    groups = [group for group in live.of_kind(MANAGED_GROUP) if pool_of(cluster, live, group) in names]
    running = [m.name for group in groups for m in live.machines[group.path] if m.status == "RUNNING"]
    reports = dict(each(lambda name: (name, _report(compute, name)), running))
    templates = {template.path: template.metadata for template in live.of_kind(TEMPLATE)}
    for group in groups:
        name = names[pool_of(cluster, live, group)]
        # Halfway through a rollout, the machines have an older template than their group's.
        machines = sorted((machine.template, machine.name) for machine in live.machines[group.path])
        for template, machine in machines or [(group.template, name)]:
            if found := deployed_on(machine, templates.get(template, {}), reports.get(machine), bundles[name]):
                is_in_place = selection.in_place or (found.lag and found.lag.retried)
                yield replace(found, name=name, effect="in-place" if is_in_place else "replaced")


def _report(compute: Compute, name: str) -> Report | None:
    """Read the report, if any. A machine that has just gone, or has written nonsense, must not stop a plan."""
    try:
        return read_report(compute, name)
    except MachineError:
        return None
    except ComputeError as error:
        if error.status in (400, 404):
            return None
        raise


def _located(deployed: Iterable[Deployed], build: Build, live: Live) -> list[Deployed]:
    """Find the releases that machines have gone back to: in other machines' metadata, templates and disks' labels."""
    deployed, bucket = list(deployed), build.cluster.gce.bucket or ""
    kube_envs = (kube_env_of(template.metadata) for template in live.of_kind(TEMPLATE))
    known = [
        *(release for disk in live.of_kind(DISK) for release in recorded_releases(disk, bucket)),
        *(ReleaseName.of(kube_env) for kube_env in kube_envs if kube_env),
        *(item.running for item in deployed if item.running.sha256),
    ]
    by_id = {release.id: release for release in known}
    return [
        item if item.running.sha256 else replace(item, running=by_id.get(item.running.id, item.running))
        for item in deployed
    ]
