"""The one way to wait: polling until a deadline, and retrying with backoff. The agent has its own clock."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import tenacity

PAUSE_SCALE = 1.0  # multiplies every pause, and no deadline; tests lower it

_Result = TypeVar("_Result")
_Error = TypeVar("_Error", bound=Exception)


def pause(seconds: float) -> None:
    """Sleep. Only a loop that neither `polls` nor `retry` can express should call this."""
    time.sleep(seconds * PAUSE_SCALE)


def polls(timeout: float = math.inf, interval: float = 3.0) -> Iterator[float]:
    """Yield the seconds waited: at once, then after each pause, and last when `timeout` has been reached.

    The caller returns or breaks on success, so the code after its loop handles the timeout.
    """
    started, waited = time.monotonic(), 0.0
    yield waited
    while waited < timeout:
        remaining = timeout - (time.monotonic() - started)
        time.sleep(max(0, min(interval * PAUSE_SCALE, remaining)))
        waited = time.monotonic() - started
        yield waited


def retry(
    call: Callable[[], _Result],
    on: type[_Error] | tuple[type[_Error], ...],
    when: Callable[[_Error], bool] = lambda error: True,
    *,
    attempts: float | Callable[[_Error], int] = math.inf,
    timeout: float = math.inf,
    first_pause: float = 0.5,
    longest_pause: float = 32,
) -> _Result:
    """Repeat `call` while it raises an `on` that `when` accepts. The last error is raised as it is.

    `attempts` may depend on the latest error. Pauses double, and are shortened at random by up to a half.
    """

    def is_transient(state: tenacity.RetryCallState) -> bool:
        error = state.outcome.exception() if state.outcome else None
        if not (isinstance(error, on) and when(error)):
            return False
        return state.attempt_number < (attempts(error) if callable(attempts) else attempts)

    half = {"multiplier": first_pause / 2, "max": longest_pause / 2}
    backoff = tenacity.wait_exponential(**half) + tenacity.wait_random_exponential(**half)
    stop = tenacity.stop_after_delay(timeout)
    return tenacity.Retrying(retry=is_transient, wait=backoff, stop=stop, sleep=pause, reraise=True)(call)
