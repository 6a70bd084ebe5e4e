"""Checks of the spec as a whole: derived names, the target, three masters, and settings that would do nothing."""

from __future__ import annotations

from collections.abc import Iterator

from trustygen.compiler.checks.cluster import network
from trustygen.compiler.checks.cluster.access import check_accounts, check_api_networks, check_authorization
from trustygen.compiler.checks.cluster.instances import check_instances
from trustygen.compiler.checks.cluster.labels import check_kubelet_flags, check_labels_and_taints
from trustygen.compiler.layout import master_instance_name, pool_base_name
from trustygen.compiler.machine_types import is_arm, nearest_machine_type
from trustygen.compiler.plan.defaults import default_flags
from trustygen.compiler.plan.model import Plan
from trustygen.compiler.spec.formats import parse_quantity
from trustygen.compiler.spec.model import Cluster
from trustygen.compiler.targets import FIRST_MINOR_WITH_CGROUP_V2, OLDEST_MINOR
from trustygen.findings import Code, Finding

NAME_TOO_LONG = Code(
    "name-too-long",
    cause="A name that derives from the cluster's and a pool's is longer than Compute Engine or a host name allows.",
    cure="Shorten the cluster's name or the pool's.",
)
NEEDS_CGROUP_V1 = Code(
    "needs-cgroup-v1",
    cause="kubelet before 1.19 runs only on cgroup v1, and the stock images of the systemd targets boot with v2.",
    cure="Use a later Kubernetes, or an image that boots with systemd.unified_cgroup_hierarchy=0 and a waiver.",
)
UNUSED_SETTING = Code(
    "unused-setting",
    cause="The spec has settings for a runtime that the cluster does not use.",
    cure="Move them to the runtime in use, or delete them.",
)
BACKUP_UNSUPPORTED = Code(
    "backup-unsupported",
    cause="master.backup does nothing with an external master, or with a saltbase tree of Kubernetes 1.9 or older.",
    cure="Remove master.backup, and back that etcd up by its own means.",
)
TINY_MEMORY_REQUEST = Code(
    "tiny-memory-request",
    cause="A memoryrequest is under 1 MiB. With no unit it counts bytes, and `m` is a thousandth of a byte.",
    cure="Write the unit, as in 64Mi.",
)
UNUSABLE_MACHINE_TYPE = Code(
    "unusable-machine-type",
    cause="A machine type has Arm processors, and releases are for x86-64; or its name looks misspelt.",
    cure="Choose an x86-64 type that `gcloud compute machine-types list` shows.",
)
MASTERS_UNSUPPORTED = Code(
    "masters-unsupported",
    cause="master.count is 1 or 3. Three need trustygen's own masters, and its own wiring of etcd's members.",
    cure="Remove the setting that the message names, or set master.count to 1.",
)
MASTERS_IN_ONE_ZONE = Code(
    "masters-in-one-zone",
    cause="Two or three of three masters are in one zone, so the loss of that zone stops the cluster.",
    cure="List three zones under gce.zones before the first `up`. Waive the finding if one zone is what you want.",
)

MAX_NAME = 63  # of any Compute Engine resource, and of a host name
# Of what is added to a pool's base name, its template's `-` and hash is the longest. So a name that fits here also
# fits a group's limit of 58, and the machines' host names, which add 5.
TEMPLATE_SUFFIX = "-xxxxxxxx"

# The agent fills these in for the place that the master has.
_SET_BY_AGENT = ("initial-cluster", "initial-cluster-state", "initial-cluster-token")
_MEMBER_FLAGS = (*_SET_BY_AGENT, "name", "initial-advertise-peer-urls", "listen-peer-urls", "listen-client-urls")
_ELECTED = ("kube-controller-manager", "kube-scheduler")


