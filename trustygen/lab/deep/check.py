"""The deep check of a build, from finding the binaries to the verdict."""

from __future__ import annotations

import itertools
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from trustygen.artifacts.binaries import RUNTIME_PROGRAMS
from trustygen.artifacts.cache import cache_folder, cache_key
from trustygen.artifacts.renderer import RealRenderer
from trustygen.atomic import write_file
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.secrets.throwaway import throwaway_secrets
from trustygen.compiler.checks.waivers import without_waived
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.emit.release import make_bundle
from trustygen.compiler.pipeline import Build
from trustygen.compiler.plan.model import Plan
from trustygen.compiler.plan.planner import Planner
from trustygen.compiler.spec.load import read_spec
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.targets import OLDEST_MINOR
from trustygen.errors import InputError, OperationError
from trustygen.findings import Code, Finding, in_reading_order
from trustygen.lab.deep.credentials import pki_files
from trustygen.lab.deep.launches import Identity, Program
from trustygen.lab.deep.machine import Machine
from trustygen.lab.deep.programs import binaries_for, choose_programs, version_warnings, versions_of
from trustygen.lab.deep.sandbox import ClosedError, Sandbox
from trustygen.lab.deep.session import Session
from trustygen.lab.deep.verdict import Notes, Unjudged, Verdict
from trustygen.lab.deep.working import judge_cluster
from trustygen.progress import SILENT, Progress

SANDBOX_LOST = Code(
    "sandbox-lost",
    cause="Something killed the deep check's sandbox while it ran, perhaps for want of memory.",
    cure="Run it again, with 1.5 GB free.",
)

Built = Sequence[tuple[Plan, Bundle]]


def check_build(
    build: Build, binaries: Path | None = None, progress: Progress = SILENT, *, may_fetch: bool = True
) -> Verdict:
    """Run the deep check on a build. Raises OperationError if this computer cannot run it at all."""
    built = list(zip(build.plans, build.bundles, strict=True))
    return _check(build.cluster, built, build.warnings, binaries, progress, may_fetch)


def check_refused(
    files: Sequence[Path], overrides: Sequence[str], known: Sequence[Finding], binaries: Path | None, progress: Progress
) -> Verdict | None:
    """Run the deep check on a spec that the offline checks refuse. Returns None if nothing can be started."""
    cluster, problems = read_spec(files, overrides)
    if cluster is None or any(problem.severity == "error" for problem in problems):
        return None
    cluster = replace(cluster, renderer=RealRenderer(binaries, progress))
    planner = Planner(cluster)
    try:
        built = [
            (plan, make_bundle(cluster.as_seen_by(plan.group), plan)) for plan in map(planner.plan, cluster.groups)
        ]
    except InputError:
        return None
    # Only a well-formed pod can be started.
    wrong = {finding.origin.file for finding in known if finding.origin and finding.severity == "error"}
    if planner.problems or any(pod.document.rendered.name in wrong for plan, _ in built for pod in plan.pods):
        return None
    return _check(cluster, built, known, binaries, progress, may_fetch=True)


def _check(
    cluster: Cluster, built: Built, known: Sequence[Finding], folder: Path | None, progress: Progress, may_fetch: bool
) -> Verdict:
    if cluster.master.external or not cluster.kubernetes.is_modern:
        reason = f"the deep check needs a master of trustygen's, with Kubernetes 1.{OLDEST_MINOR} or later"
        return Verdict((), (), (Unjudged("every component", reason),), {})
    trailing = [name for name, pool in cluster.pools.items() if pool.kubernetes]
    skipped = [Unjudged(f"the pool {name}", "it has a Kubernetes version of its own") for name in trailing]
    built = [(plan, bundle) for plan, bundle in built if plan.pool not in trailing]
    if not built or not built[0][0].group.is_master:  # nodes need one to join
        master = Planner(cluster).plan(cluster.masters[0])
        built = [(master, make_bundle(cluster, master)), *built]
    try:
        with ExitStack() as stack:
            secrets = stack.enter_context(ThreadPoolExecutor(1)).submit(secrets_for, cluster)
            sandbox = Sandbox("versions", (), {})
            stack.callback(sandbox.release)
            binaries = binaries_for(cluster, built[0][0], folder, progress, may_fetch)
            programs = choose_programs(binaries, cluster.runtime, sandbox)
        record = _record_path(cluster, [bundle for _, bundle in built], programs)
        remembered = _recall(record)
        notes = remembered or Notes()
        if not remembered and cluster.runtime not in programs:
            cure = f"install it, or put {', '.join(RUNTIME_PROGRAMS[cluster.runtime])} in the folder of --binaries"
            notes.skip(cluster.runtime, f"there is no binary of it; {cure}")
        errors = {_line(finding) for finding in known if finding.severity == "error" and finding.origin}
        if not remembered:
            with progress.task("asking the real components"):
                _run_components(cluster, built, secrets.result(), programs, errors, notes)
            if not errors:
                _remember(record, notes)
    except ClosedError as error:
        raise OperationError(SANDBOX_LOST.error("the deep check's sandbox was killed")) from error
    warned = {_line(finding) for finding in known if finding.origin}
    fresh = [
        finding
        for finding in notes.findings
        # A chart's findings all share the line of its entry.
        if _line(finding) not in (errors if finding.severity == "error" else warned)
        or (finding.origin and finding.origin.within)
    ]
    versions = versions_of(programs)
    fresh += version_warnings(cluster, built[0][0], versions)
    standing = tuple(in_reading_order([finding for finding in without_waived(cluster, fresh) if finding in fresh]))
    return Verdict(standing, tuple(notes.judged), (*notes.not_judged, *skipped), versions, remembered is not None)


