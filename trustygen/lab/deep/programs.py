"""Chooses the binaries that judge, and compares their versions with those that machines will run."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from trustygen.artifacts.binaries import KUBERNETES_PROGRAMS, Binaries
from trustygen.artifacts.unpack import NO_BINARIES
from trustygen.compiler import downloads, layout
from trustygen.compiler.plan.model import Plan
from trustygen.compiler.spec.model import Cluster
from trustygen.errors import InputError, OperationError
from trustygen.findings import Code, Finding
from trustygen.lab.deep.launches import Program, pod_of, tool_launch
from trustygen.lab.deep.sandbox import Sandbox
from trustygen.progress import Progress

OTHER_VERSION = Code(
    "other-version",
    cause="The deep check ran another version of a component than machines will, so its verdict may differ.",
    cure="Pass the machines' own binaries with --binaries DIR, or waive the finding.",
)

_VERSION = re.compile(r"\d+\.\d+\.\d+")


def binaries_for(cluster: Cluster, plan: Plan, folder: Path | None, progress: Progress, may_fetch: bool) -> Binaries:
    """A finder that also knows the plan's artifacts."""
    given = cluster.artifacts
    return Binaries(
        cluster.kubernetes,
        folder.absolute() if folder else None,
        progress,
        plan.artifacts,
        given.prepared,
        prefers_artifact=bool(given.kubernetes),
        may_fetch=may_fetch,
    )


def choose_programs(binaries: Binaries, runtime: str | None, sandbox: Sandbox) -> dict[str, Program]:
    """Find every component, with kubectl and ctr, and ask each for its version. The runtime may be missing."""
    series = binaries.wanted.series
    if binaries.folder and not binaries.given(KUBERNETES_PROGRAMS):
        hint = f"it needs {', '.join(KUBERNETES_PROGRAMS)}, in itself, in bin or in {series}/bin"
        raise InputError(NO_BINARIES.error(f"{binaries.folder} does not hold Kubernetes {series}", hint=hint))
    version = _with_version(sandbox, "kubelet", Program(binaries.kubernetes / "kubelet", "")).version
    if series_of(version) != series:
        raise binaries.other_minor(version)
    found = {name: Program((binaries.kubernetes / name).resolve(), version) for name in KUBERNETES_PROGRAMS}
    found["etcd"] = _with_version(sandbox, "etcd", Program(binaries.program("etcd"), ""))
    if runtime is None:
        return found
    for path, root in binaries.runtimes(runtime):
        with suppress(OperationError):
            found[runtime] = daemon = _with_version(
                sandbox, layout.PROGRAM_NAMES.get(runtime, runtime), Program(path, "", root)
            )
            if runtime == "containerd":
                found["ctr"] = daemon._replace(path=daemon.path.with_name("ctr"))
            break
    return found


def versions_of(programs: Mapping[str, Program]) -> dict[str, str]:
    names = {"kubelet": "kubernetes", "etcd": "etcd", "containerd": "containerd", "docker": "docker"}
    return {shown: programs[name].version for name, shown in names.items() if name in programs}


def _with_version(sandbox: Sandbox, name: str, program: Program) -> Program:
    # A link would lead elsewhere inside a sandbox.
    program = program._replace(path=program.path.resolve(), system=program.system.resolve())
    process = sandbox.start(tool_launch(name, program, ("--version",), {}))
    status = process.status(wait=600)
    if status != 0 or not (match := _VERSION.search(process.log())):
        message = f"{program.path} does not run here: {process.log().strip()[-200:] or f'status {status}'}"
        raise OperationError(NO_BINARIES.error(message, hint="pass binaries for this computer with --binaries DIR"))
    return program._replace(version=match[0])


def series_of(version: str) -> str:
    return version.rpartition(".")[0]


def own_version(cluster: Cluster, plan: Plan, component: str) -> str | None:
    """The version that machines run, if the spec tells."""
    if component == "kubelet":
        return cluster.kubernetes.number
    if component == cluster.runtime:
        pinned = downloads.runtime_downloads(cluster.runtime, cluster.kubernetes, cluster.os.init)["runtime"]
        return None if cluster.artifacts.runtime else pinned.version
    pod = pod_of(plan, component)
    image = str(pod.document.data["spec"]["containers"][0].get("image")) if pod else ""
    match = _VERSION.search(image.rpartition("/")[2])
    return match[0] if match else None


def version_warnings(cluster: Cluster, plan: Plan, versions: Mapping[str, str]) -> list[Finding]:
    own = {name: own_version(cluster, plan, "kubelet" if name == "kubernetes" else name) for name in versions}
    others = [f"{name} {found} for {own[name]}" for name, found in versions.items() if own[name] not in (None, found)]
    message = f"the deep check ran other versions than machines will: {', '.join(others)}"
    return [OTHER_VERSION.warning(message, hint="pass their own with --binaries DIR")] if others else []