def check_cluster(cluster: Cluster) -> Iterator[Finding]:
    yield from _names(cluster)
    yield from _cgroups(cluster)
    yield from check_accounts(cluster)
    yield from check_api_networks(cluster)
    yield from check_authorization(cluster)
    yield from _backups(cluster)
    yield from _check_masters(cluster)
    yield from _components(cluster)
    yield from _machine_types(cluster)
    yield from check_instances(cluster)
    yield from network.check_ranges(cluster)
    yield from network.check_routes(cluster)
    own = [cluster.as_seen_by(group) for group in cluster.node_groups.values() if cluster.pool_of(group).components]
    for group in cluster.node_groups.values():
        if cluster.pool_of(group).kubernetes:
            yield from _cgroups(cluster.as_seen_by(group))
    for seen in own:
        yield from _components(seen)
        yield from check_authorization(seen)
    yield from check_labels_and_taints(cluster)
    for seen in (cluster, *own):
        yield from check_kubelet_flags(seen)


def check_plan(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    yield from network.check_max_pods(cluster, plan)
    yield from _check_members(cluster, plan)


def notes(cluster: Cluster) -> list[str]:
    """Informational notes on an operating system or Kubernetes version that is past its end of life."""
    ended = []
    if cluster.os.name == "trusty":
        ended.append("Ubuntu 14.04")
    if not cluster.kubernetes.is_maintained:
        ended.append(f"Kubernetes {cluster.kubernetes.series}")
    if not ended:
        return []
    state = "is past its end of life and gets" if len(ended) == 1 else "are past their end of life and get"
    return [f"{' and '.join(ended)} {state} no more security fixes"]


def _names(cluster: Cluster) -> Iterator[Finding]:
    master = master_instance_name(cluster.name)
    if len(master) > MAX_NAME and not cluster.master.external:
        message = f"the master would be named {master}: {len(master)} characters, where {MAX_NAME} is the most"
        yield NAME_TOO_LONG.error(message, cluster.origin("name"), f"shorten name by {len(master) - MAX_NAME}")
    elif cluster.has_balancer and (excess := len(longest := f"{cluster.name}-api-internal") - MAX_NAME) > 0:
        message = f"the balancer would be named {longest}: {len(longest)} characters, where {MAX_NAME} is the most"
        yield NAME_TOO_LONG.error(message, cluster.origin("name"), f"shorten name by {excess}")
    for pool in cluster.pools:
        template = pool_base_name(cluster.name, pool) + TEMPLATE_SUFFIX
        if (excess := len(template) - MAX_NAME) > 0:
            message = (
                f"the name of pool {pool}'s instance template, {template}, would be too long: "
                f"{len(template)} characters, where Compute Engine allows {MAX_NAME}"
            )
            places = [cluster.origin("pools", pool), cluster.origin("name")]
            longer_first = places if len(pool) > len(cluster.name) else places[::-1]
            hint = f"shorten the cluster's name and the pool's by {excess} in all"
            yield NAME_TOO_LONG.error(message, longer_first[0] or longer_first[1], hint)


def _backups(cluster: Cluster) -> Iterator[Finding]:
    if cluster.master.backup and cluster.origin("master", "backup") and not cluster.can_back_up:
        master = "an external master" if cluster.master.external else f"Kubernetes {cluster.kubernetes.series}"
        message = f"master.backup takes no backups of {master}"
        yield BACKUP_UNSUPPORTED.warning(message, cluster.origin("master", "backup"), BACKUP_UNSUPPORTED.cure)


def _cgroups(cluster: Cluster) -> Iterator[Finding]:
    if cluster.os.init == "systemd" and not cluster.kubernetes.supports_cgroup_v2:
        message = f"kubelet {cluster.kubernetes.series} needs cgroup v1, and {cluster.os.name}'s stock image has v2"
        hint = (
            f"use Kubernetes 1.{FIRST_MINOR_WITH_CGROUP_V2} or later, "
            "or waive this if your image boots with systemd.unified_cgroup_hierarchy=0"
        )
        yield NEEDS_CGROUP_V1.warning(message, cluster.origin("kubernetes"), hint)


def _machine_types(cluster: Cluster) -> Iterator[Finding]:
    named = [(("pools", name), pool.machine_type) for name, pool in cluster.pools.items()]
    for at, name in [(("master",), cluster.master.machine_type), *named]:
        if is_arm(name):
            message = f"{name} has Arm processors, and releases are for x86-64"
            yield UNUSABLE_MACHINE_TYPE.error(message, cluster.origin(*at, "machine_type"), "try e2, n2 or t2d")
        elif guess := nearest_machine_type(name):
            message = f"{name} is not a machine type that trustygen knows"
            yield UNUSABLE_MACHINE_TYPE.warning(message, cluster.origin(*at, "machine_type"), f"did you mean {guess}?")


def _components(cluster: Cluster) -> Iterator[Finding]:
    idle = "containerd" if cluster.runtime == "docker" else "docker"
    settings = cluster.components[idle]
    if settings.debug or settings.flags or settings.config:
        message = f"components.{idle} has no effect: this cluster's runtime is {cluster.runtime}"
        yield UNUSED_SETTING.warning(message, cluster.origin("components", idle))
    for name, component in cluster.components.items():
        if (request := component.memoryrequest) and 0 < (parse_quantity(request) or 0) < 2**20:
            message = f"{name}'s memoryrequest of {request} is less than 1 MiB"
            hint = "a number alone counts bytes, and m is a thousandth of a byte; for mebibytes write Mi"
            yield TINY_MEMORY_REQUEST.warning(message, cluster.origin("components", name, "memoryrequest"), hint)


def _check_masters(cluster: Cluster) -> Iterator[Finding]:
    master, origin = cluster.master, cluster.origin("master", "count")
    if master.count == 2:
        message = "two masters would stop when either does, as etcd needs more than half of its members"
        yield MASTERS_UNSUPPORTED.error(message, origin, "set master.count to 1 or 3")
    if master.count != 3:
        return
    if master.external or not cluster.kubernetes.is_modern:
        message = f"three masters need Kubernetes 1.{OLDEST_MINOR} or later, and no master.external"
        yield MASTERS_UNSUPPORTED.error(message, origin, "remove master.count")
        return
    zones = [group.zone for group in cluster.masters]
    if zones[0] and (together := zones.count(zones[0])) > 1:
        message = f"{together} of the 3 masters are in {zones[0]}, so the loss of that zone stops the cluster"
        at = cluster.origin("gce", "zones") or origin
        yield MASTERS_IN_ONE_ZONE.warning(message, at, "list three zones under gce.zones")
    for flag in (flag for flag in (*_MEMBER_FLAGS, "force-new-cluster") if flag in cluster.components["etcd"].flags):
        at = cluster.origin("components", "etcd", "flags", flag) or origin
        yield MASTERS_UNSUPPORTED.error(f"each of three masters has its own --{flag} for etcd", at, "delete the line")
    for name in _ELECTED:
        if cluster.components[name].flags.get("leader-elect", ("",))[-1:] in (("false",), ("0",)):
            at = cluster.origin("components", name, "flags", "leader-elect") or origin
            yield MASTERS_UNSUPPORTED.error(f"without an election, three of {name} would act", at, "delete the line")


def _check_members(cluster: Cluster, plan: Plan) -> Iterator[Finding]:
    """Check that a user's tree passes etcd the membership flags that the pillar gives it."""
    if not (cluster.has_balancer and cluster.manifests and plan.group == cluster.masters[0]):
        return
    text = next((pod.document.rendered.text for pod in plan.pods if pod.component == "etcd"), "")
    ours = default_flags(cluster, "etcd", group=plan.group)
    if lacking := [flag for flag in _MEMBER_FLAGS if f'"--{flag}={ours[flag]}"' not in text]:
        message = f"with three masters the tree's etcd.manifest needs --{lacking[0]} as the pillar has it, in quotes"
        hint = "write its command as the built-in manifest does, from pillar['trustygen']['components']['etcd']"
        yield MASTERS_UNSUPPORTED.error(message, cluster.origin("manifests"), hint)
