"""Shows what would change, coloured as a diff, and gets consent to it."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence

import click

from trustygen.cli.run import Run
from trustygen.cluster.deploy.losses import refuse_losses
from trustygen.errors import InputError
from trustygen.findings import Code, Finding

NOT_CONFIRMED = Code(
    "not-confirmed", cause="A change needed consent and did not get it.", cure="Answer the question, or pass --yes."
)
_COLOURS = {"+": "green", "-": "red", "~": "yellow", "!": "red", "@": "cyan"}


def show(run: Run, lines: Iterable[str], *, before_asking: bool = False) -> None:
    """Print diff lines in colour. With JSON output, lines that precede a confirmation go to stderr."""
    for line in lines:
        coloured = click.style(line, fg=_COLOURS.get(line.removeprefix("    ")[:1]))
        if run.format == "json" and before_asking and not (run.yes or run.dry_run):
            click.echo(coloured, err=True)
        run.say(coloured)


def confirm(run: Run, question: str, name: str = "", losses: Sequence[Finding] = ()) -> None:
    """Get consent to a change, unless this is a dry run. `losses` take --allow-loss, or the cluster's `name` typed."""
    losses = () if run.allow_loss else losses
    if losses:
        run.note(losses)
    if run.dry_run or (run.yes and not losses):
        return
    if run.yes or not sys.stdin.isatty():
        refuse_losses(losses)
        raise InputError(NOT_CONFIRMED.error("there is no terminal to ask on; nothing was changed", hint="pass --yes"))
    if losses:
        lost = "".join(f"Loss: {loss.message}.\n" for loss in losses)
        prompt = f"\n{lost}{question} To accept the loss, type the cluster's name"
        agrees = click.prompt(prompt, default="", show_default=False, err=True).strip() == name
    else:
        agrees = click.confirm(question, err=True)
    if not agrees:
        raise InputError(NOT_CONFIRMED.error("not confirmed; nothing was changed"))
