from __future__ import annotations

import click

from trustygen.cli import options
from trustygen.cli.changes import confirm
from trustygen.cli.run import Run, common
from trustygen.cluster.fleet.display import pod_lines
from trustygen.cluster.fleet.losses import lost_pods
from trustygen.cluster.fleet.proposal import find_bare_pods
from trustygen.cluster.fleet.replacement import Replacer
from trustygen.cluster.gce.compute import compute_for
from trustygen.findings import Finding


@click.command("replace")
@click.argument("machine")
@options.YES
@options.ALLOW_LOSS
@options.timeout(1200, "For the drain and for each wait.")
@options.SERVER
@common(remote=True)
def cli(run: Run, machine: str, timeout: float, server: str | None) -> None:
    """Drain and recreate one node or master, under the same name.

    A node is made from its group's present template, and a master around its disk. No change to the spec is applied.
    One of three masters is also made again if it is gone, with or without its disk.
    """
    build = run.build()
    cluster = build.cluster
    compute = compute_for(cluster)
    secrets = run.secrets(cluster)
    run.result.update(machine=machine, replaced=False)

    def approve(plan: str, losses: list[Finding]) -> None:
        run.result["bare_pods"] = pods = find_bare_pods(cluster, secrets, server, lambda drainer: [machine])
        run.say("\n".join([f"This will {plan}.", *pod_lines(pods)]))
        confirm(run, f"Replace {machine} in {cluster.gce.project}?", cluster.name, losses + lost_pods(cluster, pods))

    Replacer(build, secrets, compute, timeout, server, run.progress).replace(machine, approve, dry_run=run.dry_run)
    if not run.dry_run:
        run.result.update(replaced=True)
        run.say(f"{machine} is new, and ready.")
