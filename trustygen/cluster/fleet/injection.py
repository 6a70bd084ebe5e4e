"""What follows `inject`'s change of the metadata: a restart, a master's secrets, and the wait."""

from __future__ import annotations

from dataclasses import replace

from trustygen.agent.identity.envelope import SEALED_KEY
from trustygen.cluster.deploy.inject import Injection
from trustygen.cluster.deploy.master import find_master_of, group_of
from trustygen.cluster.fleet.waiting import Waiter
from trustygen.cluster.secrets.model import Secrets
from trustygen.cluster.status.addons import require_addons
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.spec.model import Cluster


def restart(waiter: Waiter, done: Injection) -> Injection:
    """Boot an instance that does not run trustygen's build. It is stopped and started, as a reset is a power cut."""
    if done.effect == "in-place":
        return done
    with waiter.progress.task(f"restarting {done.instance}"):
        for verb in ("stop", "start") if done.running else ("start",):
            waiter.compute.set_power(done.instance, verb)
    return replace(done, effect="restarted", running=True)


def deliver_secrets(waiter: Waiter, done: Injection, cluster: Cluster, bundle: Bundle, secrets: Secrets) -> Injection:
    """Wait for the key of a master that lacks its secrets, and seal them to it."""
    if done.awaits_key:
        value = secrets.value_for(cluster, group_of(cluster, bundle))
        waiter.until_delivered(done.instance, bundle.release_id, value, done.earlier_boots)
    return replace(done, awaits_key=False)


def masters_to_inject(waiter: Waiter, cluster: Cluster) -> list[str]:
    """Of three, those that have never had secrets. The others cannot be ready before them."""
    found = {group.name: find_master_of(waiter.compute, cluster, group) for group in cluster.masters}
    return [
        name
        for name, master in found.items()
        if not (master and (SEALED_KEY in master.metadata or (master.report and master.report.secrets_sha256)))
    ]


def await_injection(waiter: Waiter, done: Injection, bundle: Bundle) -> None:
    """Wait until the machine has stored its secrets, and is ready on the bundle's release."""
    waiter.until_updated(done.instance, bundle.release_id, done.digest, done.earlier_boots)
    require_addons(waiter.until_ready({done.instance: bundle.release_id}, done.earlier_boots).values())
