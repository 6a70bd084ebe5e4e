"""What the deep check found, what it could not judge, and which programs judged."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trustygen.findings import Finding, has_errors


class Unjudged(NamedTuple):
    subject: str
    reason: str


@dataclass(frozen=True)
class Verdict:
    findings: tuple[Finding, ...]  # those that the spec does not waive
    judged: tuple[str, ...]  # components, "static pods", "add-ons" and "placement"
    not_judged: tuple[Unjudged, ...]
    versions: Mapping[str, str]  # of kubernetes, etcd and the runtime, as they ran here
    remembered: bool = False  # the same build passed before with the same programs, so nothing ran

    @property
    def ok(self) -> bool:
        return not has_errors(self.findings)

    def joined(self, later: Verdict) -> Verdict:
        """The verdict of this trial and a later one of the same build. A line's finding is not repeated."""
        known = {(finding.code, finding.origin) for finding in self.findings}
        return Verdict(
            (*self.findings, *(finding for finding in later.findings if (finding.code, finding.origin) not in known)),
            (*self.judged, *later.judged),
            tuple(dict.fromkeys((*self.not_judged, *later.not_judged))),
            {**later.versions, **self.versions},
            self.remembered and later.remembered,
        )

    def as_json(self) -> dict[str, Any]:
        """The verdict as JSON, without the findings, which a report lists with all others."""
        return {
            "judged": list(self.judged),
            "not_judged": [item._asdict() for item in self.not_judged],
            "versions": dict(self.versions),
            "remembered": self.remembered,
        }


@dataclass
class Notes:
    """Collects the parts of a Verdict while the check runs."""

    findings: list[Finding] = field(default_factory=list)
    judged: list[str] = field(default_factory=list)
    not_judged: list[Unjudged] = field(default_factory=list)

    def add(self, finding: Finding) -> None:
        self.findings.append(finding)

    def skip(self, subject: str, reason: str) -> None:
        if (item := Unjudged(subject, reason)) not in self.not_judged:
            self.not_judged.append(item)
