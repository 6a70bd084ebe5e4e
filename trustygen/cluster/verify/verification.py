"""What a test of the running cluster found."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from trustygen.agent.base.redact import redact
from trustygen.findings import Code, Finding
from trustygen.progress import Progress

PHASES = ("schedule", "accept", "start", "total")
PERCENTILES = (50, 90, 99)
_SLOWEST_SHOWN = 3


@dataclass(frozen=True)
class NodeSummary:
    name: str
    ready: bool
    schedulable: bool
    version: str
    runtime: str
    kernel: str
    capacity: dict[str, str]
    conditions: dict[str, str]
    problems: list[str]


@dataclass
class ControllerSummary:
    kind: str
    namespace: str
    name: str
    desired: int
    running: int = 0  # and ready
    pending: int = 0  # not yet on a machine
    waiting: dict[str, int] = field(default_factory=dict)  # by reason
    terminating: int = 0
    gone: int = 0  # ended, or vanished while we looked


@dataclass(frozen=True)
class Startup:
    """Seconds from a test pod's creation to a machine, to its first status, to running; and all three."""

    pod: str
    node: str
    schedule: float
    accept: float
    start: float
    total: float


@dataclass(frozen=True)
class Check:
    name: str
    subject: str
    ok: bool
    code: str | None
    message: str
    seconds: float


@dataclass
class Verification:
    progress: Progress = field(repr=False)
    nodes: list[NodeSummary] = field(default_factory=list)
    controllers: list[ControllerSummary] = field(default_factory=list)
    startups: list[Startup] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    began: float = field(default_factory=time.monotonic, repr=False)
    seconds: float = 0

    @property
    def ok(self) -> bool:
        return bool(self.checks) and all(check.ok for check in self.checks)

    def passed(self, name: str, subject: str, seconds: float = 0) -> None:
        self.checks.append(Check(name, subject, True, None, "", seconds))

    def failed(self, name: str, subject: str, code: Code, message: str, seconds: float = 0) -> None:
        """Record a failed check, and show it at once."""
        message = " ".join(redact(message).split())
        self.checks.append(Check(name, subject, False, code.name, message, seconds))
        self.findings.append(code.error(f"{name}: {subject}: {message}", hint=code.cure))
        self.progress.note(f"FAILED {name}: {subject}: {message}")

    def latency(self) -> dict[str, dict[str, float]]:
        return {
            phase: {
                f"p{rank}": percentile([getattr(pod, phase) for pod in self.startups], rank) for rank in PERCENTILES
            }
            for phase in (PHASES if self.startups else ())
        }

    def slowest(self) -> list[Startup]:
        return sorted(self.startups, key=lambda startup: -startup.total)[:_SLOWEST_SHOWN]

    def as_json(self) -> dict[str, Any]:
        return {
            "verdict": "passed" if self.ok else "failed",
            "seconds": self.seconds,
            "nodes": [asdict(node) for node in self.nodes],
            "controllers": [asdict(controller) for controller in self.controllers],
            "latency": self.latency(),
            "slowest_pods": [asdict(startup) for startup in self.slowest()],
            "checks": [asdict(check) for check in self.checks],
        }


def percentile(values: Sequence[float], rank: int) -> float:
    """The nearest-rank percentile."""
    return sorted(values)[math.ceil(len(values) * rank / 100) - 1]
