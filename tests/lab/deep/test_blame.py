"""The search for culprits, against stand-ins for a component that count its runs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trustygen.lab.deep.blame import find_culprits
from trustygen.lab.deep.failure import Failure, exit_message
from trustygen.lab.deep.settings import Setting


def flags(*names):
    return [Setting("kubelet", "flags", (name,), None, "1") for name in names]


TWENTY = flags(*(f"flag-{letter * 4}" for letter in "abcdefghijklmnopqrst"))
REASONS = ("the sky is too low", "water runs uphill here", "nobody oiled those wheels")


@given(st.lists(st.sampled_from(TWENTY), max_size=3, unique=True))
def test_culprits_that_no_message_names_are_all_found_in_few_runs(wrong):
    runs = []

    def trial(settings):
        runs.append(list(settings))
        return next((Failure("exit", why) for each, why in zip(wrong, REASONS, strict=False) if each in settings), None)

    blame = find_culprits(TWENTY, trial)
    assert (set(blame.culprits), blame.companions, blame.unexplained) == (set(wrong), [], None)
    assert runs[-1] == [setting for setting in TWENTY if setting not in wrong]
    assert len(runs) <= 1 + 10 * len(wrong)


def test_a_setting_that_only_misses_its_partner_is_not_blamed():
    lease, renewal = settings = flags("lease-duration", "renew-deadline")

    def trial(given):
        if lease in given:
            return Failure("exit", "--lease-duration is over the limit")
        return Failure("exit", "leaseDuration must be greater than renewDeadline") if renewal in given else None

    blame = find_culprits(settings, trial)
    assert (list(blame.culprits), blame.companions) == ([lease], [renewal])


@pytest.mark.parametrize("kind", ["exit", "overload"])
def test_a_failure_that_no_setting_causes_is_not_blamed(kind):
    blame = find_culprits(TWENTY, lambda settings: Failure(kind, "flag-aaaa cannot be blamed"))
    assert (blame.culprits, blame.unexplained.kind) == ({}, kind)


def test_a_failure_that_does_not_recur_is_not_blamed():
    failures = [Failure("exit", "flag-aaaa was unlucky")]
    blame = find_culprits(TWENTY, lambda settings: failures.pop() if failures else None)
    assert (blame.culprits, blame.unexplained) == ({}, None)


@given(st.text())
def test_any_log_gives_one_bounded_line(log):
    words = exit_message(log)
    assert "\n" not in words
    assert len(words) < 800
