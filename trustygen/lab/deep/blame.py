"""Finds the settings that make a component fail, by running it again with fewer of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from trustygen.lab.deep.failure import Failure
from trustygen.lab.deep.settings import Setting

Trial = Callable[[Sequence[Setting]], Failure | None]

_GUESSES = 3
_TRIES_UNDER_LOAD = 3


@dataclass
class Blame:
    culprits: dict[Setting, Failure] = field(default_factory=dict)
    companions: list[Setting] = field(default_factory=list)  # they fail only once a culprit has been taken away
    unexplained: Failure | None = None  # it fails so whatever the settings


def find_culprits(settings: Sequence[Setting], trial: Trial, absent: Sequence[Setting] = ()) -> Blame:
    """Take culprits away until the trial passes. Unless a failure is unexplained, the last trial is that pass.

    `absent` are the user's settings that have been taken away before.
    """
    return _Search(trial, absent).run(list(settings))


class _Search:
    def __init__(self, trial: Trial, absent: Sequence[Setting]) -> None:
        self._trial, self._absent = trial, list(absent)
        self._latest: list[Setting] | None = None
        self._blame = Blame()

    def run(self, active: list[Setting]) -> Blame:
        failure = self._try(active)
        while failure:
            # What does not happen twice is nobody's fault.
            if failure.kind != "overload" and not failure.recurs_in(again := self._try(active)):
                failure = again and self._try(active)
            if not failure:
                break
            found = self._find(active, failure) if active and failure.kind != "overload" else None
            if found is None:
                self._blame.unexplained = failure
                break
            culprit, next_failure = found
            active.remove(culprit)
            self._record(culprit, failure, active)
            failure = next_failure or (self._try(active) if self._latest != active else None)
        return self._blame

    def _try(self, settings: list[Setting]) -> Failure | None:
        self._latest = list(settings)
        for _ in range(_TRIES_UNDER_LOAD):
            failure = self._trial(settings)
            if not failure or failure.kind != "overload":
                break
        return failure

    def _find(self, active: list[Setting], failure: Failure) -> tuple[Setting, Failure | None] | None:
        """Find one culprit, and return it with the trial's outcome without it."""
        for suspect in _suspects(active, failure)[:_GUESSES]:
            after = self._try(_without(active, suspect))
            if not failure.recurs_in(after):
                return (suspect, after) if not after or after.kind != "overload" else None
        baseline = self._try([])
        if baseline and (failure.recurs_in(baseline) or baseline.kind == "overload"):
            return None
        passes, fails = 0, len(active)  # lengths of prefixes
        while fails - passes > 1:
            middle = (passes + fails) // 2
            if self._reproduces(active[:middle], failure):
                fails = middle
            else:
                passes = middle
        rest = _without(active, active[fails - 1])
        return active[fails - 1], self._try(rest) if rest else baseline

    def _reproduces(self, settings: list[Setting], failure: Failure) -> bool:
        """Whether these settings cause the failure, ignoring any that fails only for want of its partner."""
        for _ in range(_GUESSES):
            outcome = self._try(settings)
            if not outcome or failure.recurs_in(outcome) or not (suspects := _suspects(settings, outcome)):
                break
            settings = _without(settings, suspects[0])
        return failure.recurs_in(outcome)

    def _record(self, culprit: Setting, failure: Failure, rest: list[Setting]) -> None:
        if self._is_companion(failure, rest):
            self._blame.companions.append(culprit)
        else:
            self._blame.culprits[culprit] = failure
        self._absent.append(culprit)

    def _is_companion(self, failure: Failure, rest: list[Setting]) -> bool:
        """Whether a failure is only the effect of taking an earlier culprit away, or that one over again."""
        culprits = self._blame.culprits
        if any(failure.signature == earlier.signature for earlier in culprits.values()):
            return True
        if any(len(failure.signature - earlier.signature) <= 1 for earlier in culprits.values()):
            return False  # the component listed both at once
        if any(setting.is_mentioned_in(failure.message) for setting in self._absent):
            return True
        if not culprits:
            return False
        setting, earlier = list(culprits.items())[-1]
        return not earlier.recurs_in(self._try([*rest, setting]))


def _suspects(settings: list[Setting], failure: Failure) -> list[Setting]:
    scores = {setting: setting.suspicion(failure.message) for setting in settings}
    return sorted((setting for setting in settings if scores[setting]), key=lambda setting: -scores[setting])


def _without(settings: list[Setting], setting: Setting) -> list[Setting]:
    return [other for other in settings if other != setting]
