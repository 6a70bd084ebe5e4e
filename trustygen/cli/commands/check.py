from __future__ import annotations

from pathlib import Path

import click

from trustygen.cli.deep import build_and_judge, deep_options
from trustygen.cli.options import PATH
from trustygen.cli.run import Run, common
from trustygen.compiler.checks.cluster.check import notes
from trustygen.compiler.emit.dist import read_dist
from trustygen.wording import counted


@click.command("check")
@deep_options(automatic=False)
@click.option("--from", "earlier", metavar="DIR", type=PATH, help="With --deep: judge the change from that build.")
@click.option(
    "--from-backup", "backup", metavar="ID|latest", help="With --deep: judge the build on a copy of that backup."
)
@common()
def cli(run: Run, earlier: Path | None, backup: str | None) -> None:
    """Run every check of build, for all roles, writing nothing.

    With --deep, the real components also run on the build's command lines and files, in private namespaces.
    """
    if (earlier or backup is not None) and not run.deep:
        raise click.UsageError("--from and --from-backup go with --deep")
    build = build_and_judge(run, "all", read_dist(earlier) if earlier else (), backup)
    run.result |= {"checked": [plan.name for plan in build.plans], "notes": notes(build.cluster)}
    count = len(run.findings)
    verdict = f"no errors, {counted(count, 'warning')}" if count else "no problems"
    run.say(f"Checked {build.cluster.name} ({', '.join(run.result['checked'])}): {verdict}")
    for note in run.result["notes"]:
        run.say(f"note: {note}")