def _line(finding: Finding) -> tuple[str, int | None] | None:
    return (finding.origin.file, finding.origin.line) if finding.origin else None


def secrets_for(cluster: Cluster) -> Secrets:
    with TemporaryDirectory() as folder:
        secrets = throwaway_secrets(cluster, Path(folder, "secrets"))
    assert secrets  # the master is not external
    return secrets


def _run_components(
    cluster: Cluster,
    built: Built,
    secrets: Secrets,
    programs: Mapping[str, Program],
    errors: Collection[object],
    notes: Notes,
) -> None:
    with ExitStack() as stack:
        machines: list[Machine] = []
        for (plan, bundle), identity in zip(distinct := _distinct(built), _identities(cluster, distinct), strict=True):
            files = pki_files(secrets, plan, identity)
            machines.append(Machine(cluster, plan, bundle, identity, files, programs))
            stack.callback(machines[-1].sandbox.release)
        master = machines[0]
        for machine in machines[1:]:
            machine.sandbox.relay(machine.endpoint, master.sandbox)
        settings = (setting for machine in machines for each in machine.settings.values() for setting in each)
        session = Session(
            machines, notes, (s for s in settings if s.origin and (s.origin.file, s.origin.line) in errors)
        )
        session.run()
        judge_cluster(cluster, master, session, [plan for plan, _ in built], secrets.files, notes)


def _distinct(built: Built) -> Built:
    """The first master and the pools. Further masters differ only in their addresses."""
    return [built[0], *(pair for pair in built[1:] if not pair[0].group.is_master)]


def _identities(cluster: Cluster, built: Built) -> Iterator[Identity]:
    taken = {cluster.endpoint.address, *(master.address for master in cluster.masters)}
    free = itertools.cycle(itertools.islice((host for host in cluster.network.nodes.hosts() if host not in taken), 250))
    for number, (plan, _) in enumerate(built):
        group = plan.group
        yield Identity(group.resource_name if group.is_master else f"node-{number}", str(group.address or next(free)))


def _record_path(cluster: Cluster, bundles: Sequence[Bundle], programs: Mapping[str, Program]) -> Path:
    """Where a pass is recorded: under a hash of all that was judged and that judged it, this source included."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    binaries = [(str(p.path), p.path.stat().st_size, p.path.stat().st_mtime_ns) for p in programs.values() if p.version]
    machines = repr((cluster.groups, cluster.pools, cluster.gce.zones))  # sizes are in no release
    return cache_folder() / "passes" / cache_key((sources, binaries, machines, [bundle.sha256 for bundle in bundles]))


def _recall(path: Path) -> Notes | None:
    with suppress(OSError, ValueError, TypeError, KeyError):
        return Notes(judged=[str(name) for name in json.loads(path.read_bytes())["judged"]])
    return None


def _remember(path: Path, notes: Notes) -> None:
    """Record a pass, unless it has findings, whose lines may move, or left out what a later run may judge."""
    if not (notes.findings or notes.not_judged):
        with suppress(OperationError):  # a cache that cannot be written costs only time
            write_file(path, json.dumps({"judged": notes.judged}).encode())
