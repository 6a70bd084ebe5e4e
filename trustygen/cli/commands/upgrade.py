from __future__ import annotations

from functools import partial

import click

from trustygen.artifacts.pack.image import MISSING_PROGRAM
from trustygen.artifacts.pack.server import BINARY_VERSION
from trustygen.cli import options
from trustygen.cli.changes import confirm, show
from trustygen.cli.deep import deep_options
from trustygen.cli.run import Run, common
from trustygen.cluster.deploy.versions import require_trustygen
from trustygen.cluster.fleet.preflight import Preflight
from trustygen.cluster.fleet.proposal import Proposal
from trustygen.cluster.fleet.up import Options
from trustygen.cluster.fleet.wanted import require_manageable
from trustygen.cluster.gce.compute import compute_for
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.upgrade import display
from trustygen.cluster.upgrade.plan import Target, plan_upgrade
from trustygen.cluster.upgrade.steps import Upgrade
from trustygen.compiler.pipeline import Build, load_cluster
from trustygen.errors import OperationError, TrustygenError
from trustygen.findings import Finding
from trustygen.lab.deep.backup_trial import try_on_backup
from trustygen.lab.deep.check import check_build
from trustygen.lab.deep.programs import OTHER_VERSION
from trustygen.wording import counted


@click.command("upgrade")
@options.YES
@options.ALLOW_LOSS
@click.option("--preflight/--no-preflight", default=True, help="Check quotas, images and permissions (the default).")
@options.timeout(1200, "For each backup, each wait and each drain.")
@options.SERVER
@deep_options(automatic=True)
@common(remote=True)
def cli(run: Run, preflight: bool, timeout: float, server: str | None) -> None:
    """Take the running cluster to the spec's os, runtime and version, through every step between.

    It shows the steps and what stands in their way, and asks. Before each step it takes a backup, and tries the step
    on it. Nodes are replaced only as often as the version skew demands. It stops at the first step that fails; run it
    again, and it goes on from there.
    """
    spec, warnings = load_cluster(run.spec_files, run.overrides, run.renderer)
    run.note(warnings)
    cluster = run.located(spec)
    require_trustygen(cluster)
    require_manageable(cluster)
    target = Target(spec, cluster, run.build_from, run.secrets(cluster), compute_for(cluster), server)
    with run.progress.task("planning the steps"):
        plan = plan_upgrade(target, Preflight(quotas=preflight, images=preflight, read_only=run.dry_run))
    run.result.update(display.plan_json(plan))
    if not plan.steps:
        run.say(f"No changes: {cluster.name} runs {plan.running.version}, and matches the spec.")
        return
    show(run, display.plan_lines(plan), before_asking=True)
    if plan.refusal:
        run.findings += plan.findings
        raise plan.refusal
    run.note(plan.findings)
    accepted = plan.losses
    question = f"Take {cluster.name} in {cluster.gce.project} through {counted(len(plan.steps), 'step')}?"
    confirm(run, question, cluster.name, accepted)
    if run.dry_run:
        return

    def approve(proposal: Proposal) -> None:
        if not run.allow_loss and (losses := [loss for loss in proposal.losses if loss not in accepted]):
            confirm(run, "Go on with this step?", cluster.name, losses)

    chosen = Options(timeout=timeout, server=server, preflight=preflight)
    upgrade = Upgrade(target, partial(_try, run, target.secrets), approve, chosen, run.progress)
    for row, done in zip(run.result["steps"], upgrade.carry_out(plan), strict=True):
        row.update(done=True, backup=done.backup, tried=done.was_tried)
        row["postponed"] = [setting.name for setting in done.built.postponed]
        run.say(f"Done: {row['summary']}" + (f". The backup from before it is {done.backup}" if done.backup else ""))
    run.say(f"\n{cluster.name} runs {spec.kubernetes} on {spec.os.name} with {spec.runtime}.")


def _try(run: Run, secrets: Secrets, build: Build, backup: str | None) -> list[Finding] | None:
    """Have the real components judge a step. Without --deep, a trial that cannot run is only mentioned."""
    if run.deep is False:
        return None
    try:
        verdict = check_build(build, run.binaries, run.progress, may_fetch=bool(run.deep))
        if verdict.ok and backup:
            verdict = try_on_backup(build, secrets, backup, run.binaries, run.progress, may_fetch=bool(run.deep))
    except TrustygenError as error:
        lacks_binaries = error.findings[0].code in (BINARY_VERSION.name, MISSING_PROGRAM.name)  # in --binaries
        if run.deep or not (lacks_binaries or isinstance(error, OperationError)):
            raise
        run.say(f"The step to {build.cluster.kubernetes} is not tried: {error.findings[0].message}.")
        return None
    if verdict.ok and not verdict.judged:
        reason = next((reason for _, reason in verdict.not_judged), "nothing could be judged")
        run.say(f"The step to {build.cluster.kubernetes} is not tried: {reason}.")
        return None
    run.findings += (f for f in verdict.findings if f.severity == "warning" and f.code != OTHER_VERSION.name)
    return list(verdict.findings)
