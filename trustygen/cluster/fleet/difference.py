"""Everything that `diff` and a plan show."""

from __future__ import annotations

from dataclasses import dataclass

from trustygen.cluster.deploy.stage import Staged
from trustygen.cluster.fleet.changes import Change, Rollout
from trustygen.cluster.fleet.deployed import Lag
from trustygen.cluster.fleet.releases import ReleaseChange
from trustygen.findings import Finding


@dataclass(frozen=True, order=True)
class SettingChange:
    """A key of the spec that differs between two builds."""

    key: str
    old: str
    new: str


@dataclass(frozen=True, kw_only=True)
class Difference:
    changes: tuple[Change, ...] = ()
    rollouts: tuple[Rollout, ...] = ()
    releases: tuple[ReleaseChange, ...] = ()
    lags: tuple[Lag, ...] = ()
    unstaged: tuple[Staged, ...] = ()
    settings: tuple[SettingChange, ...] = ()
    bare_pods: tuple[str, ...] | None = ()  # those without a controller that drains will end; None if not known
    losses: tuple[Finding, ...] = ()
    warnings: tuple[Finding, ...] = ()

    @property
    def is_empty(self) -> bool:
        return not (self.changes or self.rollouts or self.releases or self.lags or self.unstaged or self.settings)
