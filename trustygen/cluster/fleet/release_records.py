"""What a master's disk records of its release, so that a plan knows it after a rollback, or once the master is gone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from trustygen.cluster.deploy.master import LiveMachine
from trustygen.cluster.fleet.kinds.disk import add_labels, data_disk_path
from trustygen.cluster.fleet.kinds.instance import live_master
from trustygen.cluster.fleet.model import Live, Resource
from trustygen.cluster.gce.compute import Compute
from trustygen.compiler.emit.kube_env import KubeEnv
from trustygen.compiler.pipeline import Build
from trustygen.compiler.spec.groups import Group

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
    """Record the build before the masters get it.

    Only on the first one's disk: the others may never have their turn.
    """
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
