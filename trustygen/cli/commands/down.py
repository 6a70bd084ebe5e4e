from __future__ import annotations

import click

from trustygen.cli import options
from trustygen.cli.changes import confirm, show
from trustygen.cli.run import Run, common
from trustygen.cluster.fleet import display
from trustygen.cluster.fleet.down import Removal, down


@click.command("down")
@click.option(
    "--delete-disk", is_flag=True, help="Also delete the masters' disks, with the cluster's data, and the team's copy."
)
@click.option("--delete-releases", is_flag=True, help="Also delete this cluster's staged releases.")
@options.YES
@common(remote=True)
def cli(run: Run, delete_disk: bool, delete_releases: bool) -> None:
    """List what up made, ask, and delete it.

    The masters' disks and the staged releases stay unless named, so a later up brings the cluster back with its data.
    """
    cluster = run.cluster()

    def approve(removal: Removal) -> None:
        run.result.update(display.as_json(removal.changes))
        run.result.update(changed=not removal.is_empty, deleted_releases=list(removal.releases))
        run.result["kept_releases"] = list(removal.kept_releases)
        lines = [*display.as_lines(removal.changes), *(f"- delete {cluster.gce.bucket}/{n}" for n in removal.releases)]
        lines += (
            f"  keep {cluster.gce.bucket}/{name}: it names no project, so another {cluster.name} may need it"
            for name in removal.kept_releases
        )
        show(run, lines, before_asking=True)
        if removal.is_empty:
            run.say(f"There is nothing of {cluster.name} to delete.")
        else:
            confirm(run, f"Delete this from {cluster.gce.project}?")

    removal = down(
        cluster,
        delete_disk=delete_disk,
        delete_releases=delete_releases,
        dry_run=run.dry_run,
        approve=approve,
        progress=run.progress,
    )
    if not (run.dry_run or removal.is_empty):
        run.say(f"\n{cluster.name} is down.")
