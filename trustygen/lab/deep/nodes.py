"""Nodes that stand for the cluster's machines, with their size, labels, taints and static pods."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from fractions import Fraction
from typing import NamedTuple

from trustygen.agent.nodes.node import LEASES, NODES, parse_taint
from trustygen.compiler import layout
from trustygen.compiler.checks.machine_series import LOCAL_SSD_GB, has_accelerators
from trustygen.compiler.machine_types import machine_size
from trustygen.compiler.nested import value_at
from trustygen.compiler.plan.addon_objects import containers_at
from trustygen.compiler.plan.daemons import list_setting
from trustygen.compiler.plan.model import Plan
from trustygen.compiler.plan.reservations import amount_of, withheld
from trustygen.compiler.spec.groups import Group
from trustygen.compiler.targets import DEFAULT_MAX_PODS
from trustygen.lab.deep.live import Json, LiveCluster
from trustygen.lab.deep.objects import mirror_pod
from trustygen.lab.deep.sandbox import ClosedError

_MOST_NODES, _LEAST_PER_POOL = 40, 3
_PLENTY = 2**50  # of what the spec does not tell
_GPU = "nvidia.com/gpu"
# By custom, a taint of such a name holds pods back only until an add-on's agent has started on the node.
_STARTUP_TAINT = re.compile(r"not-?ready|(startup|ignore)-taint", re.IGNORECASE)
_RENEWAL_SECONDS = 3


class Node(NamedTuple):
    name: str
    group: Group
    zone: str
    is_sample: bool  # its pool has more machines than it gets Nodes here, and might need them

    @property
    def owner(self) -> str:
        return "the master" if self.group.is_master else f"the pool {self.group.pool}"


@contextmanager
def stand_in_nodes(live: LiveCluster, plans: Mapping[Group, Plan]) -> Iterator[dict[str, Node]]:
    """Put these Nodes in place of those that the trials have left, and keep them Ready."""
    live.api.request(NODES, "DELETE")
    nodes = {node.name: node for node in _nodes(live)}
    extended = dict.fromkeys(_extended_resources(live), _PLENTY)
    for node in nodes.values():
        _register(live, node, plans[node.group], extended)
    ended = threading.Event()

    def renew() -> None:
        with suppress(ClosedError):
            while not ended.wait(_RENEWAL_SECONDS):
                for name in nodes:
                    live.api.request(f"{LEASES}/{name}?fieldManager=kubelet&force=true", "PATCH", lease(name))

    thread = threading.Thread(target=renew, daemon=True)
    thread.start()
    try:
        yield nodes
    finally:
        ended.set()
        thread.join()


def lease(name: str) -> Json:
    spec = {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": _now("microseconds")}
    return {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}, "spec": spec}


def _nodes(live: LiveCluster) -> Iterator[Node]:
    """Each pool at its largest, but with no more Nodes than there are pods. An empty pool may grow, and gets one."""
    cluster, pods = live.cluster, _count_pods(live)
    for group in cluster.masters:
        yield Node(group.resource_name, group, group.zone or "", is_sample=False)
    limit = max(_LEAST_PER_POOL, _MOST_NODES // max(1, len(cluster.pools)))
    for group in cluster.node_groups.values():
        pool, zones = cluster.pool_of(group), cluster.zones_of(group) or ("",)
        largest = _PLENTY if pool.size is None and pool.max_size is None else max(pool.size or 1, pool.max_size or 1)
        useful = min(largest, max(pods, len(zones)))
        for number in range(min(useful, limit)):
            yield Node(f"{group.name}-{number + 1}", group, zones[number % len(zones)], useful > limit)


def _count_pods(live: LiveCluster) -> int:
    """An upper bound on the pods of all but DaemonSets."""
    sized = [each for each in live.objects if each.pod_template is not None and each.kind != "DaemonSet"]
    sized += live.declared("autoscaling", "HorizontalPodAutoscaler")
    counts = (
        [value_at(each.data, "spec", key) for key in ("replicas", "parallelism", "minReplicas")] for each in sized
    )
    return sum(max([1, *(count for count in given if isinstance(count, int))]) for given in counts)


def _extended_resources(live: LiveCluster) -> Iterator[str]:
    """The resources that pods ask for, and that a device plugin or the kernel would supply."""
    for each in live.objects:
        spec = None if each.pod_template is None else value_at(each.data, *each.pod_template, "spec")
        for _, container in containers_at(spec):
            limits = value_at(container, "resources", "limits")
            names = map(str, limits) if isinstance(limits, dict) else ()
            yield from (name for name in names if name != _GPU and ("/" in name or name.startswith("hugepages-")))


def allocatable(plan: Plan) -> dict[str, Fraction | int]:
    """What a machine offers to pods, by its nominal size."""
    kubelet, hardware, options = plan.daemons["kubelet"], plan.group.hardware, plan.group.options
    size = machine_size(hardware.machine_type)
    cpus, memory = size.cpus if size else 1000, (size and size.memory) or _PLENTY
    pods = amount_of(kubelet.setting("max-pods", ("maxPods",), "")) or DEFAULT_MAX_PODS
    gpus = sum(options.accelerators.values()) or (_PLENTY if has_accelerators(hardware.machine_type) else 0)
    return {
        "cpu": max(Fraction(0), cpus - withheld(kubelet, "cpu", cpus)),
        "memory": max(0, int(memory - withheld(kubelet, "memory", memory))),
        "ephemeral-storage": max(hardware.boot_disk_gb, options.local_ssds * LOCAL_SSD_GB) * 2**30,
        "pods": int(min(pods, amount_of(kubelet.setting("pods-per-core", ("podsPerCore",), "")) * cpus or pods)),
        _GPU: gpus,
    }


def _register(live: LiveCluster, node: Node, plan: Plan, extended: Mapping[str, int]) -> None:
    kubelet = plan.daemons["kubelet"]
    labels = {
        **{f"{p}kubernetes.io/{k}": v for p in ("", "beta.") for k, v in (("os", "linux"), ("arch", "amd64"))},
        "kubernetes.io/hostname": node.name,
        "topology.kubernetes.io/zone": node.zone or "unknown",
        "topology.kubernetes.io/region": node.zone.rpartition("-")[0] or "unknown",
        "node.kubernetes.io/instance-type": node.group.hardware.machine_type,
        **({layout.MASTER_LABEL: ""} if node.group.is_master else {}),
        **(kubelet.pairs("node-labels", "") or {}),
    }
    given = list_setting(kubelet, "register-with-taints")
    taints = [parse_taint(text) for text in given if not _STARTUP_TAINT.search(text)]
    amounts = {**allocatable(plan), **extended}
    room = {name: f"{int(amount * 1000)}m" if name == "cpu" else str(amount) for name, amount in amounts.items()}
    ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": _now("seconds")}
    status = {"capacity": room, "allocatable": room, "conditions": [ready]}
    body = {"metadata": {"name": node.name, "labels": labels}, "spec": {"taints": taints}, "status": status}
    live.api.request(NODES, "POST", body)
    for pod in plan.pods:  # the scheduler counts their requests and ports
        mirror = mirror_pod(pod, pod.namespace, node.name)
        mirror["spec"] |= {"priorityClassName": "system-node-critical", "priority": None}  # nothing preempts them
        live.api.request(f"/api/v1/namespaces/{pod.namespace}/pods", "POST", mirror)
    # Admission has added the taint not-ready. With no resource version, this update cannot meet a conflict.
    live.api.request(f"{NODES}/{node.name}", "PUT", body)


def _now(precision: str) -> str:
    return datetime.now(timezone.utc).isoformat(timespec=precision).replace("+00:00", "Z")
