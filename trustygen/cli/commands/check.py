from __future__ import annotations

import click

from trustygen.cli.run import Run, common
from trustygen.wording import counted


@click.command("check")
@common()
def cli(run: Run) -> None:
    """Run every check of build, for all roles, writing nothing."""
    from trustygen.checks.cluster.check import notes

    build = run.build("all")
    run.result |= {"checked": [plan.name for plan in build.plans], "notes": notes(build.cluster)}
    count = len(build.warnings)
    verdict = f"no errors, {counted(count, 'warning')}" if count else "no problems"
    run.say(f"Checked {build.cluster.name} ({', '.join(run.result['checked'])}): {verdict}")
    for note in run.result["notes"]:
        run.say(f"note: {note}")
