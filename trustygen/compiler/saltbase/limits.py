"""Limits on the steps, time and memory of one rendering. They use no signals, so they work on any thread."""

from __future__ import annotations

import time
from contextvars import ContextVar
from typing import Any, TypeVar

from jinja2 import Undefined

from trustygen.compiler.saltbase.diagnostics import RUNAWAY_TEMPLATE, TEMPLATE_ERROR
from trustygen.findings import Code

MAX_SIZE = 1_000_000  # characters in a template, in its result or in one value
MAX_TOKENS = 20_000
MAX_STEPS = 300_000
MAX_ALLOCATED = 40_000_000
MAX_DEPTH = 50
MAX_INTEGER_BITS = 2048
MAX_CPU_SECONDS = 1.0
ITEM_SIZE = 8  # what a list's or mapping's entry counts for, beside its content

T = TypeVar("T")


class RenderError(Exception):
    """Aborts a rendering. The handler turns it into a finding at the template's line."""

    def __init__(self, code: Code, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.code, self.message, self.hint = code, message, hint


def runaway(what: str) -> RenderError:
    return RenderError(RUNAWAY_TEMPLATE, f"the template runs away: {what}")


class Budget:
    def __init__(self) -> None:
        self.steps = self.allocated = self.depth = 0
        # Processor time decides, so that a busy machine refuses nothing. The wall clock is cheaper to ask first.
        self.wall_deadline = time.monotonic() + MAX_CPU_SECONDS
        self.cpu_deadline = time.thread_time() + MAX_CPU_SECONDS


BUDGET: ContextVar[Budget] = ContextVar("budget")


def step() -> Budget:
    budget = BUDGET.get()
    budget.steps += 1
    if budget.steps > MAX_STEPS:
        raise runaway(f"it is past the limit of {MAX_STEPS:,} steps")
    if time.monotonic() > budget.wall_deadline and time.thread_time() > budget.cpu_deadline:
        raise runaway(f"it is past the limit of {MAX_CPU_SECONDS:g} s")
    return budget


def expect_size(size: float) -> None:
    if size > MAX_SIZE:
        raise runaway(f"a value would be past the limit of {MAX_SIZE:,} characters")


def expect_bits(bits: int) -> None:
    if bits > MAX_INTEGER_BITS:
        raise runaway(f"a number would be past the limit of {MAX_INTEGER_BITS:,} bits")


def charge(value: T) -> T:
    """Charge an operation's result to the budget, and return it."""
    budget = step()
    if isinstance(value, (str, list, tuple, dict)):
        size = len(value) * (1 if isinstance(value, str) else ITEM_SIZE)
        expect_size(size)
        budget.allocated += size
        if budget.allocated > MAX_ALLOCATED:
            raise runaway(f"its values add up to more than the limit of {MAX_ALLOCATED:,} characters")
    elif isinstance(value, int):
        expect_bits(value.bit_length())
    return value


def estimate_size(value: Any, depth: int = 0) -> int:
    """Estimate the length of `value` as text. Call it before Python prints, compares or hashes a value.

    A short list can hold itself many times over, and Python cannot be interrupted while it walks one. Only data passes:
    any other object would print its address.
    """
    if isinstance(value, str):
        return len(value)
    if isinstance(value, int):
        return value.bit_length() // 3
    if value is None or isinstance(value, float):
        return 0
    if isinstance(value, (list, tuple, dict, range)):
        if depth > MAX_DEPTH:
            raise runaway(f"a value is past the limit of {MAX_DEPTH} levels")
        size = len(value) * ITEM_SIZE
        expect_size(size)
        if not isinstance(value, range):
            for item in (*value, *value.values()) if isinstance(value, dict) else value:
                size += estimate_size(item, depth + 1)
                expect_size(size)
        return size
    if isinstance(value, Undefined):
        return len(str(value)) if depth else 0
    what = "a function that is not called" if callable(value) else "not text, a number, a list or a mapping"
    raise RenderError(
        TEMPLATE_ERROR, f"this value is {what}", "a key named like a method, such as items, reads as ['items']"
    )
