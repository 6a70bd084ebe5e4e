"""Measures each row beside its baseline, and prints a Markdown table. From the root: python -m benchmarks.run"""

from __future__ import annotations

import os
import platform
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from benchmarks.measure import Cost, Failed, install, output_of
from benchmarks.rows import ROWS, Bench, Result, Skipped

_COLUMNS = ("Work", "Time", "Memory", "Baseline", "Its time", "Its memory", "Ratio", "CPU ratio", "Goal")


def _input_option(
    name: str, what: str, variable: str, below: str
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    default = Path(os.environ[variable], below) if os.environ.get(variable) else None
    return click.option(name, type=Path, default=default, help=f"{what}. Default: ${variable}/{below}.")


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(ROWS)))
@click.option("--rounds", type=click.IntRange(min=1), help="How often to time each command. Default: 3 to 21, by row.")
@click.option("--venv", type=Path, help="Install into this virtual environment, and keep it. Default: a temporary one.")
@_input_option("--binaries", "Kubernetes binaries to pack", "TRUSTYGEN_TEST_BINARIES", "1.34")
@click.option("--rootfs", type=Path, default="/", help="Where pack finds iptables. Default: this machine.")
@_input_option("--saltbase", "The tree to render", "TRUSTYGEN_TEST_TREES", "v1.9.0/cluster/saltbase")
@_input_option("--pillar", "Its pillar", "TRUSTYGEN_TEST_SALT_DIGESTS", "v1.9.0-default/pillar.yaml")
@_input_option("--grains", "Its master's grains", "TRUSTYGEN_TEST_SALT_DIGESTS", "v1.9.0-default/grains-master.yaml")
def main(names: tuple[str, ...], rounds: int | None, venv: Path | None, **inputs: Path | None) -> None:
    """Measure the named rows, or all. A missed goal is marked in the table, and is not an error."""
    load = os.getloadavg()[0]
    with tempfile.TemporaryDirectory(prefix="trustygen-benchmarks-") as scratch:
        try:
            click.echo("installing", err=True)
            programs = install((venv or Path(scratch, "venv")).resolve())
            python = output_of([programs / "python", "--version"]).strip()
            click.echo(f"{_line(_COLUMNS)}\n|{'---|' * len(_COLUMNS)}")
            for name in names or ROWS:
                with tempfile.TemporaryDirectory(dir=scratch) as folder:
                    click.echo(_row(name, Bench(programs, Path(folder), rounds, **inputs)))
        except Failed as error:
            raise click.ClickException(str(error)) from error
    click.echo(f"\n{_processor()}, {os.cpu_count()} cores, {python}; load average {load:.1f} at the start.")


def _row(name: str, bench: Bench) -> str:
    try:
        return _line(_cells(ROWS[name](bench)))
    except Skipped as reason:
        return _line((name, *["-"] * (len(_COLUMNS) - 2), f"skipped: {reason}"))


def _cells(result: Result) -> tuple[str, ...]:
    ours, theirs = result.ours, result.theirs
    return (
        result.work,
        *_figures(ours),
        result.baseline,
        *_figures(theirs),
        _ratio(ours.seconds / theirs.seconds),
        _ratio(ours.processor_seconds / theirs.processor_seconds),
        "; ".join(f"{goal}: {'yes' if met else '**no**'}" for goal, met in result.goals.items()),
    )


def _figures(cost: Cost) -> tuple[str, str]:
    time = f"{cost.seconds * 1000:.0f} ms" if cost.seconds < 1 else f"{cost.seconds:.2f} s"
    return time, f"{cost.megabytes:.0f} MB"


def _ratio(ratio: float) -> str:
    return f"1/{1 / ratio:.1f}" if ratio < 0.25 else f"{ratio:.2f}"


def _line(cells: tuple[str, ...]) -> str:
    return f"| {' | '.join(cells)} |"


def _processor() -> str:
    details = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", details.read_text()) if details.exists() else None
    return model[1] if model else platform.machine()


if __name__ == "__main__":
    main()
