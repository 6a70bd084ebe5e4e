from __future__ import annotations

from pathlib import Path

import click

from trustygen.cli import options
from trustygen.cli.changes import show
from trustygen.cli.run import Run, common
from trustygen.cluster.fleet import display
from trustygen.cluster.fleet.diff import against_live, between_dists, roles_not_compared
from trustygen.compiler.emit.dist import Dist, read_dist_with_settings


@click.command("diff")
@click.argument("old", required=False, type=options.PATH)
@click.argument("new", required=False, type=options.PATH)
@common()
def cli(run: Run, old: Path | None, new: Path | None) -> None:
    """Show what would change: resources, each machine's files, and what restarts or is replaced.

    Alone, it compares the live cluster with the spec. OLD and NEW are folders that build wrote; NEW defaults to
    the spec. Secrets are masked. It only reads, and works without the secrets folder.
    """
    is_whole, left_out = True, set[str]()
    if old:
        before, origin = read_dist_with_settings(old), None
        if new:
            after = read_dist_with_settings(new)
        else:
            build = run.build()
            after, origin = Dist.of(build.cluster, build.bundles), build.cluster.origin("kubernetes")
        difference, is_whole = between_dists(before, after, origin)
        left_out = roles_not_compared(before, after)
        run.result.update(settings_compared=is_whole, roles_not_compared=sorted(left_out))
    else:
        build = run.build()
        folder, is_named = run.secrets_folder(build.cluster), bool(run.secrets_option)
        difference, run.result["secrets_compared"] = against_live(
            build, folder, require_secrets=is_named, progress=run.progress
        )
    run.result.update(display.plan_json(difference))
    lines = display.plan_lines(difference, offline=bool(old))
    show(run, lines or ["No changes." if is_whole and not left_out else "The files that were compared do not differ."])
    for role in sorted(left_out):
        run.say(f"The role {role} is not compared: only one of the builds has it.")
    if not is_whole:
        run.say("Sizes, machine types and the keys under gce are not compared: builds before 0.3 do not record them.")
    run.note((*difference.warnings, *difference.losses))
