"""Lets the spec overrule a check."""

from __future__ import annotations

from collections.abc import Iterable

from trustygen.findings import Finding
from trustygen.spec.model import Cluster


def without_waived(cluster: Cluster, findings: Iterable[Finding]) -> list[Finding]:
    return [
        finding
        for finding in findings
        if not any(w.code == finding.code and (w.match or "") in finding.message for w in cluster.waivers)
    ]
