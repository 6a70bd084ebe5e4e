"""Shows what would change, coloured as a diff, and gets consent to it."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence

import click

from trustygen.cli.run import NOT_CONFIRMED, Run
from trustygen.cluster.deploy.losses import refuse_losses
from trustygen.errors import InputError
from trustygen.findings import Finding

_COLOURS = {"+": "green", "-": "red", "~": "yellow", "!": "red", "@": "cyan"}


def show(run: Run, lines: Iterable[str], *, before_asking: bool = False) -> None:
    """Print diff lines in colour. With JSON output, lines that precede a confirmation go to stderr."""
    for line in lines:
        coloured = click.style(line, fg=_COLOURS.get(line.removeprefix("    ")[:1]))
        if run.format == "json" and before_asking:
            click.echo(coloured, err=True)
        run.say(coloured)


def confirm_plan(run: Run, question: str, name: str, losses: Sequence[Finding], *, yes: bool, allow_loss: bool) -> None:
    """Get consent to a plan for the cluster `name`. Its losses take --allow-loss, or that name typed out."""
    if losses and not allow_loss:
        run.note(losses)
    if run.dry_run:
        return
    if allow_loss or not losses:
        run.confirm(question, yes=yes)
    elif yes or not sys.stdin.isatty():
        refuse_losses(losses)
    else:
        lost = "".join(f"Loss: {loss.message}.\n" for loss in losses)
        prompt = f"\n{lost}{question} To accept the loss, type the cluster's name"
        if click.prompt(prompt, default="", show_default=False, err=True).strip() != name:
            raise InputError(NOT_CONFIRMED.error("not confirmed; nothing was changed"))
