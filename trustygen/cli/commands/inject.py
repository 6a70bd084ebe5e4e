from __future__ import annotations

from collections.abc import Sequence

import click

from trustygen.cli import options
from trustygen.cli.changes import confirm, show
from trustygen.cli.deep import deep_options, judge, judge_change
from trustygen.cli.run import Run, common
from trustygen.cluster.deploy.inject import Injection, inject
from trustygen.cluster.deploy.master import group_of, master_at
from trustygen.cluster.fleet import injection
from trustygen.cluster.fleet.display import pruning_lines
from trustygen.cluster.fleet.losses import blind_pruning
from trustygen.cluster.fleet.releases import pruning_changes
from trustygen.cluster.fleet.waiting import Waiter
from trustygen.cluster.gce.compute import compute_for, location_of
from trustygen.findings import Finding


@click.command("inject")
@options.ROLE
@click.option("--instance", metavar="NAME", required=True, help="The instance, in one of the cluster's zones.")
@options.POOL
@click.option("--replace", is_flag=True, help="Replace another's user-data or kube-env, after saving a private copy.")
@options.ALLOW_LOSS
@click.option("--wait", is_flag=True, help="Wait until the machine is ready on this release.")
@click.option("--restart", is_flag=True, help="Also restart an instance that does not run trustygen's build, and wait.")
@options.timeout(1200, "For each wait.")
@deep_options(automatic=True)
@common(remote=True)
def cli(
    run: Run, role: str, instance: str, pool: str | None, replace: bool, wait: bool, restart: bool, timeout: float
) -> None:
    """Merge a role's metadata into an existing instance, and keep its other keys.

    The release must be staged. A running machine of trustygen's updates in place by itself; any other takes its
    role at its next boot. A master gets its secrets only once it has booted. Which of three masters an instance
    is, its address tells.
    """
    run.yes = True  # it never asks, so a loss takes --allow-loss
    build = run.build_of(role, pool)
    cluster = build.cluster
    if role == "master" and cluster.has_balancer:
        group = master_at(cluster, compute_for(cluster).instance(instance))
        build = run.build_of(role, pool, cluster.masters.index(group) + 1)
    bundle = build.bundles[0]
    project, zone = location_of(cluster, group_of(cluster, bundle))
    secrets = run.secrets(cluster)
    judge(run, build)
    compute = compute_for(cluster)

    def approve(losses: Sequence[Finding]) -> None:
        releases = pruning_changes(compute, cluster, instance, bundle)
        judge_change(run, build, releases, [instance])
        losses = (*losses, *blind_pruning(cluster, releases))
        run.result["pruned"] = [name for release in releases for name in release.pruning.deleted]
        show(run, [*pruning_lines(releases), *(f"! loss: {loss.message}" for loss in losses)])
        confirm(run, "", cluster.name, losses)

    done = inject(
        cluster,
        bundle,
        secrets,
        instance,
        compute=compute,
        replace_saving_to=secrets.folder / "replaced" if replace else None,
        dry_run=run.dry_run,
        on_warnings=run.note,
        on_losses=approve,
        progress=run.progress,
    )
    waiter, waits = Waiter(compute, timeout, run.progress), (wait or restart) and not run.dry_run
    if restart and not run.dry_run:
        done = injection.restart(waiter, done)
    run.result.update(
        instance=instance,
        release_id=bundle.release_id,
        release_url=bundle.release_url,
        changed=bool(done.changed),
        changed_keys=list(done.changed),
        retried=done.retried,
        takes_effect=done.effect,
        replaced_keys=list(done.replaced),
        saved=str(done.saved) if done.saved else None,
    )
    _describe(run, done, f"the {bundle.name} release {bundle.release_id}", f"--project {project} --zone {zone}")
    if waits or (done.boots_as_ours and not run.dry_run):
        done = injection.deliver_secrets(waiter, done, cluster, bundle, secrets)
    run.result["awaits_secrets"] = done.awaits_key
    again = run.command("inject", "--role", role, *(("--pool", pool) if pool else ()), "--instance", instance)
    if done.awaits_key:
        run.say(f"Its secrets can be sealed to it only once it has booted. So then run:\n  {again} --wait")
    elif (
        waits and role == "master" and cluster.has_balancer and (others := injection.masters_to_inject(waiter, cluster))
    ):
        run.say(f"{instance} has its secrets. It can be ready once you have also injected: {', '.join(others)}.")
    elif waits:
        injection.await_injection(waiter, done, bundle)
        run.say(f"{instance} is ready on release {bundle.release_id}.")
    if done.keeps_old_key:
        run.say(
            f"Its metadata keeps kube-proxy's old key for a rollback. Once it is ready, this removes it:\n  {again}"
        )


def _describe(run: Run, done: Injection, release: str, location: str) -> None:
    name = done.instance
    if done.retried:
        run.say(f"{name} had not taken up {release}, and was asked to try again.")
    elif not done.changed:
        run.say(f"{name} already has {release}; nothing was changed.")
    else:
        run.say(f"{'Would give' if run.dry_run else 'Gave'} {name} {release} (keys: {', '.join(done.changed)}).")
    if done.saved:
        run.say(f"Its former {', '.join(done.replaced)}: saved in {done.saved}")
    # Not `reset`, which is a power cut.
    start = f"gcloud compute instances start {name} {location}"
    boot = f"gcloud compute instances stop {name} {location} && {start}" if done.running else start
    if done.effect == "next-boot":
        run.say(f"This takes effect at its next boot:\n  {boot}")
    elif done.effect == "unreported":
        run.say("It has not reported yet. If it has booted as one of trustygen's, it updates in place by itself.")
        run.say(f"Otherwise this takes effect at its next boot:\n  {boot}")
    elif done.changed and done.effect == "in-place":
        run.say("It updates in place by itself, without a reboot, and rolls back if its gate fails.")
