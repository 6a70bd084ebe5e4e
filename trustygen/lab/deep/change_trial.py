"""Judges the change from an earlier build: that build stores its data, and the new one takes it over."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from trustygen.cluster.deploy import guards
from trustygen.cluster.deploy.versions import check_master_change, parse_version
from trustygen.compiler import known_bad
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.pipeline import Build
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import TrustygenError
from trustygen.findings import Finding
from trustygen.lab.deep.launches import Program
from trustygen.lab.deep.programs import series_of
from trustygen.lab.deep.stored import credentials
from trustygen.lab.deep.stored.addons import wanted_by_plan, wanted_by_release
from trustygen.lab.deep.stored.control_plane import ControlPlane, NotJudgedError
from trustygen.lab.deep.stored.edits import Edit, edits_between, likely_causes
from trustygen.lab.deep.stored.setup import API_SERVER, CONTROLLERS, Setup, etcd_version_in, settings_in, setup_of
from trustygen.lab.deep.stored.symptoms import Symptom
from trustygen.lab.deep.stored.trial import Trial, control_plane_programs, master_of
from trustygen.lab.deep.verdict import Unjudged, Verdict
from trustygen.progress import SILENT, Progress

SUBJECT = "the change"

_MOST_RETRIALS = 8
_FIXED_SETTINGS = {
    "POD_RANGE": ("network", "pods"),
    "NODE_RANGE": ("network", "nodes"),
    "MASTER_ADDRESS": ("master", "address"),
    "CNI": ("network", "cni"),
}


def try_change(
    build: Build,
    earlier: Sequence[Bundle],
    binaries: Path | None = None,
    progress: Progress = SILENT,
    *,
    may_fetch: bool = True,
) -> Verdict:
    """Try the build's master on what the earlier one stores. Raises OperationError if this computer cannot."""
    if not ((master := master_of(build)) and (old := _same_master(earlier, master[1]))):
        return unjudged("both builds need a master of trustygen's that the deep check can run")
    if old.release_id == master[1].release_id:
        return Verdict((), (SUBJECT,), (), {}, remembered=True)
    trial = Trial(build, SUBJECT, binaries, progress, may_fetch=may_fetch)
    before = setup_of(old, _earlier_programs(trial, old), trial.identity)
    edits, addons = edits_between(build.cluster, before, trial.setup), wanted_by_release(old)
    _note_etcd(trial, old)
    is_upgrade = old.kubernetes != trial.bundle.kubernetes
    has_same_addons = [each.data for each in addons] == [each.data for each in wanted_by_plan(trial.plan)]
    if before.launches == trial.setup.launches and has_same_addons and not (edits or is_upgrade):
        trial.notes.judged.append(SUBJECT)  # nothing has changed that touches the data
        return trial.verdict()
    trial.tries_controllers = is_upgrade or any(edit.component == CONTROLLERS for edit in edits)
    settings = settings_in(old)
    addresses = [settings[name] for name in ("MASTER_ADDRESS",) if name in settings]
    with progress.task("trying the change on stored data"), trial.running(addresses) as plane:
        if failure := plane.start_etcd(before) or plane.start_api_server(before):
            raise NotJudgedError(f"the earlier build does not start here: {failure.message}")
        trial.applier.store(addons)
        _store_samples(plane, before, settings)
        issued = [credentials.node_certificate(plane), *credentials.issued_token(plane)]
        working = [each for each in issued if credentials.is_accepted(plane, each)]
        trial.credentials = lambda: working
        plane.stop(API_SERVER)
        trial.stored = plane.keys()
        plane.keep_copy()
        fallback = build.cluster.origin("kubernetes") if is_upgrade else None
        for symptom in trial.judge():
            trial.report(symptom, _culprit(trial, symptom, edits, before, is_upgrade), fallback)
    return trial.verdict()


def check_rules(build: Build, earlier: Sequence[Bundle]) -> Iterator[Finding]:
    """What no sandbox shows, and `up` would refuse once it had seen the running cluster."""
    cluster = build.cluster
    if not ((master := master_of(build)) and (old := _same_master(earlier, master[1]))):
        return
    if refusals := list(check_master_change(cluster, parse_version(old.kubernetes))):
        yield from refusals
        return
    before, after = settings_in(old), settings_in(master[1])
    for name, key in _FIXED_SETTINGS.items():
        if name in before and before[name] != after.get(name) and not _is_widened(name, before, after):
            message = f"the earlier build has {'.'.join(key)}: {before[name]}, which a running cluster cannot change"
            yield guards.CANNOT_CHANGE.error(message, cluster.origin(*key), "set it back")
    yield from _check_etcd(cluster, etcd_version_in(old), etcd_version_in(master[1]))


