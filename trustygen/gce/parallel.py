"""Runs calls side by side, and reports every one that failed."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from trustygen.errors import TrustygenError
from trustygen.gce.compute_rest import CONNECTIONS

_In = TypeVar("_In")
_Out = TypeVar("_Out")


def each(action: Callable[[_In], _Out], items: Iterable[_In]) -> list[_Out]:
    """After a failure or Ctrl-C nothing new starts, and what has started runs to its end."""
    failures: list[TrustygenError] = []

    def attempt(item: _In) -> list[_Out]:
        try:
            return [] if failures else [action(item)]
        except TrustygenError as error:
            failures.append(error)
            return []

    threads = ThreadPoolExecutor(CONNECTIONS)
    try:
        results = [result for outcome in threads.map(attempt, items) for result in outcome]
    finally:
        threads.shutdown(cancel_futures=True)
    if failures:
        failures[0].findings = tuple(dict.fromkeys(finding for error in failures for finding in error.findings))
        raise failures[0]
    return results
