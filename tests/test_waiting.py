import time

import pytest

from trustygen import waiting


@pytest.fixture
def pauses(monkeypatch):
    """The sleeps so far, on a clock that only they advance."""
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setattr(time, "monotonic", lambda: sum(slept))
    return slept


def failing(*errors):
    remaining = list(errors)

    def call():
        if remaining:
            raise remaining.pop(0)
        return "done"

    return call


def test_polls_come_at_once_and_last_at_the_deadline(pauses):
    assert list(waiting.polls(7, 3)) == [0, 3, 6, 7]
    assert list(waiting.polls(0)) == [0]


def test_the_scale_shortens_pauses_and_not_the_deadline(pauses, monkeypatch):
    monkeypatch.setattr(waiting, "PAUSE_SCALE", 0.5)
    assert list(waiting.polls(3, 2)) == [0, 1, 2, 3]


def test_a_retry_backs_off_up_to_its_longest_pause(pauses):
    assert waiting.retry(failing(*[OSError()] * 5), OSError, first_pause=1, longest_pause=4) == "done"
    assert all(most / 2 <= slept <= most for slept, most in zip(pauses, [1, 2, 4, 4, 4], strict=True))


@pytest.mark.parametrize("limit", [{"attempts": 2}, {"attempts": lambda error: error.args[0]}, {"timeout": 0.1}])
def test_a_retry_raises_the_last_error_at_its_limit(pauses, limit):
    with pytest.raises(OSError, match="2"):
        waiting.retry(failing(OSError(9), OSError(2), OSError(3)), OSError, **limit)
    assert len(pauses) == 1


@pytest.mark.parametrize("error", [ValueError(), OSError("lasting"), KeyboardInterrupt()])
def test_other_errors_are_not_retried(pauses, error):
    with pytest.raises(type(error)):
        waiting.retry(failing(error), OSError, lambda error: not error.args)
    assert not pauses
