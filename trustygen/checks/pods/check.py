"""Static pods and add-ons: is each well formed, and would kubelet run the pods?"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from trustygen.checks.admission import check as admission
from trustygen.checks.admission.kubelet import Candidate
from trustygen.checks.pods import addons
from trustygen.checks.pods.details import detail_breaches
from trustygen.checks.pods.fields import REPEATED_POD_FIELD, FieldReader
from trustygen.checks.pods.rules import DUPLICATE_NAME, INVALID_POD, Object, breaches
from trustygen.findings import Finding, has_errors
from trustygen.plan.document import Document
from trustygen.plan.model import Plan
from trustygen.spec.model import Cluster
from trustygen.targets import LAST_MINOR_WITH_SALTBASE


def check_plan(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    minor = cluster.kubernetes.minor
    candidates: dict[str, Candidate] = {}
    for pod in plan.pods:
        # Released saltbase trees hold stray fields, and a DaemonSet, which their kubelets ignored.
        data, findings = _read(pod.document, minor, pod.origin is None and minor <= LAST_MINOR_WITH_SALTBASE)
        yield from findings
        if data is None:
            continue
        candidate = Candidate(pod, data)
        if (first := candidates.setdefault(candidate.name, candidate)) is not candidate:
            message = f"{first.pod.document.origin().file} also has the pod {candidate.name}; kubelet runs only one"
            yield DUPLICATE_NAME.error(message, pod.document.origin("metadata", "name"))
    yield from admission.verdicts(cluster, plan, list(candidates.values()))
    for addon in plan.addons:
        yield from addons.check_object(addon, minor, addon.data)


@lru_cache(maxsize=256)
def _read(document: Document, minor: int, lenient: bool) -> tuple[Object | None, tuple[Finding, ...]]:
    """The pod as kubelet sees it, or None if it would skip the file; and what is wrong with it."""
    kind = document.data.get("kind") if isinstance(document.data, dict) else None
    if isinstance(kind, str) and kind != "Pod":
        report = INVALID_POD.warning if lenient else INVALID_POD.error
        message = f"kubelet skips this file: a static pod's kind must be Pod, not {kind}"
        return None, (report(message, document.origin("kind"), "list other objects under `addons`"),)
    reader = FieldReader(document, minor, lenient)
    data = reader.read()
    broken = [*breaches(data, minor), *detail_breaches(data.get("spec", {}))]
    findings = reader.findings + [
        breach.code.error(breach.message, document.origin(*breach.path), breach.hint)
        for breach in broken
        if not (breach.lacking and breach.path in reader.damaged and has_errors(reader.findings))
    ]
    if not lenient:
        findings += [
            REPEATED_POD_FIELD.warning(f"{key.value} is given twice; only the last counts", document.origin_of(key))
            for key in document.repeated_keys
        ]
    return None if broken else data, tuple(findings)
