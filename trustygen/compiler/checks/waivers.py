"""Applies the spec's `waive` entries to the findings."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from trustygen.code_index import codes_of
from trustygen.compiler.spec.model import Cluster, Waiver
from trustygen.findings import Code, Finding, did_you_mean
from trustygen.text import NOT_TEXT

IDLE_WAIVER = Code(
    "idle-waiver",
    cause="A waiver names a code that no check has, or an error that leaves nothing to build.",
    cure="Mend the code's spelling, or the error itself.",
)

# The deep check applies the same waivers. The compiler may not import it, so a test holds this list to its codes.
DEEP_CHECK_CODES = (
    "binary-version",
    "budget-blocks-drain",
    "change-refused",
    "component-not-ready",
    "component-refuses",
    "credentials-refused",
    "data-not-served",
    "data-refused",
    "data-unreadable",
    "locks-cluster-out",
    "missing-path",
    "missing-prerequisite",
    "no-binaries",
    "no-user-namespaces",
    "object-refused",
    "openssl-failed",
    "other-version",
    "pod-not-made",
    "pod-not-placed",
    "sandbox-lost",
)
# So does `upgrade`, to what it finds in the running cluster.
UPGRADE_CODES = (
    "api-still-called",
    "bare-pod",
    "budget-blocks-drain",
    "no-backup-before-step",
    "objects-not-served",
    "pod-needs-cgroup-v1",
    "pod-needs-docker",
    "protection-gap",
    "setting-postponed",
    "step-needs-download",
)


def without_waived(cluster: Cluster, waivable: Iterable[Finding], fatal: Iterable[Finding] = ()) -> list[Finding]:
    """Drop waived findings, and report waivers that can never apply. `fatal` errors cannot be waived."""
    waivable, fatal = list(waivable), list(fatal)
    remaining = [finding for finding in waivable if not is_waived(cluster, finding)]
    idle = [waiver for waiver in cluster.waivers if not any(waiver.code == finding.code for finding in waivable)]
    return [*fatal, *remaining, *_explain(idle, fatal)]


def is_waived(cluster: Cluster, finding: Finding) -> bool:
    return any(_covers(waiver, finding) for waiver in cluster.waivers)


def _covers(waiver: Waiver, finding: Finding) -> bool:
    return waiver.code == finding.code and (waiver.match or "") in finding.message


def _explain(idle: list[Waiver], fatal: list[Finding]) -> Iterator[Finding]:
    if not idle:
        return
    packages = (f"trustygen.compiler.{name}" for name in ("checks", "plan", "saltbase", "spec"))
    known = sorted({*codes_of(*packages), NOT_TEXT.name, *DEEP_CHECK_CODES, *UPGRADE_CODES})
    for waiver in idle:
        if any(_covers(waiver, finding) for finding in fatal):
            yield IDLE_WAIVER.warning(f"{waiver.code} cannot be waived here: it leaves nothing to build", waiver.origin)
        elif waiver.code not in known:
            hint = did_you_mean(waiver.code, known)
            yield IDLE_WAIVER.warning(f"no check has the code {waiver.code}", waiver.origin, hint)
