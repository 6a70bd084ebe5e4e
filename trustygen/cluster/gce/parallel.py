"""Runs calls to Google side by side."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from trustygen.cluster.gce.transport import CONNECTIONS
from trustygen.errors import TrustygenError

_In = TypeVar("_In")
_Out = TypeVar("_Out")


def in_parallel(action: Callable[[_In], _Out], items: Iterable[_In], threads: int = CONNECTIONS) -> list[_Out]:
    """Map `action` over `items` in threads. The first failure in their order, or Ctrl-C, drops what has not started."""
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(action, items))
    finally:
        pool.shutdown(cancel_futures=True)


def each(action: Callable[[_In], _Out], items: Iterable[_In]) -> list[_Out]:
    """Map as `in_parallel` does, but start nothing new after any failure, and report every failure."""
    failures: list[TrustygenError] = []

    def attempt(item: _In) -> list[_Out]:
        try:
            return [] if failures else [action(item)]
        except TrustygenError as error:
            failures.append(error)
            return []

    results = [result for outcome in in_parallel(attempt, items) for result in outcome]
    if failures:
        failures[0].findings = tuple(dict.fromkeys(finding for error in failures for finding in error.findings))
        raise failures[0]
    return results
