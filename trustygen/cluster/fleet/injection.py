"""What `inject` shares with `up` around the change itself: foreseeing pruned objects, and waiting for the machine."""

from __future__ import annotations

from trustygen.cluster.deploy.inject import Injection
from trustygen.cluster.deploy.master import group_of
from trustygen.cluster.fleet.deployed import deployed_on
from trustygen.cluster.fleet.releases import ReleaseChange, against_deployed
from trustygen.cluster.fleet.waiting import Waiter
from trustygen.cluster.gce.compute import Compute, metadata_of
from trustygen.cluster.gce.machine_metadata import has_role
from trustygen.cluster.secrets.model import Secrets
from trustygen.compiler.emit.bundle import Bundle
from trustygen.compiler.spec.model import Cluster


def pruning_changes(compute: Compute, cluster: Cluster, instance: str, bundle: Bundle) -> list[ReleaseChange]:
    """The change of the instance's release, if it is a master already and that can prune add-ons' objects."""
    if bundle.role != "master" or not cluster.prune_addons:
        return []
    metadata = metadata_of(compute.instance(instance))
    # After a rollback nothing here records the running release, and the metadata's is the nearest known.
    found = deployed_on(instance, metadata, None, bundle) if has_role(metadata, cluster.name, "master") else None
    return against_deployed([found]) if found else []


def await_injection(waiter: Waiter, done: Injection, cluster: Cluster, bundle: Bundle, secrets: Secrets) -> None:
    """Wait until the machine has stored its secrets, and is ready on the bundle's release."""
    earlier = [done.earlier_boot] if done.earlier_boot else []
    value = secrets.metadata_value(cluster, group_of(cluster, bundle))
    waiter.updated(done.instance, bundle.release_id, value, earlier)
    waiter.ready({done.instance: bundle.release_id}, earlier)
