"""What a machine gets for Compute Engine's own features, and for the add-ons that call its API."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.compiler import layout
from trustygen.compiler.plan.model import File
from trustygen.compiler.plan.registry_login import provider_files
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.spec.shards import shards_of

CLOUD_CONFIG = "/etc/kubernetes/cloud.config"
_SHUTDOWN = f"/bin/sh {layout.SCRIPTS}/spot-shutdown.sh"
# At a shutdown, upstart stops all jobs at once, and rc kills what is left. A task holds the event that starts it.
_UPSTART_JOB = f"""\
description "End this Spot machine's pods before it shuts down"

start on stopping kubelet or stopping docker or starting rc RUNLEVEL=[06]
instance $JOB
task
console none

exec timeout 28 {_SHUTDOWN} >>/var/log/kubelet.log 2>&1
"""
_SYSTEMD_DROP_IN = f"[Service]\nExecStop=-{_SHUTDOWN}\nTimeoutStopSec=28\n"


def feature_files(cluster: Cluster, group: Group) -> Iterator[File]:
    yield from provider_files(cluster)
    if group.options.spot and cluster.os.init == "upstart":
        yield File(layout.unit_path("upstart", "kube-spot-shutdown"), _UPSTART_JOB.encode())
    elif group.options.spot:
        yield File(f"{layout.unit_path('systemd', 'kubelet')}.d/spot-shutdown.conf", _SYSTEMD_DROP_IN.encode())
    if group.is_master and cluster.cloud_provider == "external":
        yield File(CLOUD_CONFIG, _cloud_config(cluster).encode())


def autoscaled_groups(cluster: Cluster) -> list[str]:
    """The values of cluster-autoscaler's --nodes, MIN:MAX:URL, for the pools with `size: auto`."""
    zones = f"https://www.googleapis.com/compute/v1/projects/{cluster.gce.project}/zones"
    return [
        f"{shard.min_size}:{shard.max_size}:{zones}/{shard.zone}/instanceGroups/{shard.name}"
        for group in cluster.node_groups.values()
        if cluster.gce.project and cluster.pool_of(group).size is None
        for shard in shards_of(cluster, group)
        if shard.max_size
    ]


def _cloud_config(cluster: Cluster) -> str:
    """The cloud controller manager's configuration. It takes the project and the zone from the metadata server."""
    gce = cluster.gce
    network = gce.network or cluster.name
    host_project = network.partition("projects/")[2].partition("/")[0]
    settings = {
        **({"network-project-id": host_project} if host_project else {}),
        "network-name": network.rpartition("/")[2],
        "subnetwork-name": (gce.subnet or f"{cluster.name}-nodes").rpartition("/")[2],
        "node-tags": layout.network_tag(cluster.name, "node"),
        "node-instance-prefix": cluster.name,
        "multizone": "true",
    }
    return "[global]\n" + "".join(f"{key} = {value}\n" for key, value in settings.items())
