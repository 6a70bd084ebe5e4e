"""Installs trustygen as a user would, and measures whole processes."""

from __future__ import annotations

import os
import shlex
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

Command = Sequence[str | Path]

_HERE = Path(__file__).resolve().parent


class Failed(Exception):
    """A command that did not succeed has no time worth reporting."""


class Cost(NamedTuple):
    seconds: float
    processor_seconds: float
    megabytes: float


def install(venv: Path) -> Path:
    """Put this checkout's wheel, byte-compiled, into `venv`, which is made if absent. Returns its bin folder."""
    python = venv / "bin" / "python"
    if not python.exists():
        output_of([sys.executable, "-m", "venv", venv])
    output_of([python, "-m", "pip", "install", "--compile", _HERE.parent])
    return python.parent


def output_of(command: Command, folder: Path | None = None) -> str:
    # PYTHONPATH, PYTHONPYCACHEPREFIX and their like would change what is measured.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise Failed(f"{shlex.join(map(str, command))} failed:\n{(done.stdout + done.stderr)[-2000:]}")
    return done.stdout


def cost_of(command: Command, folder: Path) -> Cost:
    figures = output_of([sys.executable, "-I", "-S", _HERE / "stopwatch.py", *command], folder)
    seconds, processor_seconds, kilobytes = map(float, figures.split())
    return Cost(seconds, processor_seconds, kilobytes * 1024 / 1e6)


def in_turns(
    work: Command,
    baseline: Command,
    folder: Path,
    rounds: int,
    *,
    warm_up: bool = True,
    after_round: Callable[[], object] = lambda: None,
) -> tuple[Cost, Cost]:
    """The median times and the highest memory of each. They alternate, so that both meet the same load."""
    if warm_up:
        output_of(work, folder)
        output_of(baseline, folder)
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(cost_of(work, folder))
        theirs.append(cost_of(baseline, folder))
        after_round()
    return _summary(ours), _summary(theirs)


def _summary(costs: list[Cost]) -> Cost:
    seconds, processor_seconds, megabytes = zip(*costs, strict=True)
    return Cost(statistics.median(seconds), statistics.median(processor_seconds), max(megabytes))
