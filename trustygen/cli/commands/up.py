from __future__ import annotations

import shlex

import click

from trustygen.cli import options
from trustygen.cli.changes import confirm, show
from trustygen.cli.deep import deep_options, judge, judge_change
from trustygen.cli.run import Run, common
from trustygen.cluster.deploy.stage import stage
from trustygen.cluster.deploy.versions import require_trustygen
from trustygen.cluster.fleet import display
from trustygen.cluster.fleet.kinds.account import ACCOUNT, project_role_lines
from trustygen.cluster.fleet.kinds.bucket import BUCKET
from trustygen.cluster.fleet.preflight import Preflight
from trustygen.cluster.fleet.proposal import Proposal, propose, with_bare_pods
from trustygen.cluster.fleet.selection import Selection
from trustygen.cluster.fleet.up import Options, up
from trustygen.cluster.fleet.wanted import require_manageable
from trustygen.cluster.fleet.without_secrets import NOT_COMPARED, secrets_if_present
from trustygen.cluster.gce.compute import compute_for
from trustygen.cluster.secrets.rotation import rotation_advice
from trustygen.wording import counted


@click.command("up")
@options.YES
@options.ALLOW_LOSS
@click.option("--pool", metavar="NAME", help="Update this pool alone, and leave the master and the others as they are.")
@click.option("--in-place", is_flag=True, help="Update running nodes without draining or replacing them.")
@click.option("--wait/--no-wait", default=True, help="Wait at the end until every machine is ready (the default).")
@click.option("--preflight/--no-preflight", default=True, help="Check quotas, images and permissions (the default).")
@options.timeout(1200, "For each wait and each drain.")
@options.SERVER
@deep_options(automatic=True)
@common(remote=True)
def cli(
    run: Run, pool: str | None, in_place: bool, wait: bool, preflight: bool, timeout: float, server: str | None
) -> None:
    """Check, build and stage the spec, and make Compute Engine match it.

    It shows what will change, and asks. The master updates in place; nodes are drained and replaced in batches.
    Run it again after any interruption, and it goes on. For a plan that destroys data or its protection, it asks for
    the cluster's name, and --yes needs --allow-loss.
    """
    build = run.build()
    cluster = build.cluster
    require_trustygen(cluster)
    require_manageable(cluster)
    is_required = bool(run.secrets_option) or not run.dry_run
    secrets = secrets_if_present(cluster, run.secrets_folder(cluster), required=is_required)
    run.result["secrets_compared"] = secrets is not None
    if secrets is None:
        run.progress.note(NOT_COMPARED)
    judge(run, build)

    def approve(proposal: Proposal) -> None:
        proposal = with_bare_pods(proposal, cluster, secrets, server)
        run.result.update(display.plan_json(proposal))
        run.note(proposal.warnings)
        judge_change(run, build, proposal.releases, [master.name for master in cluster.masters])
        if proposal.is_empty:
            run.say(f"No changes: {'Compute Engine' if pool is None else f'the pool {pool}'} matches the spec.")
            return
        show(run, display.plan_lines(proposal), before_asking=True)
        if any(change.action == "create" and change.resource.kind == ACCOUNT for change in proposal.changes):
            run.say("\n".join(["", *project_role_lines(cluster)]))
        confirm(run, f"Apply this to {cluster.name} in {cluster.gce.project}?", cluster.name, proposal.losses)

    selection = Selection(pool, in_place)
    if run.dry_run or secrets is None:
        checks = Preflight(quotas=preflight, images=preflight, read_only=True)
        plan = propose(build, secrets, compute_for(cluster), checks, selection)
        approve(plan)
        if not any(change.resource.kind == BUCKET for change in plan.changes):
            stage(build.bundles, dry_run=True, check_write_access=False)
        return
    chosen = Options(wait, timeout, server, preflight=preflight, selection=selection)
    was_rotating = bool(secrets.phase)  # read now: the last phase is marked only in the folder
    try:
        outcome = up(build, secrets, approve=approve, options=chosen, progress=run.progress)
    finally:
        # Also when an add-on then fails the run: no later one would say it.
        if was_rotating and not run.secrets(cluster, allow_stale=True).phase:
            run.say("\n".join(["", *rotation_advice(cluster, secrets)]))
    run.result.update(api_server=outcome.api_server, kubeconfig=str(secrets.kubeconfig_path), ready=outcome.ready)
    if outcome.ready is None:
        run.say("\nApplied. Run `trustygen up` again to wait for the machines.")
    elif pool is not None:
        run.say(f"\nThe pool {pool} matches the spec, with {counted(outcome.ready, 'node')} ready.")
    else:
        masters, nodes = "three masters" if cluster.has_balancer else "the master", outcome.ready - len(cluster.masters)
        run.say(f"\n{cluster.name} is up: {masters} and {counted(nodes, 'node')} are ready.")
    private = "" if cluster.gce.api_networks else ", open only inside its network (see gce.api_networks)"
    run.say(f"The API is at {outcome.api_server}{private}.")
    run.say(f"  export KUBECONFIG={shlex.quote(str(secrets.kubeconfig_path.absolute()))}")