def unjudged(reason: str) -> Verdict:
    return Verdict((), (), (Unjudged(SUBJECT, reason),), {})


def _is_widened(name: str, before: Mapping[str, str], after: Mapping[str, str]) -> bool:
    """Compute Engine can expand a subnet's own range."""
    return name == "NODE_RANGE" and ipaddress.IPv4Network(before[name]).subnet_of(ipaddress.IPv4Network(after[name]))


def _check_etcd(cluster: Cluster, old: str | None, new: str | None) -> Iterator[Finding]:
    least = known_bad.etcd_upgrades_from(new) if new else None
    if old and least and known_bad.ordinal(old) < known_bad.ordinal(least):
        origin = cluster.origin("components", "etcd", "image") or cluster.origin("kubernetes")
        message = f"the earlier build has etcd {old}, and etcd {new} may only follow {least} or later"
        yield guards.ETCD_UPGRADE.error(message, origin, f"first apply an etcd {series_of(least)} of {least} or later")


def _same_master(earlier: Sequence[Bundle], new: Bundle) -> Bundle | None:
    masters = [bundle for bundle in earlier if bundle.role == "master"]
    return min(masters, key=lambda bundle: bundle.name != new.name, default=None)


def _earlier_programs(trial: Trial, old: Bundle) -> Mapping[str, Program]:
    """The earlier minor's binaries, or where they cannot be had, the new ones."""
    version = parse_version(old.kubernetes)
    if version is None or version.minor == trial.cluster.kubernetes.minor:
        return trial.programs
    # The user's folder may hold the new minor alone.
    for folder in dict.fromkeys((trial.binaries.folder, None)):
        may_fetch = trial.binaries.may_fetch and trial.binaries.folder is None
        finder = replace(
            trial.binaries, wanted=version, folder=folder, artifacts=old.artifacts, prepared=(), may_fetch=may_fetch
        )
        with suppress(TrustygenError):
            return control_plane_programs(finder)
    trial.notes.skip(f"data as {version.series} stores it", "it is not at hand, so the new version stored the data")
    return trial.programs


def _note_etcd(trial: Trial, old: Bundle) -> None:
    before, after = (series_of(etcd_version_in(bundle) or "") for bundle in (old, trial.bundle))
    if before != after:
        trial.notes.skip(f"etcd {after} on the files of etcd {before}", "one binary of etcd runs both builds")


def _store_samples(plane: ControlPlane, setup: Setup, settings: Mapping[str, str]) -> None:
    """Store what every cluster has beside its add-ons."""
    metadata, node = {"name": "trustygen-trial"}, {}
    with suppress(KeyError, ValueError):
        size = int(setup.flags(CONTROLLERS).get("node-cidr-mask-size", ("24",))[-1])
        node = {"podCIDR": str(next(ipaddress.ip_network(settings["POD_RANGE"]).subnets(new_prefix=size)))}
    plane.api.request("/api/v1/nodes", "POST", {"metadata": {"name": plane.identity.name}, "spec": node})
    pod = {"containers": [{"name": "trial", "image": "trial"}], "nodeName": plane.identity.name}
    for collection, body in (
        ("serviceaccounts", {"metadata": {"name": "default"}}),
        ("secrets", {"metadata": metadata, "stringData": {"key": "value"}}),
        ("configmaps", {"metadata": metadata, "data": {"key": "value"}}),
        ("services", {"metadata": metadata, "spec": {"ports": [{"port": 80}]}}),
        ("pods", {"metadata": metadata, "spec": {**pod, "automountServiceAccountToken": False}}),
    ):
        plane.api.request(f"/api/v1/namespaces/default/{collection}", "POST", body)


def _culprit(trial: Trial, symptom: Symptom, edits: Sequence[Edit], before: Setup, is_upgrade: bool) -> Edit | None:
    """The edit to blame. Where more than one could be, each is taken back in turn on a copy of the data."""
    likely = likely_causes(symptom, edits)
    suspects = likely or edits
    if len(suspects) == 1 and (likely or not is_upgrade):
        return suspects[0]
    for edit in sorted(suspects, key=lambda edit: edit.origin is None)[:_MOST_RETRIALS]:
        if is_upgrade and edit.origin is None:  # a default that follows the version
            continue
        with suppress(NotJudgedError):
            trial.plane.go_back()
            found = trial.examine(setup := edit.undone(trial.setup, before))
            if symptom.subject == CONTROLLERS and not any(each.ends_trial for each in found):
                found = trial.examine_controllers(setup)
            if not symptom.is_among(found):
                return edit
    return next(iter(likely), None)
