from __future__ import annotations

import time

import click

from trustygen.cli import options
from trustygen.cli.changes import confirm, show
from trustygen.cli.run import Run, common
from trustygen.cluster.backup.catalog import Catalog, as_json, time_of
from trustygen.cluster.backup.requests import back_up_now, require_backups
from trustygen.cluster.backup.restore import Intent, Restorer
from trustygen.cluster.fleet import display
from trustygen.cluster.fleet.proposal import with_bare_pods
from trustygen.cluster.fleet.up import Options
from trustygen.cluster.gce.compute import compute_for
from trustygen.cluster.status.display import duration, table

_FROM_PROJECT = click.option(
    "--from-project", metavar="PROJECT", help="Take the backups of the cluster of this name in another project."
)


@click.group("backup")
def cli() -> None:
    """Take, list and restore the backups of etcd that master.backup keeps in the bucket."""


@cli.command("now")
@options.timeout(900, "For the master's answer.")
@common(remote=True)
def now(run: Run, timeout: float) -> None:
    """Have the master take a backup, and wait until it is in the bucket.

    Needs neither SSH nor the API server.
    """
    cluster = run.cluster()
    require_backups(cluster)
    catalog = Catalog(cluster)
    backup_id = back_up_now(
        cluster, compute_for(cluster), catalog.storage, timeout=timeout, dry_run=run.dry_run, progress=run.progress
    )
    run.result["id"] = backup_id
    run.say(f"The backup {backup_id} is in {catalog.url}" if backup_id else f"Would back up to {catalog.url}")


@cli.command("list")
@_FROM_PROJECT
@common()
def list_(run: Run, from_project: str | None) -> None:
    """List the backups in the bucket, oldest first.

    Needs only the bucket. A backup is read whole, and authenticated, by `backup restore --dry-run`.
    """
    catalog = Catalog(run.cluster(), from_project)
    backups = catalog.backups()
    versions = catalog.versions(backups)
    run.result["backups"] = [as_json(backup) | {"kubernetes": versions[backup.id.text]} for backup in backups]
    rows = [
        (b.id.text, duration(max(0, time.time() - b.time)), f"{b.size / 1e6:,.1f} MB", versions[b.id.text] or "?")
        for b in backups
    ]
    run.say(
        "\n".join(table([("ID", "AGE", "SIZE", "KUBERNETES"), *rows])) if rows else f"{catalog.url} has no backups."
    )


@cli.command("restore")
@click.argument("backup_id", metavar="ID|latest")
@_FROM_PROJECT
@options.YES
@options.ALLOW_LOSS
@click.option("--preflight/--no-preflight", default=True, help="Check quotas and permissions first (the default).")
@options.timeout(1200, "For each wait.")
@options.SERVER
@common(remote=True)
def restore(
    run: Run, backup_id: str, from_project: str | None, preflight: bool, timeout: float, server: str | None
) -> None:
    """Return the cluster to a backup, making the master and its disk again if they are gone.

    It checks the backup, says what will be lost, and asks. The data that it replaces is kept. Run it again after any
    interruption.
    """
    build = run.build()
    cluster = build.cluster
    require_backups(cluster)
    catalog, secrets = Catalog(cluster, from_project), run.secrets(cluster)

    def approve(intent: Intent) -> None:
        backup, proposal = intent.backup, intent.proposal
        run.result.update(backup=as_json(backup), makes_master=proposal is not None)
        run.note(intent.warnings)
        moment = f"{time_of(backup):%Y-%m-%d %H:%M:%S} UTC, {duration(max(0, time.time() - backup.time))} ago"
        source = f"from project {backup.project}" if backup.project else "from before backups recorded their project"
        lines = [
            f"! restore {backup.id.text}, which is whole, and {source}",
            f"    Every change to Kubernetes objects since {moment}, is lost, and pods made since are stopped.",
            "    The API is down meanwhile. Any data that the master has now is kept in /mnt/master-pd/replaced.",
        ]
        if proposal:
            proposal = with_bare_pods(proposal, cluster, secrets, server)
            run.result.update(display.plan_json(proposal))
            lines += display.plan_lines(proposal)
        show(run, lines, before_asking=True)
        confirm(
            run, f"Restore {cluster.name} in {cluster.gce.project}?", cluster.name, proposal.losses if proposal else ()
        )

    chosen = Options(timeout=timeout, server=server, preflight=preflight)
    restorer = Restorer(build, secrets, compute_for(cluster), catalog, chosen, run.progress)
    run.findings += restorer.restore(backup_id, approve, dry_run=run.dry_run)
    if not run.dry_run:
        run.say(f"\n{cluster.name} is restored to {run.result['backup']['id']}, and its master is ready.")
