from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import click

from trustygen.artifacts.pack.image import MISSING_PROGRAM
from trustygen.atomic import write_file
from trustygen.cli import options
from trustygen.cli.changes import confirm
from trustygen.cli.run import Run, common
from trustygen.compiler.pipeline import load_cluster
from trustygen.errors import InputError, TrustygenError
from trustygen.lab.acceptance.console import Console
from trustygen.lab.acceptance.report import report_of
from trustygen.lab.acceptance.scenario import evidence_of, play
from trustygen.lab.acceptance.sites import OWN_KEYS, ProjectSite, RehearsalSite, Site


@click.command("acceptance")
@click.option("--project", metavar="ID", help="Play it in this project, which costs money. Default: in a rehearsal.")
@click.option("--zone", default="us-central1-b", show_default=True, help="With --project, the cluster's zone.")
@click.option("--api-network", metavar="CIDR", help="With --project, this computer's public address, as ADDRESS/32.")
@click.option("--rootfs", metavar="PATH", type=options.PATH, help="The rehearsal's root filesystem.")
@click.option("--binaries", metavar="DIR", type=options.PATH, help="The rehearsal's binaries. Default: conda-forge's.")
@options.out("FILE", "The report to write.", "trustygen-acceptance.txt")
@options.YES
@common(remote=True)
def cli(run: Run, project: str | None, zone: str, api_network: str | None, rootfs: Path | None, out: Path) -> None:
    """Take a throwaway cluster through up, verify, a change, a backup, a lost master, a restore and down.

    It writes a spec of its own, into which each --set goes. In a project it first shows what it will make, and asks.
    It deletes all of that at the end, also after a failure or Ctrl-C, and leaves a redacted report.
    """
    paths = {"rootfs": rootfs, "binaries": run.binaries}
    if run.spec_files or run.secrets_option:
        raise click.UsageError("the scenario has its own spec and secrets; leave out -c and --secrets")
    if taken := [key for key in OWN_KEYS for override in run.overrides if override.startswith(f"{key}=")]:
        raise click.UsageError(f"the scenario sets {taken[0]} itself")
    if (project is None) != (api_network is None):
        raise click.UsageError("--project and --api-network go together")
    if project is not None and any(paths.values()):
        raise click.UsageError("--rootfs and --binaries are for a rehearsal; leave out --project")
    with tempfile.TemporaryDirectory(prefix="trustygen-acceptance-") as folder:
        console = Console(Path(folder), run.progress)
        site: Site
        if project is None or api_network is None:
            given = [f"--{name}={path.absolute()}" for name, path in paths.items() if path]
            site = RehearsalSite(console=console, overrides=run.overrides, options=given)
        else:
            site = ProjectSite(
                console=console, overrides=run.overrides, project=project, zone=zone, api_network=api_network
            )
            if not shutil.which("kubectl"):
                raise InputError(MISSING_PROGRAM.error("the scenario needs kubectl on PATH"))
        _check_spec(site)
        run.result["name"] = site.name
        with _reporting(run, site, out, [word for word in (project, api_network) if word]):
            _plan_and_play(run, site)


def _check_spec(site: Site) -> None:
    try:
        load_cluster([Path(os.devnull)], site.settings())
    except InputError as error:  # its places would be in overrides that the user has not typed
        raise InputError(*(replace(finding, origin=None) for finding in error.findings)) from error


def _plan_and_play(run: Run, site: Site) -> None:
    with site.console.catching_signals():
        site.write_spec()
        if isinstance(site, ProjectSite):
            site.console.note("== The plan, which makes nothing")
            site.trustygen("up", "--dry-run", "--no-deep")
    if isinstance(site, ProjectSite):
        run.progress.note(
            f"\nThe scenario makes all of the above twice, and then deletes it and {site.bucket}. Google bills you"
            f" for it meanwhile. Should this computer fail, delete it with:\n  {site.commands_to_clean_up}"
        )
        confirm(run, f"Make {site.name} in {site.project}?")
    if not run.dry_run:
        with site.console.catching_signals():
            play(site)
        run.say("Passed, and nothing is left.")


@contextmanager
def _reporting(run: Run, site: Site, out: Path, private: list[str]) -> Iterator[None]:
    def write(outcome: str) -> None:
        if not run.dry_run:
            write_file(out, report_of(outcome, site.console.transcript, evidence_of(site), private).encode())

    write("not finished")  # a path that cannot be written must not show only at the end
    outcome = "interrupted"
    try:
        yield
        outcome = "passed"
    except TrustygenError as error:
        outcome = f"failed: {error}"
        raise
    finally:
        write(outcome)
        if not run.dry_run:
            run.result["path"] = str(out)
            run.say(f"The report is {out}. Read it before you pass it on.")
