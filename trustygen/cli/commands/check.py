from __future__ import annotations

import click

from trustygen.cli.deep import build_and_judge, deep_options
from trustygen.cli.run import Run, common
from trustygen.compiler.checks.cluster.check import notes
from trustygen.wording import counted


@click.command("check")
@deep_options(automatic=False)
@common()
def cli(run: Run) -> None:
    """Run every check of build, for all roles, writing nothing.

    With --deep, the real components also run on the build's command lines and files, in private namespaces.
    """
    build = build_and_judge(run, "all")
    run.result |= {"checked": [plan.name for plan in build.plans], "notes": notes(build.cluster)}
    count = len(run.findings)
    verdict = f"no errors, {counted(count, 'warning')}" if count else "no problems"
    run.say(f"Checked {build.cluster.name} ({', '.join(run.result['checked'])}): {verdict}")
    for note in run.result["notes"]:
        run.say(f"note: {note}")
